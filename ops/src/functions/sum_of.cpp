#include "functions/sum_of.h"

#include "array_math.h"
#include "elementwise/reduce.h"
#include "functions/onnx.h"
#include "operator.h"

namespace kiln::elementwise {
namespace {

struct SumOf final : autograd::TypedOperator {
  SumOf(const char* op, const Function& its_function, DType its_dtype, const Shape& its_axes)
      : TypedOperator(op), function(&its_function), dtype(its_dtype), axes(its_axes) {}

  Array forward(autograd::Forward& call) override {
    std::vector<Array> arrays;
    for (size_t i = 0; i < call.input_count(); ++i) {
      arrays.push_back(call.input(i));
      call.save_input(i, arrays[i]);
      shape = broadcast_shapes(name, shape, arrays[i].shape);
    }
    rule = &function->rule(arrays.size());
    Shape kept = shape;
    for (const int64_t axis : axes) kept[axis] = 1;
    return summed(rule->program(), arrays, kept, dtype);
  }

  void backward(autograd::Backward& pass) const override {
    std::vector<Array> arrays(rule->arity() + 1, pass.grad());
    for (size_t i = 0; i < rule->arity(); ++i) arrays[i] = pass.input(i);
    for (size_t i = 0; i < rule->arity(); ++i) {
      if (!pass.needs(i)) continue;
      const Program& derivative = rule->derivative(i).program();
      derivative.formula().defined() ? pass.set(i, summed(derivative, arrays, arrays[i].shape, arrays[i].dtype))
                                     : pass.set_zero(i);
    }
  }

  /// The terms' gradient is the sum's, repeated.
  void vjp(autograd::Backward& pass) const override {
    const auto terms = [&](autograd::Tensors x) {
      for (Tensor& input : x) input = input.to(dtype);
      return Operands(std::move(x)).call(name, *function, false);
    };
    pass.differentiate(terms, pass.tracked_grad().expand(shape));
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    const onnx::Value terms = onnx_form(c, *function, c.inputs(), dtype);
    return terms.defined() && !axes.empty() ? c.reduce("ReduceSum", terms, axes, true) : terms;
  }

  Array summed(const Program& terms, std::span<const Array> arrays, const Shape& to, DType type) const {
    const std::vector<Argument> arguments(arrays.begin(), arrays.end());
    if (to != shape) return to_dtype(reduce({Op::Add, dtype, DType::Float64, shape}, to, terms, arguments), type);
    Array result = Array::like(arrays[0].expand(shape), type);
    terms.run(dtype, result, arguments);
    return result;
  }

  const Function* function;
  const Rule* rule = nullptr;
  DType dtype;
  Shape axes;
  Shape shape;  ///< Of the terms.
};

}  // namespace

Tensor sum_of(const char* op, const Function& function, DType dtype, std::vector<Tensor> inputs, const Shape& axes) {
  return autograd::call(SumOf(op, function, dtype, axes), inputs);
}

}  // namespace kiln::elementwise
