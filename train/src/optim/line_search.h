#pragma once

#include <kiln/function_ref.h>
#include <kiln/tensor.h>

namespace kiln::optim {

/// The loss at some distance along a line.
struct Trial {
  double step;
  double loss;
  double slope;
  Tensor gradient;
};

struct SearchLimits {
  int64_t most_retries;  ///< Trials after the first.
  double shortest;       ///< Steps that differ by less are the same.
};

/// A point that meets the strong Wolfe conditions, or the best that was found within the limits. It follows Nocedal and
/// Wright's "Numerical Optimization", section 3.5, with PyTorch's constants and safeguards.
Trial strong_wolfe_search(FunctionRef<Trial(double step)> evaluate, const Trial& start, double first_step,
                          const SearchLimits& limits);

}  // namespace kiln::optim
