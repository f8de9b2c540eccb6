#pragma once

#include <kiln/optim/optimizer.h>

#include <concepts>
#include <functional>
#include <memory>
#include <set>

namespace kiln::optim {

/// Sets an optimizer's options from the number of steps so far. The optimizer must stay where it is meanwhile. Groups
/// that it gains later are left alone.
///
/// As in PyTorch, the step, exponential, linear and cosine schedules scale the present rate. So several of them on one
/// optimizer multiply, and a rate that is set by hand carries on.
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
  std::vector<double> get_last_lr() const { return optimizer_->learning_rates(); }

  /// The position, the base and present rates, and any other option that it has set. The settings are the
  /// constructor's.
  virtual StateDict state_dict() const;
  virtual void load_state_dict(const StateDict& state);

 protected:
  /// The derived constructor goes on to call `move_to(0)`, if that changes anything.
  explicit LRScheduler(Optimizer& optimizer);
  /// With these base rates, one for each group or one for all, in place of the optimizer's present ones.
  LRScheduler(Optimizer& optimizer, const std::vector<double>& base_lrs);
  LRScheduler(LRScheduler&&) = default;
  LRScheduler& operator=(LRScheduler&&) = default;

  /// Takes one group's options from the step before to `step`. If it throws, it does so before it changes anything.
  virtual void apply(ParamGroup& group, double base_lr, int64_t step) const = 0;
  void move_to(int64_t step);

 private:
  friend class OneCycleLR;
  friend class SequentialLR;
  std::span<ParamGroup> groups() const;
  /// Makes later schedules start from these base rates over `divisor`.
  void pass_on_rates(double divisor) const;
  std::vector<Hyperparameters> group_options() const;
  void set_group_options(const std::vector<Hyperparameters>& options) const;

  Optimizer* optimizer_;
  std::vector<double> base_lrs_;
  bool has_own_base_ = false;  ///< The constructor was given the base rates.
  int64_t last_epoch_ = 0;
  std::set<std::string> changed_options_;  ///< Besides "lr".
};

struct StepLROptions {
  double gamma = 0.1;
};

/// Multiplies the rate by `gamma` every `step_size` steps.
class StepLR final : public LRScheduler {
 public:
  StepLR(Optimizer& optimizer, int64_t step_size, const StepLROptions& options = {});

 private:
  void apply(ParamGroup& group, double base_lr, int64_t step) const override;

  int64_t step_size_;
  double gamma_;
};

/// Multiplies the rate by `gamma` at each milestone.
class MultiStepLR final : public LRScheduler {
 public:
  MultiStepLR(Optimizer& optimizer, std::vector<int64_t> milestones, const StepLROptions& options = {});

 private:
  void apply(ParamGroup& group, double base_lr, int64_t step) const override;

  std::vector<int64_t> milestones_;
  double gamma_;
};

/// Multiplies the rate by `gamma` at every step.
class ExponentialLR final : public LRScheduler {
 public:
  ExponentialLR(Optimizer& optimizer, double gamma);

 private:
  void apply(ParamGroup& group, double base_lr, int64_t step) const override;

  double gamma_;
};

struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  int64_t total_iters = 5;
};

/// Warm-up: a factor on the rate that moves in a straight line, and then stays.
class LinearLR final : public LRScheduler {
 public:
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {});

 private:
  void apply(ParamGroup& group, double base_lr, int64_t step) const override;

  LinearLROptions options_;
};

struct CosineAnnealingOptions {
  double eta_min = 0;
};

/// Half a cosine wave down to `eta_min` in `T_max` steps. After them it rises again.
class CosineAnnealingLR final : public LRScheduler {
 public:
  CosineAnnealingLR(Optimizer& optimizer, int64_t T_max, const CosineAnnealingOptions& options = {});

 private:
  void apply(ParamGroup& group, double base_lr, int64_t step) const override;

  int64_t period_;
  double eta_min_;
};

struct WarmRestartsOptions {
  int64_t T_mult = 1;
  double eta_min = 0;
};

/// Half cosine waves that each start at the base rate. The first takes `T_0` steps, the next `T_mult` times as many.
class CosineAnnealingWarmRestarts final : public LRScheduler {
 public:
  CosineAnnealingWarmRestarts(Optimizer& optimizer, int64_t T_0, const WarmRestartsOptions& options = {});

 private:
  void apply(ParamGroup& group, double base_lr, int64_t step) const override;

  int64_t first_period_;
  WarmRestartsOptions options_;
};

/// The base rate times a function of the step.
class LambdaLR final : public LRScheduler {
 public:
  LambdaLR(Optimizer& optimizer, std::function<double(int64_t)> lr_lambda);

 private:
  void apply(ParamGroup& group, double base_lr, int64_t step) const override;

  std::function<double(int64_t)> factor_;
};

/// One schedule after another. Each starts from its base rate, at its milestone.
///
///     SequentialLR schedule(optimizer, {LinearLR(optimizer, {.total_iters = 50}), CosineAnnealingLR(optimizer, 950)},
///                           {50});
class SequentialLR final : public LRScheduler {
 public:
  /// Takes over a schedule of any type.
  struct Stage {
    template <std::derived_from<LRScheduler> S>
    Stage(S schedule) : scheduler(std::make_shared<S>(std::move(schedule))) {}

    std::shared_ptr<const LRScheduler> scheduler;
  };

  SequentialLR(Optimizer& optimizer, std::vector<Stage> schedulers, std::vector<int64_t> milestones);

  /// With the state of each stage.
  StateDict state_dict() const override;
  void load_state_dict(const StateDict& state) override;

 private:
  void apply(ParamGroup& group, double base_lr, int64_t step) const override;
  LRScheduler& stage(size_t index) const;
  void load_parts(const StateDict& state);
  bool share_base_rates();

  std::vector<Stage> stages_;
  std::vector<int64_t> starts_;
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
/// Schedules that are made after it have its start, `max_lr / div_factor`, as their base rate.
class OneCycleLR final : public LRScheduler {
 public:
  OneCycleLR(Optimizer& optimizer, double max_lr, int64_t total_steps, const OneCycleOptions& options = {})
      : OneCycleLR(optimizer, std::vector{max_lr}, total_steps, options) {}
  /// With a peak for each group.
  OneCycleLR(Optimizer& optimizer, const std::vector<double>& max_lr, int64_t total_steps,
             const OneCycleOptions& options = {});

 private:
  void apply(ParamGroup& group, double max_lr, int64_t step) const override;
  int64_t total_steps_;
  OneCycleOptions options_;
};

}  // namespace kiln::optim
