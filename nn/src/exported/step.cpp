#include <hwy/base.h>
#include <kiln/autograd.h>

#include "array_math.h"
#include "exported/program.h"
#include "linear_map.h"
#include "tensor_arrays.h"

namespace kiln::nn::exported {
namespace {

/// To a 16-bit type and back. PyTorch rounds the gradient too.
struct Rounding {
  Array apply(const Array& x) const {
    Array y = clone(to_dtype(x, DType::Float32));
    const std::span values(y.write<float>(), static_cast<size_t>(y.numel()));
    for (float& value : values)
      value = is_bf16 ? static_cast<float>(BFloat16(value)) : hwy::F32FromF16(hwy::F16FromF32(value));
    return to_dtype(y, x.dtype);
  }
  Array transposed(const Array& dy, const Shape& /*input*/) const { return apply(dy); }

  onnx::Value to_onnx(onnx::Call& c) const {
    constexpr int64_t kFloat16 = 10;
    const int64_t narrow = is_bf16 ? onnx::type_code(DType::BFloat16) : kFloat16;
    return c.node("Cast", {c.node("Cast", c.inputs(), {{"to", narrow}})}, {{"to", onnx::type_code(c.input(0).dtype)}});
  }

  bool is_bf16;
};

Tensor rounded(const Tensor& x, const Encoding& encoding) {
  if (is_floating_point(encoding.dtype)) return call(autograd::Linear("to", Rounding{encoding.name == "BF16"}), x);
  const int64_t count = int64_t{1} << (8 * encoding.bytes);
  const int64_t lowest = encoding.name.starts_with('I') ? -count / 2 : 0;
  return ((x - lowest) & (count - 1)) + lowest;
}

Tensor own_copy(const Tensor& x, const Shape& order) {
  Shape inverse = order;
  for (int64_t i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  const Tensor ordered = x.permute(order);
  return (ordered.is_contiguous() ? ordered.clone() : ordered.contiguous()).permute(inverse);
}

/// Gives a tensor the type that PyTorch's had, and checks its shape against that one's.
Tensor finished(const Step& step, const Result& result, DType real, Tensor x) {
  require(x.defined(), "Kiln does not give one of the results that the program uses");
  const Shape shape = x.shape();
  require(std::ranges::equal(shape, result.sizes,
                             [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; }),
          "the result has shape {}, but {} at export, where -1 is any size", shape, result.sizes);
  if (step.is_view || step.writes) return x;
  const DType dtype = result.encoding->dtype == DType::Float32 ? real : result.encoding->dtype;
  // Some rows compute on integers in float64.
  if (x.dtype() == DType::Float64 && !is_floating_point(dtype)) {
    const onnx::Untraced check;
    require(all(abs(x) < 0x1p53).item<bool>(), "its integers are exact only below 2^53");
  }
  // A float64 input promotes, and autocast narrows, as they would in PyTorch.
  if (x.dtype() != dtype && !(dtype == DType::Float32 && is_floating_point(x.dtype()))) x = x.to(dtype);
  if (result.is_rounded) x = rounded(x, *result.encoding);
  if (!is_grad_enabled() && x.requires_grad()) x = x.detach();
  return result.is_written ? own_copy(x, result.order) : x;
}

/// Whether the program may write to `view`. Under autocast `.float()` makes a copy, as it does in PyTorch.
bool can_stand_for(const Tensor& view, const Tensor& source) {
  return view.numel() == 0 || &storage_of(view) == &storage_of(source) ||
         (source.dtype() == DType::BFloat16 && view.dtype() == DType::Float32);
}

Value compute(const Step& step, const Context& context, Frame& frame) {
  if (step.target == kNoSlot) return step.row->run(context, step.arguments, frame);
  const DType dtype = convert<Tensor>(Value(frame[step.target])).dtype();
  Tensor result = convert<Tensor>(step.row->run(context, step.arguments, frame));
  const bool is_done = step.row->sharing == Sharing::InPlace;
  if (result.dtype() != dtype) result = result.to(dtype);
  if (step.writes && !step.results.empty() && step.results[0].is_rounded) {
    result = rounded(result, *step.results[0].encoding);
  } else if (is_done) {
    return result;
  }
  return step.writes ? convert<Tensor>(Value(frame[step.target])).copy_(result) : result;
}

}  // namespace

void run_step(const Step& step, const Context& context, Frame& frame) {
  const GradModeGuard grad_mode(step.grad_mode.value_or(is_grad_enabled()));
  std::optional<AutocastGuard> autocast;
  if (step.forbids_autocast) autocast.emplace(false);
  Value value = compute(step, context, frame);
  auto* several = std::get_if<Tensors>(&value);
  require(several == nullptr || several->size() == step.results.size() || step.row->sharing == Sharing::Fresh,
          "it has {} results, but had {} at export", several == nullptr ? 1 : several->size(), step.results.size());
  for (size_t i = 0; i < step.results.size(); ++i) {
    const Result& result = step.results[i];
    if (result.slot == kNoSlot) continue;
    if (result.encoding == nullptr) {
      frame[result.slot] = std::exchange(value, {});
      continue;
    }
    Tensor x;
    if (several == nullptr) x = convert<Tensor>(std::exchange(value, {}));
    if (several != nullptr && i < several->size()) x = std::move((*several)[i]);
    x = finished(step, result, context.real, std::move(x));
    require(
        !step.must_share || can_stand_for(x, convert<Tensor>(Value(frame[step.arguments[0].slot]))),
        "the program writes through this as a view, but the strides of its argument allow none; make that contiguous");
    frame[result.slot] = std::move(x);
  }
}

}  // namespace kiln::nn::exported
