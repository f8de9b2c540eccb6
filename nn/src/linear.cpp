#include <kiln/nn/linear.h>
#include <kiln/ops/linear.h>

#include "default_init.h"
#include "int8_layer.h"

namespace kiln::nn {

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : Quantizable(default_weight("Linear", {out_features, in_features}), options.bias) {
  cloneable<Linear>(in_features, out_features, options);
}

Tensor Linear::forward(Tensor input) {
  if (is_quantized()) return quantized::linear(std::move(input), int8_layer(*this));
  observe(input);
  return linear(std::move(input), weight, bias);
}

Flatten::Flatten(int64_t start_dim, int64_t end_dim) : start_dim_(start_dim), end_dim_(end_dim) {
  cloneable<Flatten>(start_dim, end_dim);
}

Unflatten::Unflatten(int64_t dim, const Shape& sizes) : dim_(dim), sizes_(sizes) { cloneable<Unflatten>(dim, sizes); }

Tensor Unflatten::forward(Tensor input) { return input.unflatten(dim_, sizes_); }

Identity::Identity() { cloneable<Identity>(); }

}  // namespace kiln::nn
