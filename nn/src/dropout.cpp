#include <kiln/nn/dropout.h>

#include "dropout_probability.h"

namespace kiln::nn {

Dropout::Dropout(double p, const InplaceOptions& options) : Dropout(options.inplace ? dropout_ : dropout, p) {
  cloneable<Dropout>(p, options);
}
Dropout::Dropout(Function function, double p) : function_(function), p_(p) {
  check_dropout_probability("Dropout", "p", p);
}

Tensor Dropout::forward(Tensor input) { return function_(std::move(input), {.p = p_, .training = is_training()}); }

Dropout1d::Dropout1d(double p) : Dropout(dropout1d, p) { cloneable<Dropout1d>(p); }
Dropout2d::Dropout2d(double p) : Dropout(dropout2d, p) { cloneable<Dropout2d>(p); }
Dropout3d::Dropout3d(double p) : Dropout(dropout3d, p) { cloneable<Dropout3d>(p); }

}  // namespace kiln::nn
