#include <kiln/optim/schedule.h>

#include "state_reader.h"

namespace kiln::optim {
namespace {

std::vector<double> rates_of(const Optimizer& optimizer) {
  std::vector<double> rates;
  for (const ParamGroup& group : optimizer.param_groups()) rates.push_back(group["lr"]);
  return rates;
}

std::string rate_key(size_t group) { return fmt::format("base_lrs.{}", group); }

}  // namespace

LRScheduler::LRScheduler(Optimizer& optimizer) : LRScheduler(optimizer, rates_of(optimizer)) {}

LRScheduler::LRScheduler(Optimizer& optimizer, const std::vector<double>& base_lrs)
    : optimizer_(&optimizer), base_lrs_(base_lrs) {
  const size_t groups = optimizer.param_groups().size();
  if (base_lrs.size() == 1) base_lrs_.assign(groups, base_lrs[0]);
  require(base_lrs_.size() == groups, "LRScheduler: {} learning rates were given for {} parameter groups",
          base_lrs.size(), groups);
  for (const double lr : base_lrs) require(lr >= 0, "LRScheduler: a learning rate must be at least 0, but is {}", lr);
}

std::vector<double> LRScheduler::get_last_lr() const { return rates_of(*optimizer_); }

void LRScheduler::move_to(int64_t step) {
  const std::span<ParamGroup> groups = optimizer_->param_groups();
  require(groups.size() >= base_lrs_.size(), "LRScheduler: its optimizer was moved away");
  for (size_t g = 0; g < base_lrs_.size(); ++g) apply(groups[g], base_lrs_[g], step);
  last_epoch_ = step;
}

StateDict LRScheduler::state_dict() const {
  StateDict state{{"last_epoch", number_entry(last_epoch_)}};
  for (size_t g = 0; g < base_lrs_.size(); ++g) state[rate_key(g)] = number_entry(base_lrs_[g]);
  return state;
}

void LRScheduler::load_state_dict(const StateDict& state) {
  StateReader reader("LRScheduler", state);
  const int64_t step = reader.integer("last_epoch");
  require(step >= 0, "LRScheduler: the saved last_epoch must be at least 0, but is {}", step);
  std::vector<double> rates(base_lrs_.size());
  for (size_t g = 0; g < rates.size(); ++g) rates[g] = reader.real(rate_key(g));
  reader.finish();
  move_to(step);  // It may refuse the step, so the rates change only afterwards.
  base_lrs_ = std::move(rates);
  move_to(step);
}

}  // namespace kiln::optim
