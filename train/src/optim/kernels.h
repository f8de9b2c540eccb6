#pragma once

#include "optim/update_pass.h"

/// The optimizers' arithmetic. An element's bits depend neither on its layout nor on the threads.
namespace kiln::optim {

/// What every optimizer does to the gradient first.
struct GradientTerms {
  bool maximize;
  double weight_decay;
};

struct SGDCoefficients {
  GradientTerms gradient;
  double lr;
  double momentum;
  double intake;  ///< The share of the gradient that enters the momentum buffer.
  bool nesterov;
};

/// The first state, if there is one, is the momentum buffer.
void sgd_kernel(const SGDCoefficients& coefficients, const Stretch& stretch);

struct AdamCoefficients {
  GradientTerms gradient;
  double shrink;  ///< Multiplies the parameter: decoupled weight decay.
  double beta1;
  double beta2;
  double eps;
  double step_size;   ///< The learning rate, with the first average's bias correction.
  double root_scale;  ///< The root of the second average's bias correction.
};

/// The states are the average, the average square and, for AMSGrad, that one's maximum.
void adam_kernel(const AdamCoefficients& coefficients, const Stretch& stretch);

struct RMSpropCoefficients {
  GradientTerms gradient;
  double lr;
  double alpha;
  double eps;
  double momentum;
  bool centered;
};

/// The states are the average square, then the average if centered, then the momentum buffer if there is one.
void rmsprop_kernel(const RMSpropCoefficients& coefficients, const Stretch& stretch);

}  // namespace kiln::optim
