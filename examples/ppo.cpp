// Proximal policy optimization learns to balance a pole on a cart. It shows distributions, indexing and methods.

#include <kiln/kiln.h>

#include <cstdio>

#include "support/cart_pole.h"
#include "support/command_line.h"

using namespace kiln;
using namespace examples;

namespace {

constexpr int64_t kCarts = 16;
constexpr int64_t kHorizon = 128;
constexpr int64_t kEpochs = 10;
constexpr int64_t kBatch = 256;
constexpr double kDiscount = 0.98;
constexpr double kLambda = 0.9;
constexpr double kClip = 0.2;

struct Flags {
  int64_t updates = 60;
  uint64_t seed = 0;
};

nn::Sequential network(int64_t outputs) {
  return nn::Sequential{nn::Linear(4, 64), nn::Tanh(), nn::Linear(64, 64), nn::Tanh(), nn::Linear(64, outputs)};
}

struct Agent : nn::Module {
  nn::Sequential& actor = add("actor", network(2));
  nn::Sequential& critic = add("critic", network(1));

  distributions::Categorical policy(const Tensor& states) const {
    return distributions::Categorical({.logits = actor(states)});
  }
  Tensor value(const Tensor& states) const { return critic(states).squeeze(-1); }
};

/// One row for each step of each cart.
struct Rollout {
  Tensor states, actions, log_probs, advantages, returns;
};

Rollout collect(const Agent& agent, CartPoles& carts) {
  const NoGradGuard no_grad;
  const Tensor states = empty({kHorizon, kCarts, 4});
  const Tensor actions = empty({kHorizon, kCarts}, {.dtype = DType::Int64});
  const Tensor goals = empty({kHorizon, kCarts});
  const Tensor goes_on = empty({kHorizon, kCarts});
  for (int64_t t = 0; t < kHorizon; ++t) {
    states[t] = carts.state;
    actions[t] = agent.policy(carts.state).sample();
    const auto [next, fell, ended] = carts.step(actions[t]);
    goals[t] = 1 + kDiscount * agent.value(next) * ~fell;  // Each step is worth 1.
    goes_on[t] = ~ended;
  }
  const Tensor values = agent.value(states);
  const Tensor advantages = goals - values;
  for (int64_t t = kHorizon - 2; t >= 0; --t) advantages[t] += kDiscount * kLambda * goes_on[t] * advantages[t + 1];
  return {states.flatten(0, 1), actions.flatten(), agent.policy(states).log_prob(actions).flatten(),
          advantages.flatten(), (advantages + values).flatten()};
}

Tensor loss_on(const Agent& agent, const Rollout& rollout, const Tensor& rows) {
  const auto policy = agent.policy(rollout.states[rows]);
  const Tensor ratio = (policy.log_prob(rollout.actions[rows]) - rollout.log_probs[rows]).exp();
  const auto [deviation, mean] = std_mean(rollout.advantages[rows]);
  const Tensor advantages = (rollout.advantages[rows] - mean) / (deviation + 1e-8);
  const Tensor gain = minimum(ratio * advantages, ratio.clamp(1 - kClip, 1 + kClip) * advantages).mean();
  return 0.5 * mse_loss(agent.value(rollout.states[rows]), rollout.returns[rows]) - gain -
         0.01 * policy.entropy().mean();
}

/// The mean length of 100 episodes, with the likeliest action at each step.
double test(const Agent& agent) {
  const NoGradGuard no_grad;
  CartPoles carts(100);
  const Tensor running = ones({100}, {.dtype = DType::Bool});
  const Tensor lengths = zeros({100});
  while (running.any().item<bool>()) {
    lengths += running;
    running &= ~carts.step(agent.policy(carts.state).mode()).ended;
  }
  return lengths.mean().item();
}

void train(const Flags& flags) {
  manual_seed(flags.seed);
  const Agent agent;
  CartPoles carts(kCarts);
  optim::Adam optimizer(agent.parameters(), {.lr = 1e-3});
  optim::LinearLR schedule(optimizer, {.start_factor = 1, .end_factor = 0, .total_iters = flags.updates});
  ProgressBar progress("training", flags.updates);
  for (int64_t update = 0; update < flags.updates; ++update) {
    const Rollout rollout = collect(agent, carts);
    for (int64_t epoch = 0; epoch < kEpochs; ++epoch) {
      for (const Tensor& rows : randperm(kHorizon * kCarts).split(kBatch)) {
        optimizer.zero_grad();
        loss_on(agent, rollout, rows).backward();
        optimizer.step();
      }
    }
    schedule.step();
    progress.update({{"return", rollout.returns.mean().item()}});
  }
  std::printf("mean episode length %.1f\n", test(agent));
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Learns to balance a pole on a cart, and tests for how many of 500 steps it stays up.");
  Flags flags;
  command_line.add("--updates", flags.updates, "Rounds of playing 2,048 steps and learning from them");
  command_line.add("--seed", flags.seed, "For the weights, the starts and the actions");
  return command_line.run(argc, argv, [&] { train(flags); });
}
