// The schedules that are one formula each.

#include <kiln/optim/schedule.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "require.h"

namespace kiln::optim {
namespace {

void check_gamma(std::string_view name, double gamma) {
  require(gamma >= 0, "{}: gamma must be at least 0, but is {}", name, gamma);
}

/// Falls from 1 to 0 over `period` steps, and rises again.
double cosine(int64_t step, int64_t period) {
  return (1 + std::cos(std::numbers::pi * static_cast<double>(step) / static_cast<double>(period))) / 2;
}

}  // namespace

StepLR::StepLR(Optimizer& optimizer, int64_t step_size, const StepLROptions& options)
    : LRScheduler(optimizer), step_size_(step_size), gamma_(options.gamma) {
  require(step_size >= 1, "StepLR: step_size must be positive, but is {}", step_size);
  check_gamma("StepLR", gamma_);
}

void StepLR::apply(ParamGroup& group, double /*base_lr*/, int64_t step) const {
  if (step > 0 && step % step_size_ == 0) group["lr"] *= gamma_;
}

MultiStepLR::MultiStepLR(Optimizer& optimizer, std::vector<int64_t> milestones, const StepLROptions& options)
    : LRScheduler(optimizer), milestones_(std::move(milestones)), gamma_(options.gamma) {
  check_gamma("MultiStepLR", gamma_);
  move_to(0);
}

void MultiStepLR::apply(ParamGroup& group, double /*base_lr*/, int64_t step) const {
  group["lr"] *= std::pow(gamma_, std::ranges::count(milestones_, step));
}

ExponentialLR::ExponentialLR(Optimizer& optimizer, double gamma) : LRScheduler(optimizer), gamma_(gamma) {
  check_gamma("ExponentialLR", gamma);
}

void ExponentialLR::apply(ParamGroup& group, double /*base_lr*/, int64_t step) const {
  if (step > 0) group["lr"] *= gamma_;
}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options) : LRScheduler(optimizer), options_(options) {
  require(options.start_factor > 0 && options.start_factor <= 1,
          "LinearLR: start_factor must be above 0 and at most 1, but is {}", options.start_factor);
  require(options.end_factor >= 0 && options.end_factor <= 1, "LinearLR: end_factor must be from 0 to 1, but is {}",
          options.end_factor);
  require(options.total_iters >= 0, "LinearLR: total_iters must be at least 0, but is {}", options.total_iters);
  move_to(0);
}

void LinearLR::apply(ParamGroup& group, double /*base_lr*/, int64_t step) const {
  const auto factor = [&](int64_t at) {
    return std::lerp(options_.start_factor, options_.end_factor,
                     static_cast<double>(at) / static_cast<double>(options_.total_iters));
  };
  if (step <= options_.total_iters) group["lr"] *= step == 0 ? options_.start_factor : factor(step) / factor(step - 1);
}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, int64_t T_max, const CosineAnnealingOptions& options)
    : LRScheduler(optimizer), period_(T_max), eta_min_(options.eta_min) {
  require(T_max >= 1, "CosineAnnealingLR: T_max must be positive, but is {}", T_max);
  require(eta_min_ >= 0, "CosineAnnealingLR: eta_min must be at least 0, but is {}", eta_min_);
}

void CosineAnnealingLR::apply(ParamGroup& group, double base_lr, int64_t step) const {
  if (step == 0) return;
  double& lr = group["lr"];
  // No factor leads up from the bottom of the curve, where a finished run that resumes with a longer T_max also is.
  if (lr == eta_min_) {
    lr = std::lerp(eta_min_, base_lr, cosine(step, period_));
    return;
  }
  const bool leaves_bottom = (step - 1) % period_ == 0 && (step - 1) / period_ % 2 == 1;
  lr = leaves_bottom ? lr + ((base_lr - eta_min_) * (1 - cosine(1, period_)))
                     : eta_min_ + ((lr - eta_min_) * cosine(step, period_) / cosine(step - 1, period_));
}

CosineAnnealingWarmRestarts::CosineAnnealingWarmRestarts(Optimizer& optimizer, int64_t T_0,
                                                         const WarmRestartsOptions& options)
    : LRScheduler(optimizer), first_period_(T_0), options_(options) {
  require(T_0 >= 1 && options.T_mult >= 1,
          "CosineAnnealingWarmRestarts: T_0 and T_mult must be positive, but are {} and {}", T_0, options.T_mult);
  require(options.eta_min >= 0, "CosineAnnealingWarmRestarts: eta_min must be at least 0, but is {}", options.eta_min);
  move_to(0);
}

void CosineAnnealingWarmRestarts::apply(ParamGroup& group, double base_lr, int64_t step) const {
  int64_t period = first_period_;
  if (options_.T_mult == 1) step %= period;
  for (; step >= period; period = std::min(period, INT64_MAX / options_.T_mult) * options_.T_mult) step -= period;
  group["lr"] = std::lerp(options_.eta_min, base_lr, cosine(step, period));
}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(int64_t)> lr_lambda)
    : LRScheduler(optimizer), factor_(std::move(lr_lambda)) {
  require(factor_ != nullptr, "LambdaLR: lr_lambda is empty");
  move_to(0);
}

void LambdaLR::apply(ParamGroup& group, double base_lr, int64_t step) const { group["lr"] = base_lr * factor_(step); }

}  // namespace kiln::optim
