#pragma once

#include <kiln/autograd.h>
#include <kiln/nn.h>
#include <kiln/ops.h>

#include <cmath>
#include <numbers>

/// Poisson's equation -(u_xx + u_yy) = f on the unit square, with u = 0 on its border. Points are rows of [x, y].
namespace examples::poisson {

inline kiln::nn::Sequential network() {
  using namespace kiln::nn;
  return Sequential{Linear(2, 64), Tanh(), Linear(64, 64), Tanh(), Linear(64, 64), Tanh(), Linear(64, 1)};
}

/// sin(pi x) sin(2 pi y), as a column.
inline kiln::Tensor solution(const kiln::Tensor& points) {
  const std::vector<float> xy = points.to_vector();
  std::vector<float> values(xy.size() / 2);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] =
        std::sin(std::numbers::pi_v<float> * xy[2 * i]) * std::sin(2 * std::numbers::pi_v<float> * xy[(2 * i) + 1]);
  }
  return kiln::tensor(values).unsqueeze(1);
}

/// The f that has that solution.
inline kiln::Tensor source(const kiln::Tensor& points) {
  return 5 * std::numbers::pi * std::numbers::pi * solution(points);
}

/// The network's answer. Its factor is 0 on the border, so the boundary condition needs no loss.
inline kiln::Tensor predict(kiln::nn::Module& model, const kiln::Tensor& points) {
  const kiln::Tensor bump = 4 * points * (1 - points);
  return model(2 * points - 1) * (bump.narrow(1, 0, 1) * bump.narrow(1, 1, 1));
}

/// The mean square by which the answer misses the equation at the points.
inline kiln::Tensor loss(kiln::nn::Module& model, const kiln::Tensor& at, const kiln::Tensor& f) {
  const kiln::Tensor points = at.detach().requires_grad_();
  // Each value depends on its own point alone, so the gradient of their sum holds the slope of each.
  const auto slopes = [&](const kiln::Tensor& values) {
    return kiln::autograd::grad({sum(values)}, {points}, {.create_graph = true})[0];
  };
  const kiln::Tensor first = slopes(predict(model, points));
  const kiln::Tensor u_xx = slopes(first.narrow(1, 0, 1)).narrow(1, 0, 1);
  const kiln::Tensor u_yy = slopes(first.narrow(1, 1, 1)).narrow(1, 1, 1);
  return mse_loss(-(u_xx + u_yy), f);
}

}  // namespace examples::poisson
