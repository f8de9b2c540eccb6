#pragma once

#include <kiln/gradcheck.h>
#include <kiln/random.h>

#include "tensor_impl.h"

namespace kiln::autograd {

using Values = std::vector<double>;

/// The slope of the weighted outputs along one element.
struct Slope {
  double left = 0;
  double right = 0;
  double noise = 0;  ///< What rounding alone could add to it.

  double central() const { return (left + right) / 2; }
};

/// Evaluates gradcheck's subject at one point, the same way every time. During a call the user's tensors stand for
/// copies, so a function reaches the point through its arguments and through what it captured alike.
class Probe {
 public:
  /// A tensor whose gradient is checked.
  struct Variable {
    std::string name;
    Tensor tensor;
    Array point;
    Values values;       ///< Those of `point`, in the order of their indices.
    double typical = 1;  ///< Their mean magnitude.
  };

  Probe(const detail::GradcheckSubject& subject, const std::vector<Tensor>& inputs, Generator& random);

  const std::vector<Variable>& variables() const { return variables_; }
  /// One for each floating-point result, once the function has been called.
  const std::vector<Tensor>& upstream() const { return upstream_; }

  /// What backward gives for each variable.
  std::vector<Values> gradients(bool in_float64);
  Slope slope(size_t variable, int64_t element, double step);
  /// Half of the change in the weighted outputs, from `-offsets` to `offsets` around the variable's values.
  double change_along(size_t variable, const Values& offsets);
  /// Moves every variable a little, off any kink or tie.
  void jitter();

 private:
  struct Nudge {
    size_t variable = 0;
    int64_t element = 0;
    double step = 0;
    const Values* offsets = nullptr;  ///< If given, all elements move, by `step` times these.
  };
  using Use = FunctionRef<void(const std::vector<Tensor>& outputs)>;

  void add_variable(std::string name, const Tensor& tensor);
  void evaluate(bool in_float64, const Nudge& nudge, Use use);
  std::vector<Tensor> call();
  std::vector<Values> outputs_at(const Nudge& nudge);

  const detail::GradcheckSubject* subject_;
  const std::vector<Tensor>* inputs_;
  Generator* random_;
  Generator replayed_ = default_generator();
  std::vector<Variable> variables_;
  std::vector<Tensor> upstream_;
  std::vector<Values> weights_;  ///< The values of `upstream_`.
  std::vector<Values> center_;   ///< The outputs at the point itself.
};

}  // namespace kiln::autograd
