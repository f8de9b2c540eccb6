#pragma once

#include <string_view>
#include <vector>

#include "array.h"

namespace kiln::autograd {

/// KILN_CHECK=nan for one call of an operator, forward or backward.
class NanCheck {
 public:
  /// Before the operator can write over it.
  void note_input(size_t index, const Array& input);
  /// Throws unless `result` passes.
  void check_result(std::string_view op, const Array& result) const;
  /// The same for the gradient of one of a node's inputs. The inputs noted are the gradients that the node was given.
  void check_gradient(std::string_view op, size_t input, const Array& gradient) const;
  /// For what no operator makes, such as a sum of gradients.
  static void check_state(std::string_view what, const Array& values);

 private:
  const char* found_ = nullptr;  ///< What the input `found_in_` holds, if it is not finite.
  size_t found_in_ = 0;
};

}  // namespace kiln::autograd
