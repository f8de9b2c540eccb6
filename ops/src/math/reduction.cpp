#include <kiln/ops/arithmetic.h>
#include <kiln/ops/reduction.h>

#include <algorithm>
#include <cmath>

#include "array_math.h"
#include "dispatch.h"
#include "elementwise/program.h"
#include "kernels/arguments.h"
#include "math/vector_math.h"
#include "operator.h"
#include "parallel.h"

namespace kiln {
namespace {

using namespace autograd;
using elementwise::X;

/// The checked dimensions of one reduction.
struct Plan {
  const char* op;
  Shape before;
  Shape kept;   ///< With 1 for each reduced axis.
  Shape after;  ///< Without those, unless keepdim.
  Shape order;  ///< The axes that stay, then the reduced ones.
  int64_t count = 1;

  Plan(const char* name, const Tensor& input, const Shape& dims, bool keepdim)
      : op(name), before(array_of(name, input).shape), kept(before) {
    std::array<bool, Shape::kMaxRank> is_reduced{};
    is_reduced.fill(dims.empty());
    for (const int64_t dim : dims) {
      const bool again = std::exchange(is_reduced[wrap_axis(op, dim, before.size())], true);
      require(!again, "{}: {} names a dimension twice", op, dims);
    }
    Shape reduced;
    for (int64_t axis = 0; axis < before.size(); ++axis) {
      (is_reduced[axis] ? reduced : order).push_back(axis);
      if (is_reduced[axis]) count *= std::exchange(kept[axis], 1);
      if (keepdim || !is_reduced[axis]) after.push_back(kept[axis]);
    }
    order = join(order, reduced);
  }
};

/// The sum, divided by `divisor`.
struct Total final : Operator {
  Total(const Plan& its_plan, int64_t its_divisor) : Operator(its_plan.op), plan(its_plan), divisor(its_divisor) {}

  Array forward(Forward& call) override {
    const Array& x = call.input(0);
    Array sums = to_dtype(sum_to(x, plan.kept), is_floating_point(x.dtype) ? x.dtype : DType::Int64);
    if (sums.storage == x.storage) sums = clone(sums);
    if (divisor != 1) elementwise::compiled([](X a, X b) { return a / b; }).run(sums, {sums, Scalar(divisor)});
    return sums.reshape(plan.after);
  }

  void vjp(Backward& pass) const override {
    const Tensor dy = pass.tracked_grad().reshape(plan.kept);
    pass.set(0, (divisor == 1 ? dy : dy / divisor).expand(plan.before));
  }

  Plan plan;
  int64_t divisor;
};

Tensor total(const Plan& plan, const Tensor& input, int64_t divisor) { return call(Total(plan, divisor), input); }

/// One result from each span of the values that are reduced together.
template <class T, class Function>
Array reduce_rows(const Plan& plan, const Array& array, const Function& function) {
  using Out = std::invoke_result_t<Function, std::span<const T>>;
  const Array rows = to_contiguous(array.permute(plan.order));
  Array result = Array::empty(plan.after, dtype_of<Out>());
  const T* in = rows.read<T>();
  Out* out = result.write<Out>();
  parallel_for(result.numel(), kGrain / std::max<int64_t>(plan.count, 1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      out[row] = function(std::span(in + (row * plan.count), static_cast<size_t>(plan.count)));
    }
  });
  return result;
}

enum class Extreme : uint8_t { Largest, Smallest };

template <class T>
int64_t find_extreme(std::span<const T> row, Extreme extreme) {
  int64_t best = 0;
  for (int64_t i = 0; i < std::ssize(row); ++i) {
    if (std::isnan(row[i])) return i;
    if (extreme == Extreme::Largest ? row[i] > row[best] : row[i] < row[best]) best = i;
  }
  return best;
}

void require_elements(const Plan& plan) {
  require(plan.count > 0, "{}: there are no elements to choose from in the reduced dimensions of shape {}", plan.op,
          plan.before);
}

struct ExtremeValue final : Operator {
  ExtremeValue(const Plan& its_plan, Extreme which) : Operator(its_plan.op), plan(its_plan), extreme(which) {}

  Array forward(Forward& call) override {
    Array y = dispatch(call.input(0).dtype, [&]<class T> {
      return reduce_rows<T>(plan, call.input(0),
                            [&](std::span<const T> row) -> T { return row[find_extreme(row, extreme)]; });
    });
    call.save_input(0, call.input(0));
    call.save_result(0, y);
    return y;
  }

  void vjp(Backward& pass) const override {
    const Tensor chosen = wrap(pass.input(0)) == wrap(pass.result().reshape(plan.kept));
    const Tensor ties = wrap(sum_to(array_of(name, chosen), plan.kept));
    pass.set(0, pass.tracked_grad().reshape(plan.kept) / ties * chosen);
  }

