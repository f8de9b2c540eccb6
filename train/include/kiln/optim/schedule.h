#pragma once

#include <kiln/optim/optimizer.h>

namespace kiln::optim {

/// Sets an optimizer's options from the number of steps so far. The optimizer must stay where it is meanwhile. Groups
/// that it gains later are left alone.
class LRScheduler {
 public:
  LRScheduler(const LRScheduler&) = delete;
  LRScheduler& operator=(const LRScheduler&) = delete;
  virtual ~LRScheduler() = default;

  /// Call it after the optimizer's `step`.
  void step() { move_to(last_epoch_ + 1); }
  /// How often `step` was called.
  int64_t last_epoch() const { return last_epoch_; }
  /// The learning rate of each group.
  std::vector<double> get_last_lr() const;

  /// The position and the base rates. The other settings are the constructor's.
  virtual StateDict state_dict() const;
  virtual void load_state_dict(const StateDict& state);

 protected:
  /// The derived constructor goes on to call `move_to(0)`.
  explicit LRScheduler(Optimizer& optimizer);
  /// With these base rates, one for each group or one for all, in place of the optimizer's present ones.
  LRScheduler(Optimizer& optimizer, const std::vector<double>& base_lrs);
  LRScheduler(LRScheduler&&) = default;
  LRScheduler& operator=(LRScheduler&&) = default;

  /// Sets one group's options for `step`. If it throws for a step, it does so before it changes anything.
  virtual void apply(ParamGroup& group, double base_lr, int64_t step) const = 0;
  void move_to(int64_t step);

 private:
  Optimizer* optimizer_;
  std::vector<double> base_lrs_;
  int64_t last_epoch_ = 0;
};

struct OneCycleOptions {
  double pct_start = 0.3;
  std::string anneal_strategy = "cos";  ///< Or "linear".
  bool cycle_momentum = true;
  double base_momentum = 0.85;
  double max_momentum = 0.95;
  double div_factor = 25;
  double final_div_factor = 1e4;
  bool three_phase = false;
};

/// The learning rate rises to `max_lr` and then falls far below its start, while momentum does the opposite.
class OneCycleLR final : public LRScheduler {
 public:
  OneCycleLR(Optimizer& optimizer, double max_lr, int64_t total_steps, const OneCycleOptions& options = {})
      : OneCycleLR(optimizer, std::vector{max_lr}, total_steps, options) {}
  /// With a peak for each group.
  OneCycleLR(Optimizer& optimizer, const std::vector<double>& max_lr, int64_t total_steps,
             const OneCycleOptions& options = {});

 protected:
  void apply(ParamGroup& group, double max_lr, int64_t step) const override;

 private:
  int64_t total_steps_;
  OneCycleOptions options_;
};

}  // namespace kiln::optim
