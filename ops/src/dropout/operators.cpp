#include <kiln/ops/arithmetic.h>
#include <kiln/ops/dropout.h>

#include "array_math.h"
#include "dropout/mask.h"
#include "kernels/arguments.h"
#include "linear_map.h"

namespace kiln {
namespace {

struct Masked {
  static bool takes_bfloat16(const Array& /*x*/) { return true; }

  Array apply(Array x) const { return mask.apply(std::move(x)); }
  Array transposed(Array dy, const Shape& /*input*/) const { return apply(std::move(dy)); }

  DropoutMask mask;
};

bool drops(const char* op, const Tensor& input, const DropoutOptions& options) {
  const Array& array = array_of(op, input);
  check_dropout_probability(op, "p", options.p);
  if (!options.training || options.p == 0) return false;
  require_floating(op, array);
  onnx::refuse(op, "draws random numbers. Pass it `training = is_training()`");
  return true;
}

Tensor drop_channels(const char* op, int64_t rank, Tensor input, const DropoutOptions& options) {
  const Shape shape = array_of(op, input).shape;
  const int64_t leading = has_batch(op, shape, rank) ? 2 : 1;
  if (!drops(op, input, options)) return input;
  Array factors = filled(join(shape.slice(0, leading), Shape::filled(rank, 1)), 1, input.dtype());
  return mul(std::move(input), wrap(DropoutMask(options.p).apply(std::move(factors))));
}

}  // namespace

Tensor DropoutMask::drop(Tensor input) const {
  return call(autograd::Linear("dropout", Masked{*this}), std::move(input));
}

Tensor dropout(Tensor input, const DropoutOptions& options) {
  return drops("dropout", input, options) ? DropoutMask(options.p).drop(std::move(input)) : input;
}

Tensor dropout_(Tensor self, const DropoutOptions& options) {
  if (!drops("dropout_", self, options)) return self;
  writable("dropout_", self);
  return self.copy_(DropoutMask(options.p).drop(self));
}

Tensor dropout1d(Tensor input, const DropoutOptions& options) {
  return drop_channels("dropout1d", 1, std::move(input), options);
}

Tensor dropout2d(Tensor input, const DropoutOptions& options) {
  return drop_channels("dropout2d", 2, std::move(input), options);
}

Tensor dropout3d(Tensor input, const DropoutOptions& options) {
  return drop_channels("dropout3d", 3, std::move(input), options);
}

}  // namespace kiln
