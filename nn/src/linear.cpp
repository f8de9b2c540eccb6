#include <kiln/nn/linear.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/linear.h>

#include "default_init.h"
#include "shapes.h"

namespace kiln::nn {

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : weight(add_parameter("weight", default_weight("Linear", {out_features, in_features}))),
      bias(add_parameter("bias", default_bias(weight, out_features, options.bias))) {}

Tensor Linear::forward(Tensor input) { return linear(std::move(input), weight, bias); }

Tensor Unflatten::forward(Tensor input) {
  const Shape shape = input.shape();
  const int64_t size = input.size(dim_);
  const int64_t axis = wrap_axis("Unflatten", dim_, shape.size());
  // Only this dimension decides what -1 stands for, even where another one is empty.
  const Shape sizes = empty({}).expand({size}).reshape(sizes_).shape();
  return input.reshape(join(join(shape.slice(0, axis), sizes), shape.slice(axis + 1, shape.size())));
}

}  // namespace kiln::nn
