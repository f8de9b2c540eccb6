#include <kiln/ops/linear.h>

#include "array_math.h"
#include "fusion/chain.h"
#include "fusion/pixel_reader.h"
#include "kernels/arguments.h"
#include "linear/product.h"
#include "recorder.h"
#include "reference_check.h"

namespace kiln {
namespace {

using product::Pass;

Array as_matrix(const Array& array) {
  return to_contiguous(array).reshape({array.shape.slice(0, array.rank() - 1).numel(), array.shape.back()});
}

Array multiply(Pass pass, const Array& a, const Array& b, const Array& bias, const fusion::Epilogue& epilogue,
               const Shape& shape) {
  const bool accelerated = is_accelerated(a) && is_accelerated(b);
  const fusion::PostOps post(accelerated ? epilogue : fusion::Epilogue{}, pass == Pass::Inference ? b.shape[1] : 0);
  Array result =
      (accelerated ? product::onednn(pass, a, b, bias, post) : product::reference(a, b, bias)).reshape(shape);
  return fusion::apply(accelerated ? post.rest : epilogue, std::move(result));
}

Array weight_gradient(bool few_rows, const Array& x, const Array& dy) {
  return few_rows ? product::few_rows_weight_gradient(x, dy)
                  : multiply(Pass::WeightGradient, dy.transpose(0, 1), x, {}, {}, {dy.shape[1], x.shape[1]});
}

Array input_gradient(bool few_rows, const Array& dy, const Array& weight, const Shape& shape) {
  return few_rows ? product::few_rows_input_gradient(dy, weight).reshape(shape)
                  : multiply(Pass::InputGradient, dy, weight, {}, {}, shape);
}

}  // namespace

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
  constexpr const char* kOp = "linear";
  if (reference_check::applies(input)) {
    return reference_check::run(kOp, {input, weight, bias}, [](const auto& x) { return linear(x[0], x[1], x[2]); });
  }
  autograd::Recorder record(kOp, {&input, &weight, &bias});
  const Array x = take(kOp, std::move(input));
  const Array& w = array_of(kOp, weight);
  require_floating(kOp, x);
  require_type_of(kOp, x, "weight", w);
  const Shape shape = product::result_shape(kOp, x.shape, w.shape);
  require_per_channel(kOp, x, "bias", optional_array(bias), w.shape[0]);

  const Pass first = record.active() ? Pass::Forward : Pass::Inference;
  const fusion::Inputs inputs{as_matrix(x), record.active() ? to_contiguous(w) : w,
                              to_contiguous(optional_array(bias))};
  const bool few_rows =
      record.active() && fusion::may_defer(x) && is_accelerated(w) && product::has_few_rows(inputs[0]);
  const auto forward = [shape, first, few_rows](const fusion::Inputs& in, const fusion::Epilogue& epilogue) {
    if (!few_rows) return multiply(first, in[0], in[1].transpose(0, 1), in[2], epilogue, shape);
    Array y = product::few_rows_forward(in[0], in[1], in[2]).reshape(shape);
    return fusion::apply(epilogue, std::move(y));
  };
  Array y =
      fusion::may_defer(x) ? fusion::defer(shape, contiguous_strides(shape), inputs, forward) : forward(inputs, {});

  record.save({record.if_needed(1, inputs[0]), record.if_needed(0, inputs[1])});
  return record.finish(std::move(y), [input_shape = x.shape, few_rows](autograd::Backward& pass) {
    const Array dy = as_matrix(pass.grad());
    if (pass.needs(2)) pass.set(2, fusion::channel_sums(dy));
    if (pass.needs(1)) pass.set(1, weight_gradient(few_rows, pass.take_saved(0), dy));
    if (pass.needs(0)) pass.set(0, input_gradient(few_rows, dy, pass.saved(1), input_shape));
  });
}

}  // namespace kiln
