#pragma once

#include <kiln/serialize.h>
#include <kiln/tensor.h>

#include <kiln/function_ref.h>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

namespace kiln::optim {

/// An optimizer's options under PyTorch's names, such as "lr". A flag is 0 or 1.
using Hyperparameters = std::map<std::string, double>;

/// Parameters that share their options, which may change between steps: `optimizer.param_groups()[0]["lr"] = 0.01`.
class ParamGroup {
 public:
  const std::vector<Tensor>& params() const { return params_; }
  bool contains(const std::string& name) const { return options_.contains(name); }
  double operator[](const std::string& name) const;
  double& operator[](const std::string& name);

 private:
  friend class Optimizer;
  friend class LRScheduler;
  void check_name(const std::string& name) const;

  std::vector<Tensor> params_;
  std::vector<StateDict> states_;  ///< One for each parameter.
  Hyperparameters options_;
  std::optional<double> initial_lr_;  ///< What a new schedule starts from, once there has been one.
};

class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  /// Updates the parameters that have a gradient.
  void step();
  /// Drops the gradients, computes the loss, runs backward and returns the loss.
  using Closure = FunctionRef<Tensor()>;
  /// Calls `closure` with the graph on, steps, and returns that loss. LBFGS needs this form.
  Tensor step(Closure closure);
  /// Drops the gradients.
  void zero_grad() const;

  std::span<ParamGroup> param_groups() { return groups_; }
  std::span<const ParamGroup> param_groups() const { return groups_; }
  /// One for each group.
  std::vector<double> learning_rates() const;
  /// With the constructor's options, but for `overrides`: `add_param_group(head.parameters(), {{"lr", 0.1}})`.
  void add_param_group(std::vector<Tensor> params, const Hyperparameters& overrides = {});

  /// Entries like "param_groups.0.lr" and "state.3.momentum_buffer". The latter share their values with the optimizer.
  StateDict state_dict() const;
  /// Throws and changes nothing if the state is not that of such an optimizer over such parameters.
  void load_state_dict(const StateDict& state);

 protected:
  /// One parameter's part in a step.
  struct Job {
    const ParamGroup* group;
    Tensor param;
    Tensor grad;
    StateDict* state;

    /// Adds one to the state's "step", and returns it.
    int64_t count_step() const;
  };

  /// `state_names` are what a parameter's state may hold. Each has the parameter's shape, but "step" is one integer.
  /// The derived constructor goes on to call `add_param_group`.
  Optimizer(std::string name, Hyperparameters defaults, std::vector<std::string> state_names);
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  const std::string& name() const { return name_; }

  /// Runs with the graph off.
  virtual void update(const std::vector<Job>& jobs) = 0;
  /// Throws if the options are out of range. This one demands that none is negative or NaN.
  virtual void check(const ParamGroup& group) const;
  /// What every step under these options leaves in a parameter's state. A saved one must have all of it, or be empty.
  virtual std::vector<std::string> required_state(const ParamGroup& /*group*/) const { return {}; }

  /// For an optimizer that evaluates the loss itself.
  virtual Tensor minimize(Closure closure);
  /// State that belongs to no one parameter. Loading throws and changes nothing if it does not fit.
  virtual StateDict shared_state() const { return {}; }
  virtual void load_shared_state(const StateDict& state);

 private:
  std::string name_;
  Hyperparameters defaults_;
  std::vector<std::string> state_names_;
  std::vector<ParamGroup> groups_;
  std::unordered_set<const void*> members_;  ///< The parameters of all groups.
};

}  // namespace kiln::optim
