#include <kiln/ops/linear.h>
#include <kiln/ops/matmul.h>

#include "array_math.h"
#include "fusion/chain.h"
#include "fusion/pixel_reader.h"
#include "kernels/arguments.h"
#include "linear/product.h"
#include "operator.h"

namespace kiln {
namespace {

using namespace autograd;
using product::Route;

constexpr const char* kOp = "linear";

Array as_matrix(Array array) {
  if (!array.is_contiguous()) array = to_contiguous(array);
  const int64_t width = array.shape.back();
  array.shape = {array.shape.slice(0, array.rank() - 1).numel(), width};
  array.strides = {width, 1};
  return array;
}

Array reshaped(Array matrix, const Shape& shape) {
  return {std::move(matrix.storage), matrix.dtype, shape, contiguous_strides(shape)};
}

bool is_transposed(const Array& weight) { return !weight.is_contiguous() && weight.transpose(0, 1).is_contiguous(); }

struct Dense final : Operator {
  explicit Dense(const Shape& result) : Operator(kOp, Kind::Fast), shape(result) { factors = 0b11; }

  bool takes_bfloat16(size_t index, const Array& /*input*/) const override { return index < 2; }

  bool gains_from_bfloat16(std::span<const Tensor> x) const override {
    const int64_t outputs = shape.back();
    const int64_t rows = outputs == 0 ? 0 : shape.numel() / outputs;
    const int64_t width = x[1].size(1);
    const bool trains = is_grad_enabled() && (x[0].requires_grad() || x[1].requires_grad());
    if (trains)
      return product::gains_from_bfloat16(rows, width, outputs) &&
             product::route_for(rows, width, outputs, true) != Route::FewRows;
    // The copy of the weight is kept, and however few the rows, it is half as much to read.
    return product::gains_from_bfloat16(std::max<int64_t>(rows, 32), width, outputs);
  }

  Array forward(Forward& call) override {
    narrows = call.narrows();
    input_type = call.input(0).dtype;
    const bool is_tiny = !narrows && product::is_tiny(call.input(0), call.input(1), call.input(2));
    Array x = to_contiguous(call.take(0));
    weight_is_transposed = is_transposed(call.input(1));
    // For inference the weight is packed once, from any strides.
    Array weight = call.records() && !weight_is_transposed ? to_contiguous(call.input(1)) : call.input(1);
    inputs = weight.shape[1];
    is_fast = is_accelerated(x) && is_accelerated(weight);
    const bool may_defer = is_fast && fusion::may_defer(x);
    route = may_defer && call.records() ? product::route_for(x.numel() / inputs, inputs, shape.back(), narrows)
                                        : Route::Library;
    // Layers that read the same input share its copy.
    if (narrows && route != Route::FewRows && x.dtype == DType::Float32)
      x = fusion::in_bfloat16(x, /*is_forward=*/true);
    if (narrows && route == Route::Library && call.records()) weight = narrowed(weight);
    if (call.needs(1)) call.save_input(0, x);
    if (call.needs(0)) call.save_input(1, weight);
    if (is_tiny) return product::tiny_forward(x, weight, call.input(2), shape);

    const fusion::Inputs operands{as_matrix(x), weight, to_contiguous(call.input(2))};
    if (!is_fast) return product::reference(operands[0], weight.transpose(0, 1), operands[2]).reshape(shape);
    const auto run = [layer = layer(!call.records()), shape = shape](const fusion::Inputs& in,
                                                                     const fusion::Epilogue& epilogue) {
      // A batch norm's channels are the columns only of a matrix.
      const bool fits = shape.size() == 2 || (!epilogue.scale.defined() && epilogue.moments == nullptr);
      Array y = reshaped(product::forward(layer, in[0], in[1], in[2], fits ? epilogue : fusion::Epilogue{}), shape);
      return fits ? y : fusion::apply(epilogue, std::move(y));
    };
    return may_defer ? fusion::defer(shape, contiguous_strides(shape), output_type(), operands, run)
                     : run(operands, {});
  }

  void backward(Backward& pass) const override {
    const Array dy = as_matrix(pass.take_grad());
    const product::Wanted wanted{pass.needs(1) ? as_matrix(pass.take_input(0)) : Array(),
                                 pass.needs(0) ? pass.input(1) : Array(), pass.needs(2), weight_is_transposed};
    product::Gradients gradients;
    if (is_fast && is_accelerated(dy)) {
      gradients = product::backward(layer(false), wanted, dy);
    } else {
      if (pass.needs(0)) gradients.input = product::reference(dy, wanted.weight, {});
      if (pass.needs(1)) gradients.weight = product::reference(dy.transpose(0, 1), wanted.x, {});
      if (pass.needs(2)) gradients.bias = fusion::channel_sums(dy);
    }
    Shape input_shape = shape;
    input_shape.back() = inputs;
    if (pass.needs(0)) pass.set(0, reshaped(std::move(gradients.input), input_shape));
    pass.set(1, std::move(gradients.weight));
    pass.set(2, std::move(gradients.bias));
  }

  void vjp(Backward& pass) const override {
    const Tensor dy = pass.tracked_grad();
    if (pass.needs(0)) pass.set(0, matmul(dy, pass.tracked_input(1)));
    if (pass.needs(1)) pass.set(1, matmul(product::as_rows(dy).t(), product::as_rows(pass.tracked_input(0))));
    pass.set(2, dy);
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    if (shape.size() == 2) return c.node("Gemm", c.inputs(), {{"transB", 1}});
    const onnx::Value product = c.node("MatMul", {c.input(0), c.transpose(c.input(1), {1, 0})});
    return c.input(2).defined() ? c.node("Add", {product, c.input(2)}) : product;
  }

  product::Layer layer(bool inference) const {
    const int64_t rows = shape.numel() / shape.back();
    return {kOp, route, {rows, inputs}, {rows, shape.back()}, inference, narrows, input_type, output_type()};
  }
  DType output_type() const { return narrows ? DType::BFloat16 : DType::Float32; }

  Shape shape;
  int64_t inputs = 0;
  Route route = Route::Library;
  bool is_fast = false;
  bool narrows = false;
  DType input_type = DType::Float32;
  bool weight_is_transposed = false;
};

}  // namespace

Tensor product::as_rows(const Tensor& tensor) {
  return tensor.dim() == 2 ? tensor
                           : tensor.reshape({tensor.shape().slice(0, tensor.dim() - 1).numel(), tensor.size(-1)});
}

Shape product::result_shape(const char* op, const Shape& x, const Shape& weight) {
  require(weight.size() == 2, "{}: weight must be [out_features, in_features], but has shape {}", op, weight);
  require(!x.empty() && x.back() == weight[1],
          "{}: weight of shape {} needs an input whose last size is {}, but the input has shape {}", op, weight,
          weight[1], x);
  Shape shape = x;
  shape.back() = weight[0];
  return shape;
}

Tensor linear(Tensor input, const Tensor& weight, const Tensor& bias) {
  const Array& x = array_of(kOp, input);
  const Array& w = array_of(kOp, weight);
  require_floating(kOp, x);
  require_type_of(kOp, x, "weight", w);
  const Dense dense(product::result_shape(kOp, x.shape, w.shape));
  require_per_channel(kOp, x, "bias", optional_array(bias), w.shape[0]);
  return call(dense, std::move(input), weight, bias);
}

}  // namespace kiln
