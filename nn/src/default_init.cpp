#include "default_init.h"

#include <kiln/nn/init.h>

#include <cmath>

#include "tensor_arrays.h"

namespace kiln::nn {
namespace {

Tensor scaled_uniform(const Shape& shape, const Shape& weight_shape) {
  const int64_t fan_in = weight_shape.slice(1, weight_shape.size()).numel();
  const double bound = fan_in == 0 ? 0 : 1 / std::sqrt(static_cast<double>(fan_in));
  return init::uniform_(wrap(Array::empty(shape)), -bound, bound);
}

}  // namespace

Tensor default_weight(std::string_view layer, const Shape& shape) {
  check_shape(layer, shape);
  return scaled_uniform(shape, shape);
}

Tensor default_bias(const Tensor& weight, int64_t size, bool wanted) {
  return wanted ? scaled_uniform({size}, weight.shape()) : Tensor();
}

}  // namespace kiln::nn
