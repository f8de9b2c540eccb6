#include <kiln/nn/linear.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/linear.h>

#include "default_init.h"
#include "int8_layer.h"
#include "shapes.h"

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

Tensor Unflatten::forward(Tensor input) {
  const Shape shape = input.shape();
  const int64_t size = input.size(dim_);
  const int64_t axis = wrap_axis("Unflatten", dim_, shape.size());
  // Only this dimension decides what -1 stands for, even where another one is empty.
  const Shape sizes = empty({}).expand({size}).reshape(sizes_).shape();
  return input.reshape(join(join(shape.slice(0, axis), sizes), shape.slice(axis + 1, shape.size())));
}

}  // namespace kiln::nn