  Plan plan;
  Extreme extreme;
};

Tensor extreme_value(const Plan& plan, const Tensor& input, Extreme extreme) {
  require_elements(plan);
  return call(ExtremeValue(plan, extreme), input);
}

Tensor extreme_index(const char* op, const Tensor& input, std::optional<int64_t> dim, bool keepdim, Extreme extreme) {
  const Plan plan(op, input, dim ? Shape{*dim} : Shape(), keepdim);
  require_elements(plan);
  const Array& array = array_of(op, input);
  return wrap(dispatch(array.dtype, [&]<class T> {
    return reduce_rows<T>(plan, array, [&](std::span<const T> row) { return find_extreme(row, extreme); });
  }));
}

/// Whether any of the values, read as a bool, is `wanted`.
Tensor holds(const Plan& plan, const Tensor& input, bool wanted) {
  return wrap(reduce_rows<bool>(plan, to_dtype(array_of(plan.op, input), DType::Bool), [&](std::span<const bool> row) {
    return std::ranges::find(row, wanted) != row.end();
  }));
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
    return reduce_rows<float>(plan, call.input(0), [&](std::span<const float> row) {
      const double centre = centre_of(row);
      double total = 0;
      const float* values = row.data();
      const int64_t count = std::ssize(row);
#pragma omp simd reduction(+ : total)
      for (int64_t i = 0; i < count; ++i) total += (values[i] - centre) * (values[i] - centre);
      return total;
    });
  }

  Tensor composite(const Tensors& x) const override {
    Plan keeping = plan;
    keeping.after = plan.kept;
    Tensor deviations = x[0].to(DType::Float64);
    // A second round removes the rounding error of the first mean.
    for (int round = 0; round < 2 && is_centred; ++round)
      deviations = deviations - total(keeping, deviations, plan.count);
    return total(plan, pow(std::move(deviations), 2), 1);
  }

  void backward(Backward& pass) const override {
    const Array& x = pass.input(0);
    const Array centres = reduce_rows<float>(plan, x, [&](auto row) { return centre_of(row); }).reshape(plan.kept);
    const Array dy = pass.grad().reshape(plan.kept);
    const Array dx = Array::like(x);
    const std::array<elementwise::Argument, 3> inputs{x, centres, dy};
    elementwise::compiled([](X value, X centre, X g) {
      return 2 * (value - centre) * g;
    }).run(DType::Float64, dx, inputs);
    pass.set(0, dx);
  }

  void vjp(Backward& pass) const override { pass.differentiate(*this); }

  double centre_of(std::span<const float> row) const {
    return is_centred && !row.empty() ? vector_moments(row.data(), std::ssize(row)).mean : 0;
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
  return total(Plan("sum", input, dim, options.keepdim), input, 1);
}

Tensor mean(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  require_floating("mean", array_of("mean", input));
  const Plan plan("mean", input, dim, options.keepdim);
  return total(plan, input, plan.count);
}

Tensor amax(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return extreme_value(Plan("amax", input, dim, options.keepdim), input, Extreme::Largest);
}

Tensor amin(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return extreme_value(Plan("amin", input, dim, options.keepdim), input, Extreme::Smallest);
}

Tensor argmax(const Tensor& input, std::optional<int64_t> dim, const ReduceOptions& options) {
  return extreme_index("argmax", input, dim, options.keepdim, Extreme::Largest);
}

Tensor argmin(const Tensor& input, std::optional<int64_t> dim, const ReduceOptions& options) {
  return extreme_index("argmin", input, dim, options.keepdim, Extreme::Smallest);
}

Tensor var(const Tensor& input, const IntOrList& dim, const VarOptions& options) {
  return variance("var", input, dim, options).to(input.dtype());
}

Tensor std(const Tensor& input, const IntOrList& dim, const VarOptions& options) {
  return flat_at_zero_pow(variance("std", input, dim, options), 0.5).to(input.dtype());
}

Tensor norm(const Tensor& input, double p, const IntOrList& dim, const ReduceOptions& options) {
  require_floating("norm", array_of("norm", input));
  const Plan plan("norm", input, dim, options.keepdim);
  if (std::isinf(p)) return extreme_value(plan, abs(input), p > 0 ? Extreme::Largest : Extreme::Smallest);
  if (p == 0) return total(plan, (input != 0).to(input.dtype()), 1);
  if (p == 1) return total(plan, abs(input), 1);
  // The powers may leave float32's range where the norm does not.
  const Tensor sums =
      p == 2 ? call(Squares(plan, false), input) : total(plan, flat_at_zero_pow(abs(input.to(DType::Float64)), p), 1);
  return flat_at_zero_pow(sums, 1 / p).to(input.dtype());
}

Tensor any(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return holds(Plan("any", input, dim, options.keepdim), input, true);
}

Tensor all(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return logical_not(holds(Plan("all", input, dim, options.keepdim), input, false));
}

}  // namespace kiln
