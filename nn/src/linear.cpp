#include <kiln/nn/linear.h>
#include <kiln/ops/linear.h>

#include "default_init.h"

namespace kiln::nn {

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : weight(add_parameter("weight", default_weight("Linear", {out_features, in_features}))),
      bias(add_parameter("bias", default_bias(weight, out_features, options.bias))) {}

Tensor Linear::forward(Tensor input) { return linear(std::move(input), weight, bias); }

}  // namespace kiln::nn
