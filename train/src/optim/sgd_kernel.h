#pragma once

#include "optim/update_pass.h"

namespace kiln::optim {

struct SGDCoefficients {
  double lr;
  double momentum;
  double sign;  ///< Of the gradient.
  double weight_decay;
  double intake;  ///< The share of the gradient that enters the momentum buffer.
  bool nesterov;
};

/// The first state, if there is one, is the momentum buffer.
void sgd_kernel(const SGDCoefficients& coefficients, const Stretch& stretch);

}  // namespace kiln::optim
