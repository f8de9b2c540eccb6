#include <kiln/autograd.h>
#include <kiln/checks.h>
#include <kiln/optim/optimizer.h>

#include "nan_check.h"
#include "state_reader.h"

namespace kiln::optim {
namespace {

std::string group_key(size_t group, std::string_view name) { return fmt::format("param_groups.{}.{}", group, name); }
std::string state_key(size_t param, std::string_view name) { return fmt::format("state.{}.{}", param, name); }
std::string initial_key(size_t group) { return fmt::format("initial_lrs.{}", group); }

constexpr std::string_view kShared = "shared.";
/// Stands for the initial rate of a group that has had no schedule.
constexpr double kNoRate = -1;

}  // namespace

void ParamGroup::check_name(const std::string& name) const {
  if (contains(name)) return;
  std::string known;
  for (const auto& option : options_) known += (known.empty() ? "" : ", ") + option.first;
  fail("ParamGroup: there is no option \"{}\"; this optimizer has {}", name, known);
}

double ParamGroup::operator[](const std::string& name) const {
  check_name(name);
  return options_.at(name);
}

double& ParamGroup::operator[](const std::string& name) {
  check_name(name);
  return options_.at(name);
}

Optimizer::Optimizer(std::string name, Hyperparameters defaults, std::vector<std::string> state_names)
    : name_(std::move(name)), defaults_(std::move(defaults)), state_names_(std::move(state_names)) {}

void Optimizer::check(const ParamGroup& group) const {
  for (const auto& [name, value] : group.options_) {
    require(value >= 0, "{}: {} must be at least 0, but is {}", name_, name, value);
  }
}

void Optimizer::add_param_group(std::vector<Tensor> params, const Hyperparameters& overrides) {
  require(!params.empty() || !groups_.empty(), "{}: the list of parameters is empty", name_);
  std::unordered_set<const void*> seen;
  for (const Tensor& param : params) {
    const size_t index = members_.size() + seen.size();
    const void* identity = identity_of(name_, param);
    require(!members_.contains(identity) && seen.insert(identity).second, "{}: parameter {} was given twice", name_,
            index);
    require(param.is_leaf(), "{}: parameter {} is the result of an operator, but must be a leaf", name_, index);
    require(is_floating_point(param.dtype()), "{}: parameter {} must be floating-point, but is {}", name_, index,
            param.dtype());
  }
  ParamGroup group;
  group.states_.resize(params.size());
  group.params_ = std::move(params);
  group.options_ = defaults_;
  for (const auto& [name, value] : overrides) group[name] = value;
  check(group);
  groups_.push_back(std::move(group));
  members_.merge(seen);
}

std::vector<double> Optimizer::learning_rates() const {
  std::vector<double> rates;
  rates.reserve(groups_.size());
  for (const ParamGroup& group : groups_) rates.push_back(group["lr"]);
  return rates;
}

int64_t Optimizer::Job::count_step() const {
  Tensor& entry = (*state)["step"];
  const int64_t step = entry.defined() ? entry.item<int64_t>() + 1 : 1;
  entry = number_entry(step);
  return step;
}

void Optimizer::step() {
  std::vector<Job> jobs;
  for (ParamGroup& group : groups_) {
    check(group);
    for (size_t i = 0; i < group.params_.size(); ++i) {
      Tensor grad = group.params_[i].grad();
      if (grad.defined()) jobs.push_back({&group, group.params_[i], std::move(grad), &group.states_[i]});
    }
  }
  const NoGradGuard no_grad;
  // A step that fails for lack of memory must leave no count and no new entry.
  std::vector<StateDict> before;
  before.reserve(jobs.size());
  for (const Job& job : jobs) before.push_back(*job.state);
  try {
    update(jobs);
  } catch (...) {
    for (size_t i = 0; i < jobs.size(); ++i) *jobs[i].state = std::move(before[i]);
    throw;
  }
  if (!checks().nan) return;
  for (const Job& job : jobs)
    autograd::NanCheck::check_state(fmt::format("{}'s step", name_), array_of(name_, job.param));
}

Tensor Optimizer::step(Closure closure) {
  return minimize([&] {
    const GradModeGuard grad_mode(true);
    return closure();
  });
}

Tensor Optimizer::minimize(Closure closure) {
  Tensor loss = closure();
  step();
  return loss;
}

void Optimizer::load_shared_state(const StateDict& state) { StateReader(name_, state).finish(); }

void Optimizer::zero_grad() const {
  for (const ParamGroup& group : groups_) {
    for (const Tensor& param : group.params_) param.set_grad({});
  }
}

StateDict Optimizer::state_dict() const {
  StateDict saved;
  for (const auto& [name, tensor] : shared_state()) saved[std::string(kShared) + name] = tensor;
  size_t index = 0;
  for (size_t g = 0; g < groups_.size(); ++g) {
    saved[group_key(g, "params")] = number_entry<int64_t>(std::ssize(groups_[g].params_));
    for (const auto& [name, value] : groups_[g].options_) saved[group_key(g, name)] = number_entry(value);
    saved[initial_key(g)] = number_entry(groups_[g].initial_lr_.value_or(kNoRate));
    const std::vector<std::string> required = required_state(groups_[g]);
    for (size_t i = 0; i < groups_[g].params_.size(); ++i, ++index) {
      const StateDict& state = groups_[g].states_[i];
      for (const auto& [name, tensor] : state) saved[state_key(index, name)] = tensor;
      // An option that was turned on after the parameter's last step needs an entry that will start as zeros.
      const Tensor& param = groups_[g].params_[i];
      for (const std::string& name : required) {
        if (state.empty() || state.contains(name)) continue;
        saved[state_key(index, name)] = wrap(filled(param.shape(), 0, param.dtype()));
      }
    }
  }
  return saved;
}

void Optimizer::load_state_dict(const StateDict& state) {
  StateDict own;
  StateDict shared;
  for (const auto& [name, tensor] : state) {
    (name.starts_with(kShared) ? shared[name.substr(kShared.size())] : own[name]) = tensor;
  }
  StateReader reader(name_, std::move(own));
  std::vector<ParamGroup> loaded = groups_;
  size_t index = 0;
  for (size_t g = 0; g < loaded.size(); ++g) {
    ParamGroup& group = loaded[g];
    reader.expect(group_key(g, "params"), std::ssize(group.params_));
    for (auto& [name, value] : group.options_) value = reader.real(group_key(g, name));
    check(group);
    std::vector<std::string> required = required_state(group);
    if (reader.contains(initial_key(g))) {
      const double rate = reader.real(initial_key(g));
      require(rate >= 0 || rate == kNoRate, "{}: the saved \"{}\" is {}", name_, initial_key(g), rate);
      group.initial_lr_ = rate == kNoRate ? std::nullopt : std::optional(rate);
    } else {
      // Version 0.1.0 wrote no initial rate, and no zeros for an option that had just been turned on.
      ParamGroup all_off;
      for (const auto& [name, value] : group.options_) all_off.options_[name] = 0;
      required = required_state(all_off);
    }
    for (size_t i = 0; i < group.params_.size(); ++i, ++index) {
      const Tensor& param = group.params_[i];
      group.states_[i].clear();
      for (const std::string& name : state_names_) {
        const std::string key = state_key(index, name);
        if (!reader.contains(key)) continue;
        group.states_[i][name] = name == "step"
                                     ? number_entry(reader.count(key))
                                     : reader.take(key, param.shape()).detach().to(param.dtype()).contiguous().clone();
      }
      for (const std::string& name : required) {
        require(group.states_[i].empty() || group.states_[i].contains(name),
                "{}: the saved state has other entries of parameter {}, but no \"{}\"", name_, index,
                state_key(index, name));
      }
    }
  }
  reader.finish();
  load_shared_state(shared);
  // One by one, so that references to the groups stay valid.
  std::ranges::move(loaded, groups_.begin());
}

}  // namespace kiln::optim
