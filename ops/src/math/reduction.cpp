#include <kiln/ops/creation.h>
#include <kiln/ops/join.h>
#include <kiln/ops/math.h>
#include <kiln/ops/reduction.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "array_math.h"
#include "elementwise/reduce.h"
#include "functions/sum_of.h"
#include "kernels/arguments.h"
#include "math/plan.h"
#include "math/promotion.h"
#include "math/vector_math.h"
#include "operator.h"
#include "parallel.h"

namespace kiln {
namespace {

using namespace autograd;
using elementwise::compiled;
using elementwise::Op;
using elementwise::reduce;
using elementwise::X;

/// The sum or the mean, in `dtype`.
struct Total final : TypedOperator {
  Total(const Plan& its_plan, DType type, bool averages)
      : TypedOperator(its_plan.op), plan(its_plan), dtype(type), is_mean(averages) {}

  Array forward(Forward& call) override {
    const Array& x = call.input(0);
    const bool converts = x.dtype != widened(dtype) || !is_floating_point(dtype);
    Array sums = to_dtype(
        converts ? reduce(Op::Add, elementwise::sum_dtype(dtype), plan.kept, x) : sum_to(x, plan.kept), widened(dtype));
    if (sums.storage == x.storage) sums = clone(sums);
    if (divides()) compiled([](X a, X b) { return a / b; }).run(sums, {sums, Scalar(plan.count)});
    return to_dtype(sums, dtype).reshape(plan.after);
  }

  void vjp(Backward& pass) const override {
    const Tensor dy = pass.tracked_grad().reshape(plan.kept);
    pass.set(0, (divides() ? dy / plan.count : dy).expand(plan.before));
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    if (is_mean && plan.count == 0) return c.filled(plan.after, NAN, dtype);  // ONNX leaves this undefined.
    return plan.to_onnx(c, is_mean ? "ReduceMean" : "ReduceSum", c.cast(c.input(0), dtype));
  }

  bool divides() const { return is_mean && plan.count != 1; }

  Plan plan;
  DType dtype;
  bool is_mean;
};

constexpr bool kSum = false;
constexpr bool kMean = true;

Tensor total(const Plan& plan, const Tensor& input, bool is_mean, std::optional<DType> dtype = {}) {
  if (dtype == DType::Bool) return total(plan, input != 0, is_mean) != 0;
  return call(Total(plan, total_dtype(input.dtype(), dtype), is_mean), input);
}

struct Product final : TypedOperator {
  Product(const Plan& its_plan, DType type) : TypedOperator(its_plan.op), plan(its_plan), dtype(type) {}

  Array forward(Forward& call) override {
    Array y = reduce(Op::Mul, dtype, plan.kept, call.input(0)).reshape(plan.after);
    call.save_input(0, call.input(0));
    call.save_result(0, y);
    return y;
  }

  void vjp(Backward& pass) const override {
    const Tensor x = pass.tracked_input(0).to(dtype);
    const Tensor dy = pass.tracked_grad().reshape(plan.kept);
    if (plan.count == 1) return pass.set(0, dy);
    if (all(x).item<bool>()) return pass.set(0, dy * pass.tracked_result().reshape(plan.kept) / x);
    // With a zero there is no dividing. The other factors are those before each one and those after it.
    const Tensor ordered = x.permute(plan.order);
    const Tensor rows = ordered.reshape({plan.kept.numel(), plan.count});
    const auto before = [](const Tensor& values) {
      return cumprod(cat({ones_like(values.slice(1, 0, 1)), values.slice(1, 0, -1)}, 1), 1);
    };
    Shape back = plan.order;
    for (int64_t i = 0; i < back.size(); ++i) back[plan.order[i]] = i;
    pass.set(0, dy * (before(rows) * flip(before(flip(rows, 1)), 1)).reshape(ordered.shape()).permute(back));
  }

  onnx::Value to_onnx(onnx::Call& c) const override { return plan.to_onnx(c, "ReduceProd", c.cast(c.input(0), dtype)); }

