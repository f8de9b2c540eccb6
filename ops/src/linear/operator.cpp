#include <kiln/ops/linear.h>

#include "array_math.h"
#include "fusion/chain.h"
#include "kernels/arguments.h"
#include "linear/product.h"
#include "recorder.h"

namespace kiln {
namespace {

using product::Pass;

Array as_matrix(const Array& array) {
  return to_contiguous(array).reshape({array.shape.slice(0, array.rank() - 1).numel(), array.shape.back()});
}

Array multiply(Pass pass, const Array& a, const Array& b, const Array& bias, const fusion::Epilogue& epilogue,
               const Shape& shape) {
  const bool accelerated = is_accelerated(a) && is_accelerated(b);
  const fusion::PostOps post(accelerated ? epilogue : fusion::Epilogue{});
  Array result =
      (accelerated ? product::onednn(pass, a, b, bias, post) : product::reference(a, b, bias)).reshape(shape);
  return fusion::apply(accelerated ? post.rest : epilogue, std::move(result));
}

}  // namespace

Tensor linear(Tensor input, const Tensor& weight, const Tensor& bias) {
  constexpr const char* kOp = "linear";
  autograd::Recorder record(kOp, {&input, &weight, &bias});
  const Array x = take(kOp, std::move(input));
  const Array& w = array_of(kOp, weight);
  require_floating(kOp, x);
  require_type_of(kOp, x, "weight", w);
  require(w.rank() == 2, "linear: weight must be [out_features, in_features], but has shape {}", w.shape);
  require(x.rank() > 0 && x.shape.back() == w.shape[1],
          "linear: weight of shape {} needs an input whose last size is {}, but the input has shape {}", w.shape,
          w.shape[1], x.shape);
  require_per_channel(kOp, x, "bias", optional_array(bias), w.shape[0]);

  Shape shape = x.shape;
  shape.back() = w.shape[0];
  const fusion::Inputs inputs{as_matrix(x), to_contiguous(w), to_contiguous(optional_array(bias))};
  const auto forward = [shape](const fusion::Inputs& in, const fusion::Epilogue& epilogue) {
    return multiply(Pass::Forward, in[0], in[1].transpose(0, 1), in[2], epilogue, shape);
  };
  Array y =
      fusion::may_defer(x) ? fusion::defer(shape, contiguous_strides(shape), inputs, forward) : forward(inputs, {});

  record.save({record.if_needed(1, inputs[0]), record.if_needed(0, inputs[1])});
  return record.finish(std::move(y), [input_shape = x.shape, weight_shape = w.shape](autograd::Backward& pass) {
    const Array dy = as_matrix(pass.grad());
    pass.set(2, dy);
    if (pass.needs(1))
      pass.set(1, multiply(Pass::WeightGradient, dy.transpose(0, 1), pass.take_saved(0), {}, {}, weight_shape));
    if (pass.needs(0)) pass.set(0, multiply(Pass::InputGradient, dy, pass.saved(1), {}, {}, input_shape));
  });
}

}  // namespace kiln
