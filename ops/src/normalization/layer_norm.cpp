#include <kiln/ops/normalization.h>

#include "kernels/arguments.h"
#include "normalization/onednn.h"
#include "normalization/reference.h"
#include "reference_check.h"
#include "tensor_impl.h"

namespace kiln {

Tensor layer_norm(const Tensor& input, const IntOrList& normalized_shape, const Tensor& weight, const Tensor& bias,
                  const NormalizationOptions& options) {
  constexpr const char* kOp = "layer_norm";
  if (reference_check::applies(input)) {
    return reference_check::run(kOp, {input, weight, bias},
                                [&](const auto& x) { return layer_norm(x[0], normalized_shape, x[1], x[2], options); });
  }
  const Array& given = array_of(kOp, input);
  require_floating(kOp, given);
  const int64_t leading = given.rank() - normalized_shape.size();
  require(!normalized_shape.empty() && leading >= 0 && given.shape.slice(leading, given.rank()) == normalized_shape,
          "layer_norm: normalized_shape {} must be one or more of the last sizes of the input's shape {}",
          normalized_shape, given.shape);
  for (const auto& [name, array] : {std::pair("weight", optional_array(weight)), {"bias", optional_array(bias)}}) {
    require_type_of(kOp, given, name, array);
    require(!array.defined() || array.shape == normalized_shape, "layer_norm: {} must have shape {}, but has {}", name,
            normalized_shape, array.shape);
  }
  if (is_accelerated(given)) {
    Tensor y = normalization::layer_norm_on_onednn(input, normalized_shape, weight, bias, options.eps);
    if (y.defined()) return y;
  }
  const Shape rows{given.shape.slice(0, leading).numel(), normalized_shape.numel()};
  return normalization::reference(input, rows, weight, bias, options.eps);
}

}  // namespace kiln
