#pragma once

#include <kiln/autograd.h>
#include <kiln/nn.h>
#include <kiln/ops.h>

/// A Wasserstein GAN with a gradient penalty, for [N, 1, 28, 28] pixels between 0 and 1.
namespace examples::wgan {

inline constexpr int64_t kNoise = 64;

inline kiln::nn::Sequential generator() {
  using namespace kiln::nn;
  return Sequential{Linear(kNoise, 64 * 49),
                    Unflatten(1, {64, 7, 7}),
                    BatchNorm2d(64),
                    ReLU(),
                    ConvTranspose2d(64, 32, 4, {.stride = 2, .padding = 1}),
                    BatchNorm2d(32),
                    ReLU(),  // 14x14
                    ConvTranspose2d(32, 1, 4, {.stride = 2, .padding = 1}),
                    Sigmoid()};
}

/// Scores real images higher than drawn ones.
inline kiln::nn::Sequential critic() {
  using namespace kiln::nn;
  return Sequential{Conv2d(1, 32, 4, {.stride = 2, .padding = 1}),
                    LeakyReLU({0.2}),  // 14x14
                    Conv2d(32, 64, 4, {.stride = 2, .padding = 1}),
                    LeakyReLU({0.2}),  // 7x7
                    Flatten(),
                    Linear(64 * 49, 1)};
}

/// The penalty holds the critic's slope near 1 on the lines between real and drawn images.
inline kiln::Tensor critic_loss(kiln::nn::Module& critic, const kiln::Tensor& real, const kiln::Tensor& drawn) {
  // The batch is in random order, so evenly spaced shares are as good as random ones.
  const kiln::Tensor shares = kiln::linspace(0, 1, real.size(0)).reshape({-1, 1, 1, 1});
  const kiln::Tensor between = (drawn + shares * (real - drawn)).requires_grad_();
  const kiln::Tensor slopes = kiln::autograd::grad({sum(critic(between))}, {between}, {.create_graph = true})[0];
  const kiln::Tensor penalty = mean(pow(norm(slopes.flatten(1), 2, 1) - 1, 2));
  return mean(critic(drawn)) - mean(critic(real)) + 10 * penalty;
}

}  // namespace examples::wgan
