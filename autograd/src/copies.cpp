#include "array_math.h"
#include "elementwise/deferred.h"
#include "float64_scope.h"
#include "numbers.h"
#include "operator.h"

namespace kiln {
namespace {

using namespace autograd;

struct Copy final : TypedOperator {
  explicit Copy(const char* op, std::optional<DType> type = {}, bool contiguous = false)
      : TypedOperator(op), dtype(type), is_contiguous(contiguous) {}

  Array forward(Forward& call) override {
    const Array& x = call.input(0);
    if (dtype) return elementwise::converted(name, x, *dtype);
    Array y = is_contiguous ? Array::empty(x.shape, x.dtype) : Array::like(x);
    copy(y, x);
    return y;
  }

  void vjp(Backward& pass) const override { pass.set(0, pass.tracked_grad()); }

  onnx::Value to_onnx(onnx::Call& c) const override { return c.input(0); }

  std::optional<DType> dtype;
  bool is_contiguous;
};

/// Writes its second input, or else a number, over its first.
struct Overwrite final : TypedOperator {
  explicit Overwrite(const char* op, Scalar value = 0) : TypedOperator(op), number(value) {}

  Array forward(Forward& call) override {
    const Array& self = call.input(0);
    call.input(1).defined() ? copy(self, call.input(1)) : fill(self, number);
    return self;
  }

  void vjp(Backward& pass) const override {
    if (pass.needs(0)) pass.set(0, filled({}, 0, pass.grad().dtype).expand(pass.grad().shape));
    pass.set(1, pass.tracked_grad());
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    return c.expand(c.input(1).defined() ? c.input(1) : c.number(number, c.input(0).dtype), c.shape(0));
  }

  Scalar number;
};

}  // namespace

DType effective_dtype(DType dtype) {
  return is_real(dtype) && Float64Scope::current() != nullptr ? DType::Float64 : dtype;
}

Tensor Tensor::clone() const {
  array_of("clone", *this);
  return call(Copy("clone"), *this);
}

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : call(Copy("contiguous", {}, true), *this); }

Tensor Tensor::to(DType dtype) const {
  dtype = effective_dtype(dtype);
  return array_of("to", *this).dtype == dtype ? *this : call(Copy("to", dtype), *this);
}

Tensor Tensor::copy_(const Tensor& source) const {
  const Shape& to = array_of("copy_", *this).shape;
  const Shape& from = array_of("copy_", source).shape;
  require(broadcast_shapes("copy_", to, from) == to, "copy_: a source of shape {} does not broadcast to {}", from, to);
  std::array inputs{*this, source};
  return call(Overwrite("copy_"), inputs, /*in_place=*/true);
}

Tensor Tensor::fill_(Scalar value) const {
  require_storable("fill_", value, array_of("fill_", *this).dtype);
  std::array inputs{*this, Tensor()};
  return call(Overwrite("fill_", value), inputs, /*in_place=*/true);
}

}  // namespace kiln