  Plan plan;
  DType dtype;
};

constinit const elementwise::Function kShiftedExp{{[](X x, X shift) { return exp(x - shift); }}};
constinit const elementwise::Function kNonzero{{[](X x) { return where(x == 0, 0, 1); }}};
constinit const elementwise::Function kMagnitude{{[](X x) { return abs(x); }}};
// With the gradient 0 at 0, where it may be infinite.
constinit const elementwise::Function kPowerOfMagnitude{
    {[](X x, X p) { return where(x == 0, pow(0, p), pow(abs(x), p)); }}};

/// Combines the truth of the values: with Max whether any holds, with Min whether all do, and with Add how many.
Tensor truths(const Plan& plan, const Tensor& input, Op op) {
  const Array& x = array_of(plan.op, input);
  const DType dtype = op == Op::Add ? DType::Int64 : DType::Bool;
  const std::array<elementwise::Argument, 1> values{x};
  const Array result =
      plan.count == 0 ? filled(plan.after, op == Op::Min ? 1 : 0, dtype)
                      : reduce({op, DType::Bool, dtype, x.shape}, plan.kept, compiled([](X a) { return a; }), values)
                            .reshape(plan.after);
  return onnx::noted(plan.op, {&input}, wrap(result), [&](onnx::Call& c) {
    return c.value_of(op == Op::Min ? total(plan, input == 0, kSum) == 0 : total(plan, input != 0, kSum));
  });
}

/// A power of values that are not negative, with the gradient 0 at 0, where it would be infinite.
Tensor flat_at_zero_pow(const Tensor& values, double exponent) {
  if (!values.requires_grad()) return pow(values, exponent);
  const Tensor is_zero = values == 0;
  return where(is_zero, std::pow(0.0, exponent), pow(where(is_zero, 1, values), exponent));
}

/// The sum of the squared deviations from the mean, or from 0. The result is float64, which holds the square of any
/// float32, and a mean that lies between two of them.
struct Squares final : Operator {
  Squares(const Plan& its_plan, bool centres) : Operator(its_plan.op), plan(its_plan), is_centred(centres) {}

  Array forward(Forward& call) override {
    if (call.input(0).dtype != DType::Float32) return {};
    call.save_input(0, call.input(0));
    const Array& x = call.input(0);
    const bool has_rows = x.permute(plan.order).is_contiguous() && (plan.count < x.numel() || plan.count <= kGrain);
    return has_rows ? of_rows(x) : of_any_layout(x);
  }

  Array of_rows(const Array& x) const {
    Array result = Array::empty(plan.after, DType::Float64);
    const auto* in = x.read<float>();
    auto* out = result.write<double>();
    const int64_t count = plan.count;
    parallel_for(result.numel(), kGrain / std::max<int64_t>(count, 1), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float* values = in + (row * count);
        const auto [mean, variance] = count > 0 ? vector_moments(values, count) : MeanAndVariance();
        out[row] = (variance + (is_centred ? 0 : mean * mean)) * static_cast<double>(count);
        // An infinity has made the moments NaN, where the plain sum of squares is infinite.
        if (std::isnan(out[row]) && !is_centred) out[row] = std::inner_product(values, values + count, values, 0.0);
      }
    });
    return result;
  }

  Array of_any_layout(const Array& x) const {
    const Array centres = centres_of(x);
    const std::array<elementwise::Argument, 2> inputs{x, centres};
    const auto& square = compiled([](X value, X centre) { return (value - centre) * (value - centre); });
    return reduce({Op::Add, DType::Float64, DType::Float64, x.shape}, plan.kept, square, inputs).reshape(plan.after);
  }

  Tensor composite(const Tensors& x) const override {
    Plan keeping = plan;
    keeping.after = plan.kept;
    Tensor deviations = x[0].to(DType::Float64);
    // A second round removes the rounding error of the first mean.
    for (int round = 0; round < 2 && is_centred; ++round) deviations = deviations - total(keeping, deviations, kMean);
    return total(plan, pow(std::move(deviations), 2), kSum);
  }

  void backward(Backward& pass) const override {
    const Array& x = pass.input(0);
    const Array centres = centres_of(x);
    const Array dy = pass.grad().reshape(plan.kept);
    const Array dx = Array::like(x);
    const std::array<elementwise::Argument, 3> inputs{x, centres, dy};
    compiled([](X value, X centre, X g) { return 2 * (value - centre) * g; }).run(DType::Float64, dx, inputs);
    pass.set(0, dx);
  }

