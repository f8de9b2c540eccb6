#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/math.h>
#include <kiln/ops/reduction.h>

#include "functions/function.h"
#include "indexing/places.h"
#include "kernels/arguments.h"
#include "onnx_trace.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

/// NaN is outside any range.
void require_within(const char* op, const char* what, const Tensor& values, double highest) {
  onnx::refuse(op, "draws random numbers, which no other runtime would repeat");
  if (values.numel() == 0) return;
  const auto low = amin(values).item<double>();
  const auto high = amax(values).item<double>();
  require(low >= 0 && high <= highest, "{}: {}, but they reach from {} to {}", op, what, low, high);
}

}  // namespace

Tensor bernoulli(const Tensor& input) {
  require_floating("bernoulli", array_of("bernoulli", input));
  const Tensor p = input.detach();
  require_within("bernoulli", "probabilities must be from 0 to 1", p, 1);
  return (rand_like(p, {widened(p.dtype())}) < p).to(p.dtype());
}

Tensor bernoulli_(Tensor self, double p) {
  require(p >= 0 && p <= 1, "bernoulli_: p must be from 0 to 1, but is {}", p);
  return self.copy_(rand(writable("bernoulli_", self).shape, {DType::Float64}) < p);
}

Tensor normal(Operand mean, Operand std) {
  using elementwise::Operands;
  const Tensor& model = Operands::tensor_of(Operands::number_of(mean) ? std : mean);
  require(model.defined(), "normal: without a shape, mean or std must be a tensor, and neither may be undefined");
  require_floating("normal", array_of("normal", model));
  const Tensor centre = as_tensor("normal", mean, model.dtype()).detach();
  const Tensor spread = as_tensor("normal", std, model.dtype()).detach();
  require_within("normal", "deviations cannot be negative", spread, INFINITY);
  return addcmul(centre, randn(broadcast_shapes("normal", centre.shape(), spread.shape()), {model.dtype()}), spread);
}

Tensor normal(double mean, double std, const Shape& shape, const TensorOptions& options) {
  return normal_(empty(shape, {options.dtype}), mean, std).requires_grad_(options.requires_grad);
}

Tensor multinomial(const Tensor& input, int64_t num_samples, const MultinomialOptions& options) {
  const Array& array = array_of("multinomial", input);
  require_floating("multinomial", array);
  require((array.rank() == 1 || array.rank() == 2) && array.shape.back() > 0,
          "multinomial: the weights must be a vector or a matrix with a column, but have shape {}", array.shape);
  require(num_samples > 0, "multinomial: num_samples must be positive, but is {}", num_samples);
  const Tensor weights = input.detach().to(widened(input.dtype()));
  require_within("multinomial", "the weights must be finite and not negative", weights,
                 std::numeric_limits<double>::max());
  if (!options.replacement && num_samples > 1) {
    require(all(count_nonzero(weights, -1) >= num_samples).item<bool>(),
            "multinomial: without replacement, each row needs at least {} weights above 0", num_samples);
    // Each index has an exponential waiting time with its weight as the rate, and the first to arrive are drawn.
    const Tensor waits = clamp_min(-log1p(-rand_like(weights)), 1e-9);
    return topk(log(weights) - log(waits), num_samples).indices;
  }
  const Tensor bounds = cumsum(weights, -1, {DType::Float64});
  const Tensor totals = bounds.slice(-1, -1);
  require(all((totals > 0) & isfinite(totals)).item<bool>(),
          "multinomial: the sum of each row's weights must be finite and above 0");
  Shape shape = array.shape;
  shape.back() = num_samples;
  // On (0, total], so that a weight of zero is never the first to reach it.
  const Tensor draws =
      clamp_min((1 - rand(shape, {DType::Float64})) * totals, std::numeric_limits<double>::denorm_min());
  return searchsorted(bounds, draws);
}

}  // namespace kiln
