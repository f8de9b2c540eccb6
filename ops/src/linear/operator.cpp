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
using product::Purpose;

constexpr const char* kOp = "linear";

Array as_matrix(const Array& array) {
  return to_contiguous(array).reshape({array.shape.slice(0, array.rank() - 1).numel(), array.shape.back()});
}

Array multiply(Purpose purpose, const Array& a, const Array& b, const Array& bias, const fusion::Epilogue& epilogue,
               const Shape& shape) {
  const bool accelerated = is_accelerated(a) && is_accelerated(b);
  const fusion::PostOps post(accelerated ? epilogue : fusion::Epilogue{},
                             purpose == Purpose::Inference ? b.shape[1] : 0);
  Array result =
      (accelerated ? product::onednn(purpose, a, b, bias, post) : product::reference(a, b, bias)).reshape(shape);
  return fusion::apply(accelerated ? post.rest : epilogue, std::move(result));
}

Array weight_gradient(bool few_rows, const Array& x, const Array& dy) {
  return few_rows ? product::few_rows_weight_gradient(x, dy)
                  : multiply(Purpose::WeightGradient, dy.transpose(0, 1), x, {}, {}, {dy.shape[1], x.shape[1]});
}

Array input_gradient(bool few_rows, const Array& dy, const Array& weight, const Shape& shape) {
  return few_rows ? product::few_rows_input_gradient(dy, weight).reshape(shape)
                  : multiply(Purpose::InputGradient, dy, weight, {}, {}, shape);
}

struct Dense final : Operator {
  explicit Dense(const Shape& result) : Operator(kOp, Kind::Fast), shape(result) {}

  Array forward(Forward& call) override {
    const Array& weight = call.input(1);
    few_rows = false;
    if (product::is_tiny(call.input(0), weight, call.input(2))) {
      if (call.needs(1)) call.save_input(0, call.input(0));
      if (call.needs(0)) call.save_input(1, weight);
      return product::tiny_forward(call.input(0), weight, call.input(2), shape);
    }

    const Array x = to_contiguous(call.take(0));
    const Array bias = to_contiguous(call.input(2));
    if (call.needs(1)) call.save_input(0, x);
    const Purpose first = call.records() ? Purpose::Forward : Purpose::Inference;
    const fusion::Inputs inputs{as_matrix(x), call.records() ? to_contiguous(weight) : weight, bias};
    if (call.needs(0)) call.save_input(1, inputs[1]);
    few_rows = call.records() && fusion::may_defer(x) && is_accelerated(weight) && product::has_few_rows(inputs[0]);
    const auto run = [shape = shape, first, few_rows = few_rows](const fusion::Inputs& in,
                                                                 const fusion::Epilogue& epilogue) {
      if (!few_rows) return multiply(first, in[0], in[1].transpose(0, 1), in[2], epilogue, shape);
      Array y = product::few_rows_forward(in[0], in[1], in[2]).reshape(shape);
      return fusion::apply(epilogue, std::move(y));
    };
    return fusion::may_defer(x) ? fusion::defer(shape, contiguous_strides(shape), inputs, run) : run(inputs, {});
  }

  void backward(Backward& pass) const override {
    const Array dy = as_matrix(pass.grad());
    if (pass.needs(2)) pass.set(2, fusion::channel_sums(dy));
    if (pass.needs(1)) pass.set(1, weight_gradient(few_rows, as_matrix(pass.take_input(0)), dy));
    if (!pass.needs(0)) return;
    Shape input_shape = shape;
    input_shape.back() = pass.input(1).shape[1];
    pass.set(0, input_gradient(few_rows, dy, pass.input(1), input_shape));
  }

  void vjp(Backward& pass) const override {
    const Tensor dy = pass.tracked_grad();
    if (pass.needs(0)) pass.set(0, matmul(dy, pass.tracked_input(1)));
    if (pass.needs(1)) pass.set(1, matmul(product::as_rows(dy).t(), product::as_rows(pass.tracked_input(0))));
    pass.set(2, dy);
  }

  Shape shape;
  bool few_rows = false;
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
