#include <kiln/optim/schedule.h>

#include "state_reader.h"

namespace kiln::optim {
namespace {

std::string base_key(size_t group) { return fmt::format("base_lrs.{}", group); }
std::string last_key(size_t group) { return fmt::format("last_lrs.{}", group); }
std::string option_key(size_t group, std::string_view name) { return fmt::format("last_options.{}.{}", group, name); }

}  // namespace

LRScheduler::LRScheduler(Optimizer& optimizer) : optimizer_(&optimizer) {
  for (ParamGroup& group : optimizer.param_groups()) {
    if (!group.initial_lr_) group.initial_lr_ = group["lr"];
    base_lrs_.push_back(*group.initial_lr_);
  }
}

LRScheduler::LRScheduler(Optimizer& optimizer, const std::vector<double>& base_lrs) : LRScheduler(optimizer) {
  has_own_base_ = true;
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

void LRScheduler::pass_on_rates(double divisor) const {
  for (size_t g = 0; g < base_lrs_.size(); ++g) groups()[g].initial_lr_ = base_lrs_[g] / divisor;
}

std::vector<Hyperparameters> LRScheduler::group_options() const {
  std::vector<Hyperparameters> options;
  for (const ParamGroup& group : groups()) options.push_back(group.options_);
  return options;
}

void LRScheduler::set_group_options(const std::vector<Hyperparameters>& options) const {
  // One by one, so that references to the options stay valid.
  for (size_t g = 0; g < options.size(); ++g) {
    for (const auto& [name, value] : options[g]) groups()[g][name] = value;
  }
}

void LRScheduler::move_to(int64_t step) {
  for (size_t g = 0; g < base_lrs_.size(); ++g) {
    ParamGroup& group = groups()[g];
    const Hyperparameters before = group.options_;
    apply(group, base_lrs_[g], step);
    for (const auto& [name, value] : before) {
      if (name != "lr" && group[name] != value) changed_options_.insert(name);
    }
  }
  last_epoch_ = step;
}

StateDict LRScheduler::state_dict() const {
  StateDict state{{"last_epoch", number_entry(last_epoch_)}};
  for (size_t g = 0; g < base_lrs_.size(); ++g) {
    state[base_key(g)] = number_entry(base_lrs_[g]);
    state[last_key(g)] = number_entry(groups()[g]["lr"]);
    for (const std::string& name : changed_options_) state[option_key(g, name)] = number_entry(groups()[g][name]);
  }
  return state;
}

void LRScheduler::load_state_dict(const StateDict& state) {
  StateReader reader("LRScheduler", state);
  const int64_t step = reader.count("last_epoch");
  std::vector<double> base_lrs;
  std::vector<Hyperparameters> options(base_lrs_.size());
  std::set<std::string> changed;
  for (size_t g = 0; g < base_lrs_.size(); ++g) {
    base_lrs.push_back(reader.real(base_key(g)));
    require(base_lrs[g] >= 0, "LRScheduler: the saved \"{}\" must be at least 0, but is {}", base_key(g), base_lrs[g]);
    options[g]["lr"] = reader.real(last_key(g));
    for (const auto& [name, value] : groups()[g].options_) {
      if (reader.contains(option_key(0, name))) changed.insert(name);
    }
    for (const std::string& name : changed) options[g][name] = reader.real(option_key(g, name));
  }
  reader.finish();
  if (step != last_epoch_) move_to(step);  // It may refuse the step, so the rest changes only afterwards.
  base_lrs_ = std::move(base_lrs);
  changed_options_ = std::move(changed);
  set_group_options(options);
}

}  // namespace kiln::optim
