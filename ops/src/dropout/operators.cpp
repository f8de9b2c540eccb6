#include <kiln/ops/arithmetic.h>
#include <kiln/ops/dropout.h>

#include "array_math.h"
#include "dropout/mask.h"
#include "kernels/arguments.h"
#include "recorder.h"

namespace kiln {
namespace {

using autograd::Backward;
using autograd::Recorder;

bool drops(const char* op, const Tensor& input, const DropoutOptions& options) {
  const Array& array = array_of(op, input);
  check_dropout_probability(op, "p", options.p);
  if (!options.training || options.p == 0) return false;
  require_floating(op, array);
  return true;
}

auto backward_of(const DropoutMask& mask) {
  return [mask](Backward& pass) { pass.set(0, mask.apply(std::move(pass.grad()))); };
}

Tensor drop_channels(const char* op, int64_t rank, Tensor input, const DropoutOptions& options) {
  const Shape shape = array_of(op, input).shape;
  const int64_t leading = has_batch(op, shape, rank) ? 2 : 1;
  if (!drops(op, input, options)) return input;
  Array factors = filled(join(shape.slice(0, leading), Shape::filled(rank, 1)), 1, input.dtype());
  return mul(std::move(input), wrap(DropoutMask(options.p).apply(std::move(factors))));
}

}  // namespace

Tensor dropout(Tensor input, const DropoutOptions& options) {
  if (!drops("dropout", input, options)) return input;
  Recorder record("dropout", {&input});
  const DropoutMask mask(options.p);
  return record.finish(mask.apply(take("dropout", std::move(input))), backward_of(mask));
}

Tensor dropout_(Tensor self, const DropoutOptions& options) {
  if (!drops("dropout_", self, options)) return self;
  const Array& array = autograd::writable("dropout_", self);
  Recorder record("dropout_", {&self});
  const DropoutMask mask(options.p);
  copy(array, mask.apply(array));
  return record.finish_in_place(std::move(self), backward_of(mask));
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