  void vjp(Backward& pass) const override { pass.differentiate(*this); }
  onnx::Value to_onnx(onnx::Call& c) const override { return c.value_of(composite(c.tensors())); }

  Array centres_of(const Array& x) const {
    if (!is_centred) return filled({}, 0, DType::Float64);
    Array sums = reduce(Op::Add, DType::Float64, plan.kept, x);
    compiled([](X a, X b) { return a / b; }).run(sums, {sums, Scalar(plan.count)});
    return sums;
  }

  Plan plan;
  bool is_centred;
};

Tensor variance(const char* op, const Tensor& input, const IntOrList& dim, const VarOptions& options) {
  require_floating(op, array_of(op, input));
  const Plan plan(op, input, dim, options.keepdim);
  return call(Squares(plan, true), input) / std::max(0.0, static_cast<double>(plan.count) - options.correction);
}

}  // namespace

Tensor sum(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return total(Plan("sum", input, dim, options.keepdim), input, kSum, options.dtype);
}

Tensor mean(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  const Plan plan("mean", input, dim, options.keepdim);
  require_floating("mean", {.dtype = options.dtype.value_or(input.dtype())});
  return total(plan, input, kMean, options.dtype);
}

Tensor prod(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  const Plan plan("prod", input, dim, options.keepdim);
  return call(Product(plan, total_dtype(input.dtype(), options.dtype)), input);
}

Tensor logsumexp(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  const Plan plan("logsumexp", input, dim, options);
  const DType dtype = widened(floating(input.dtype()));
  const Tensor largest =
      onnx::noted(plan.op, {&input}, wrap(reduce(Op::Max, dtype, plan.kept, array_of(plan.op, input))),
                  [&](onnx::Call& c) { return c.reduce("ReduceMax", c.input(0), plan.reduced, true); });
  const Tensor shift = where(isfinite(largest), largest, 0);
  return (log(sum_of(plan.op, kShiftedExp, dtype, {input, shift}, plan.reduced)) + shift)
      .reshape(plan.after)
      .to(floating(input.dtype()));
}

Tensor count_nonzero(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return truths(Plan("count_nonzero", input, dim, options), input, Op::Add);
}

Tensor any(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return truths(Plan("any", input, dim, options), input, Op::Max);
}

Tensor all(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return truths(Plan("all", input, dim, options), input, Op::Min);
}

Tensor var(const Tensor& input, const IntOrList& dim, const VarOptions& options) {
  return variance("var", input, dim, options).to(input.dtype());
}

Tensor std(const Tensor& input, const IntOrList& dim, const VarOptions& options) {
  return flat_at_zero_pow(variance("std", input, dim, options), 0.5).to(input.dtype());
}

VarAndMean var_mean(const Tensor& input, const IntOrList& dim, const VarOptions& options) {
  return {var(input, dim, options), mean(input, dim, {options.keepdim})};
}

StdAndMean std_mean(const Tensor& input, const IntOrList& dim, const VarOptions& options) {
  return {kiln::std(input, dim, options), mean(input, dim, {options.keepdim})};
}

Tensor norm(const Tensor& input, double p, const IntOrList& dim, const ReduceOptions& options) {
  require_floating("norm", array_of("norm", input));
  const Plan plan("norm", input, dim, options.keepdim);
  const DType dtype = total_dtype(input.dtype(), options.dtype);
  require_floating("norm", {.dtype = dtype});
  if (std::isinf(p)) {
    require(plan.count > 0, "norm: there are no elements to choose from in the reduced dimensions of shape {}",
            plan.before);
    return (p > 0 ? amax : amin)(abs(input), dim, {options.keepdim}).to(dtype);
  }
  if (p == 0) return sum_of(plan.op, kNonzero, DType::Float64, {input}, plan.reduced).reshape(plan.after).to(dtype);
  if (p == 1) return sum_of(plan.op, kMagnitude, dtype, {input}, plan.reduced).reshape(plan.after);
  // The powers may leave float32's range where the norm does not.
  const Tensor sums =
      p == 2 ? call(Squares(plan, false), input)
             : sum_of(plan.op, kPowerOfMagnitude, DType::Float64, {input, full({}, p, {DType::Float64})}, plan.reduced)
                   .reshape(plan.after);
  return flat_at_zero_pow(sums, 1 / p).to(dtype);
}

}  // namespace kiln
