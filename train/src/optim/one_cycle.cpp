#include <kiln/optim/schedule.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "require.h"

namespace kiln::optim {
namespace {

/// A point that the schedule passes through.
struct Knot {
  double step;
  double lr;
  double momentum;
};

std::vector<Knot> knots_of(double max_lr, double total_steps, const OneCycleOptions& options) {
  const double initial_lr = max_lr / options.div_factor;
  const double peak = (options.pct_start * total_steps) - 1;
  std::vector<Knot> knots{{0, initial_lr, options.max_momentum}, {peak, max_lr, options.base_momentum}};
  if (options.three_phase) knots.push_back({2 * peak, initial_lr, options.max_momentum});
  knots.push_back({total_steps - 1, initial_lr / options.final_div_factor, options.max_momentum});
  return knots;
}

}  // namespace

OneCycleLR::OneCycleLR(Optimizer& optimizer, const std::vector<double>& max_lr, int64_t total_steps,
                       const OneCycleOptions& options)
    : LRScheduler(optimizer, max_lr), total_steps_(total_steps), options_(options) {
  require(total_steps >= 1, "OneCycleLR: total_steps must be positive, but is {}", total_steps);
  require(options.pct_start >= 0 && options.pct_start <= 1, "OneCycleLR: pct_start must be from 0 to 1, but is {}",
          options.pct_start);
  require(options.anneal_strategy == "cos" || options.anneal_strategy == "linear",
          R"(OneCycleLR: anneal_strategy must be "cos" or "linear", but is "{}")", options.anneal_strategy);
  require(options.div_factor > 0 && options.final_div_factor > 0,
          "OneCycleLR: div_factor and final_div_factor must be positive, but are {} and {}", options.div_factor,
          options.final_div_factor);
  move_to(0);
  pass_on_rates(options.div_factor);
}

void OneCycleLR::apply(ParamGroup& group, double max_lr, int64_t step) const {
  require(step <= total_steps_, "OneCycleLR: step {} is beyond its total_steps of {}", step, total_steps_);
  // The step after the last batch keeps the last values. PyTorch extrapolates, even to a negative rate.
  const auto now = static_cast<double>(std::min(step, total_steps_ - 1));
  const std::vector<Knot> knots = knots_of(max_lr, static_cast<double>(total_steps_), options_);
  const auto to = std::find_if(knots.begin() + 1, knots.end() - 1, [&](const Knot& knot) { return now <= knot.step; });
  const auto from = to - 1;
  double share = to->step == from->step ? 1 : (now - from->step) / (to->step - from->step);
  if (options_.anneal_strategy == "cos") share = (1 - std::cos(std::numbers::pi * share)) / 2;
  if (options_.cycle_momentum) {
    group[group.contains("beta1") ? "beta1" : "momentum"] = std::lerp(from->momentum, to->momentum, share);
  }
  group["lr"] = std::lerp(from->lr, to->lr, share);
}

}  // namespace kiln::optim
