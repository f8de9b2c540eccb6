#include <kiln/ops/arithmetic.h>
#include <kiln/ops/reduction.h>

#include <algorithm>
#include <cmath>

#include "array_math.h"
#include "dispatch.h"
#include "parallel.h"
#include "profile.h"
#include "recorder.h"

namespace kiln {
namespace {

using autograd::Backward;
using autograd::Recorder;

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

void require_floating(const char* op, const Tensor& input) {
  const DType dtype = array_of(op, input).dtype;
  require(is_floating_point(dtype), "{}: the input must be floating-point, but is {}; convert it with to()", op, dtype);
}

/// The sum, divided by `divisor`.
Tensor total(const Plan& plan, const Tensor& input, int64_t divisor) {
  const auto divided = [divisor](Array array) {
    return divisor == 1 ? array : take("sum", div(wrap(std::move(array)), divisor));
  };
  const Array& array = array_of(plan.op, input);
  Array sums = to_dtype(sum_to(array, plan.kept), is_floating_point(array.dtype) ? array.dtype : DType::Int64);
  if (sums.storage == array.storage) sums = clone(sums);
  return Recorder(plan.op, {&input})
      .finish(divided(sums.reshape(plan.after)), [divided, kept = plan.kept, before = plan.before](Backward& pass) {
        pass.set(0, divided(pass.grad().reshape(kept)).expand(before));
      });
}

/// One result from each span of the values that are reduced together.
template <class T, class Function>
Array reduce_rows(const Plan& plan, const Array& array, const Function& function) {
  using Out = std::invoke_result_t<Function, std::span<const T>>;
  const Array rows = to_contiguous(array.permute(plan.order));
  Array result = Array::empty(plan.after, dtype_of<Out>());
  const T* in = rows.read<T>();
  Out* out = result.write<Out>();
  const profile::Span span({plan.op, "forward", "rows"}, array.shape);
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

Tensor extreme_value(const Plan& plan, const Tensor& input, Extreme extreme) {
  require_elements(plan);
  const Array& array = array_of(plan.op, input);
  const Array result = dispatch(array.dtype, [&]<class T> {
    return reduce_rows<T>(plan, array, [&](std::span<const T> row) -> T { return row[find_extreme(row, extreme)]; });
  });
  Recorder record(plan.op, {&input});
  record.save({array, result});
  return record.finish(result, [kept = plan.kept](Backward& pass) {
    const Tensor chosen = wrap(pass.saved(0)) == wrap(pass.saved(1).reshape(kept));
    const Tensor ties = wrap(sum_to(array_of("backward", chosen), kept));
    pass.set(0, take("backward", wrap(pass.grad().reshape(kept)) / ties * chosen));
  });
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

/// The squared deviations from the mean, summed and divided by the degrees of freedom. The result is float64, which
/// holds the square of any float32, and a mean that lies between two of them.
Tensor variance(const char* op, const Tensor& input, const IntOrList& dim, const VarOptions& options) {
  require_floating(op, input);
  const Plan plan(op, input, dim, options.keepdim);
  const auto centred = [&](Tensor values) {
    const Tensor centre = mean(values, dim, {.keepdim = true});
    return std::move(values) - centre;
  };
  Tensor deviations = centred(input.to(DType::Float64));
  // With no wider type, a second round removes the rounding error of the first mean.
  if (input.dtype() == DType::Float64) deviations = centred(std::move(deviations));
  return total(plan, pow(std::move(deviations), 2), 1) /
         std::max(0.0, static_cast<double>(plan.count) - options.correction);
}

}  // namespace

Tensor sum(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return total(Plan("sum", input, dim, options.keepdim), input, 1);
}

Tensor mean(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  require_floating("mean", input);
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
  require_floating("norm", input);
  const Plan plan("norm", input, dim, options.keepdim);
  if (std::isinf(p)) return extreme_value(plan, abs(input), p > 0 ? Extreme::Largest : Extreme::Smallest);
  if (p == 0) return total(plan, (input != 0).to(input.dtype()), 1);
  if (p == 1) return total(plan, abs(input), 1);
  // The powers may leave float32's range where the norm does not.
  const Tensor powers = p == 2 ? pow(input.to(DType::Float64), 2) : flat_at_zero_pow(abs(input.to(DType::Float64)), p);
  return flat_at_zero_pow(total(plan, powers, 1), 1 / p).to(input.dtype());
}

Tensor any(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return holds(Plan("any", input, dim, options.keepdim), input, true);
}

Tensor all(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return logical_not(holds(Plan("all", input, dim, options.keepdim), input, false));
}

}  // namespace kiln
