#include <kiln/tensor.h>

#include "array_math.h"
#include "float64_scope.h"
#include "numbers.h"
#include "recorder.h"

namespace kiln {
namespace {

using autograd::Backward;
using autograd::Recorder;

Tensor copied(std::string_view op, const Tensor& source, Array result) {
  return Recorder(op, {&source}).finish(std::move(result), [](Backward& pass) { pass.set(0, std::move(pass.grad())); });
}

void set_overwritten(Backward& pass) {
  if (pass.needs(0)) pass.set(0, filled({}, 0, pass.grad().dtype).expand(pass.grad().shape));
}

}  // namespace

Tensor Tensor::clone() const { return copied("clone", *this, kiln::clone(array_of("clone", *this))); }

Tensor Tensor::contiguous() const {
  return is_contiguous() ? *this : copied("contiguous", *this, to_contiguous(array_of("contiguous", *this)));
}

Tensor Tensor::to(DType dtype) const {
  const Array& array = array_of("to", *this);
  if (dtype == DType::Float32 && Float64Scope::current() != nullptr) dtype = DType::Float64;
  return array.dtype == dtype ? *this : copied("to", *this, to_dtype(array, dtype));
}

Tensor Tensor::copy_(const Tensor& source) const {
  const Array& to = autograd::writable("copy_", *this);
  const Array& from = array_of("copy_", source);
  require(broadcast_shapes("copy_", to.shape, from.shape) == to.shape,
          "copy_: a source of shape {} does not broadcast to {}", from.shape, to.shape);
  Recorder record("copy_", {this, &source});
  copy(to, from);
  return record.finish_in_place(*this, [](Backward& pass) {
    set_overwritten(pass);
    pass.set(1, std::move(pass.grad()));
  });
}

Tensor Tensor::fill_(Scalar value) const {
  const Array& array = autograd::writable("fill_", *this);
  require_storable("fill_", value, array.dtype);
  Recorder record("fill_", {this});
  fill(array, value);
  return record.finish_in_place(*this, set_overwritten);
}

}  // namespace kiln
