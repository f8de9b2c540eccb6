#include <kiln/optim/schedule.h>

#include <algorithm>

#include "require.h"

namespace kiln::optim {
namespace {

std::string stage_prefix(size_t index) { return fmt::format("schedulers.{}.", index); }

/// Removes the entries that start with `prefix`, and returns them without it.
StateDict take_part(StateDict& state, const std::string& prefix) {
  StateDict part;
  for (auto entry = state.lower_bound(prefix); entry != state.end() && entry->first.starts_with(prefix);) {
    part[entry->first.substr(prefix.size())] = entry->second;
    entry = state.erase(entry);
  }
  return part;
}

}  // namespace

SequentialLR::SequentialLR(Optimizer& optimizer, std::vector<Stage> schedulers, std::vector<int64_t> milestones)
    : LRScheduler(optimizer), stages_(std::move(schedulers)), starts_(std::move(milestones)) {
  require(stages_.size() == starts_.size() + 1,
          "SequentialLR: there must be one more scheduler than milestones, but there are {} and {}", stages_.size(),
          starts_.size());
  starts_.insert(starts_.begin(), 0);
  for (size_t i = 0; i < stages_.size(); ++i) {
    require(stage(i).optimizer_ == &optimizer && stage(i).base_lrs_.size() == base_lrs_.size(),
            "SequentialLR: scheduler {} was made for another optimizer, or before a parameter group was added", i);
    changed_options_.insert(stage(i).changed_options_.begin(), stage(i).changed_options_.end());
    if (i == 0) continue;
    require(starts_[i] >= starts_[i - 1], "SequentialLR: milestones must rise from 0, but {} follows {}", starts_[i],
            starts_[i - 1]);
  }
  // Making the stages has changed the rates.
  for (size_t g = 0; g < base_lrs_.size(); ++g) groups()[g]["lr"] = base_lrs_[g];
  move_to(0);
}

// A Stage shows its schedule as const, but makes one that is not.
LRScheduler& SequentialLR::stage(size_t index) const { return const_cast<LRScheduler&>(*stages_[index].scheduler); }

void SequentialLR::apply(ParamGroup& group, double base_lr, int64_t step) const {
  const auto index = static_cast<size_t>(std::ranges::upper_bound(starts_, step) - starts_.begin() - 1);
  const LRScheduler& present = stage(index);
  const double stage_base = present.base_lrs_[static_cast<size_t>(&group - groups().data())];
  if (step > 0 && step == starts_[index]) group["lr"] = present.has_own_base_ ? base_lr : stage_base;
  present.apply(group, stage_base, step - starts_[index]);
}

StateDict SequentialLR::state_dict() const {
  StateDict state = LRScheduler::state_dict();
  for (size_t i = 0; i < stages_.size(); ++i) {
    for (const auto& [name, value] : stage(i).state_dict()) state[stage_prefix(i) + name] = value;
  }
  return state;
}

void SequentialLR::load_state_dict(const StateDict& state) {
  const StateDict before = state_dict();
  const std::vector<Hyperparameters> options = group_options();
  try {
    load_parts(state);
  } catch (...) {
    load_parts(before);
    set_group_options(options);
    throw;
  }
}

void SequentialLR::load_parts(const StateDict& state) {
  StateDict own = state;
  std::vector<StateDict> parts(stages_.size());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = take_part(own, stage_prefix(i));
  LRScheduler::load_state_dict(own);
  if (own.size() == state.size()) {
    share_base_rates();
    return;
  }
  // A stage sets the options as if it were the present one.
  const std::vector<Hyperparameters> options = group_options();
  for (size_t i = 0; i < parts.size(); ++i) {
    require(!parts[i].empty(), "SequentialLR: the saved state has no scheduler {}", i);
    stage(i).load_state_dict(parts[i]);
  }
  set_group_options(options);
}

/// Version 0.1.0 saved no stages. They have the base rates of the whole, up to one that brings its own, as a
/// OneCycleLR does for itself and those after it. False if there is such a one.
bool SequentialLR::share_base_rates() {
  for (size_t i = 0; i < stages_.size(); ++i) {
    if (stage(i).has_own_base_) return false;
    stage(i).base_lrs_ = base_lrs_;
    auto* nested = dynamic_cast<SequentialLR*>(&stage(i));
    if (nested != nullptr && !nested->share_base_rates()) return false;
  }
  return true;
}

}  // namespace kiln::optim
