#include <kiln/optim/schedule.h>

#include <algorithm>

#include "state_reader.h"

namespace kiln::optim {
namespace {

std::string base_key(size_t group) { return fmt::format("base_lrs.{}", group); }
std::string last_key(size_t group) { return fmt::format("last_lrs.{}", group); }

}  // namespace

LRScheduler::LRScheduler(Optimizer& optimizer) : optimizer_(&optimizer) {
  for (ParamGroup& group : optimizer.param_groups()) {
    if (!group.initial_lr_) group.initial_lr_ = group["lr"];
    base_lrs_.push_back(*group.initial_lr_);
  }
}

LRScheduler::LRScheduler(Optimizer& optimizer, const std::vector<double>& base_lrs) : LRScheduler(optimizer) {
  const size_t count = base_lrs_.size();
  base_lrs_ = base_lrs.size() == 1 ? std::vector(count, base_lrs[0]) : base_lrs;
  require(base_lrs_.size() == count, "LRScheduler: {} learning rates were given for {} parameter groups",
          base_lrs.size(), count);
  for (const double lr : base_lrs) require(lr >= 0, "LRScheduler: a learning rate must be at least 0, but is {}", lr);
}

std::span<ParamGroup> LRScheduler::groups() const {
  require(optimizer_->param_groups().size() >= base_lrs_.size(), "LRScheduler: its optimizer was moved away");
  return optimizer_->param_groups().first(base_lrs_.size());
}

void LRScheduler::move_to(int64_t step) {
  for (size_t g = 0; g < base_lrs_.size(); ++g) apply(groups()[g], base_lrs_[g], step);
  last_epoch_ = step;
}

StateDict LRScheduler::state_dict() const {
  StateDict state{{"last_epoch", number_entry(last_epoch_)}};
  for (size_t g = 0; g < base_lrs_.size(); ++g) {
    state[base_key(g)] = number_entry(base_lrs_[g]);
    state[last_key(g)] = number_entry(groups()[g]["lr"]);
  }
  return state;
}

void LRScheduler::load_state_dict(const StateDict& state) {
  StateReader reader("LRScheduler", state);
  const int64_t step = reader.count("last_epoch");
  std::vector<double> base_lrs;
  std::vector<double> last_lrs;
  for (size_t g = 0; g < base_lrs_.size(); ++g) {
    base_lrs.push_back(reader.real(base_key(g)));
    last_lrs.push_back(reader.real(last_key(g)));
  }
  reader.finish();
  move_to(step);  // It may refuse the step, so the rates change only afterwards.
  base_lrs_ = std::move(base_lrs);
  for (size_t g = 0; g < last_lrs.size(); ++g) groups()[g]["lr"] = last_lrs[g];
}

SequentialLR::SequentialLR(Optimizer& optimizer, std::vector<Stage> schedulers, std::vector<int64_t> milestones)
    : LRScheduler(optimizer), stages_(std::move(schedulers)), starts_(std::move(milestones)) {
  require(stages_.size() == starts_.size() + 1,
          "SequentialLR: there must be one more scheduler than milestones, but there are {} and {}", stages_.size(),
          starts_.size());
  starts_.insert(starts_.begin(), 0);
  for (size_t i = 0; i < stages_.size(); ++i) {
    const LRScheduler& stage = *stages_[i].scheduler;
    require(stage.optimizer_ == &optimizer && stage.base_lrs_.size() == base_lrs_.size(),
            "SequentialLR: scheduler {} was made for another optimizer, or before a parameter group was added", i);
    if (i == 0) continue;
    require(starts_[i] >= starts_[i - 1], "SequentialLR: milestones must rise from 0, but {} follows {}", starts_[i],
            starts_[i - 1]);
  }
  move_to(0);
}

void SequentialLR::apply(ParamGroup& group, double base_lr, int64_t step) const {
  const auto index = static_cast<size_t>(std::ranges::upper_bound(starts_, step) - starts_.begin() - 1);
  const LRScheduler& stage = *stages_[index].scheduler;
  if (step == starts_[index]) group["lr"] = base_lr;
  stage.apply(group, stage.base_lrs_[static_cast<size_t>(&group - groups().data())], step - starts_[index]);
}

}  // namespace kiln::optim
