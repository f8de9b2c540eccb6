// Running sums and products.

#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/join.h>
#include <kiln/ops/reduction.h>

#include <algorithm>

#include "array_math.h"
#include "dispatch.h"
#include "kernels/arguments.h"
#include "math/plan.h"
#include "math/vector_math.h"
#include "operator.h"
#include "parallel.h"
#include "runs.h"

namespace kiln {
namespace {

/// y[i] = next(y[i - 1], a[i], b[i]) along `axis`, where y[-1] is `start`. All three have the same strides.
template <class T, class Next>
void scan_lines(const Array& y, const Array& a, const Array& b, int64_t axis, bool backwards, int start, Next next) {
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  constexpr int64_t kStrip = 256;
  const int64_t count = y.shape[axis];
  const int64_t stride = backwards ? -y.strides[axis] : y.strides[axis];
  const T* factors = a.read<T>();
  const T* terms = b.read<T>();
  T* out = y.write<T>();
  const auto step = [=](Total& total, int64_t at) {
    total = next(total, static_cast<Total>(factors[at]), static_cast<Total>(terms[at]));
    out[at] = static_cast<T>(total);
  };
  const auto scan_run = [&](const Run& run) {
    const int64_t first = run.start[0] - (backwards ? (count - 1) * stride : 0);
    const bool is_across = run.step[0] == 1;
    for (int64_t j = 0; j < run.length && !is_across; ++j) {
      Total total = start;
      for (int64_t i = 0; i < count; ++i) step(total, first + (j * run.step[0]) + (i * stride));
    }
    for (int64_t done = 0; done < run.length && is_across; done += kStrip) {
      const int64_t width = std::min(kStrip, run.length - done);
      std::array<Total, kStrip> totals;
      std::fill_n(totals.begin(), width, start);
      for (int64_t i = 0; i < count; ++i) {
#pragma omp simd
        for (int64_t j = 0; j < width; ++j) step(totals[j], first + done + j + (i * stride));
      }
    }
  };
  const Array fronts = y.slice(axis, 0, 1);
  for_each_run(std::array{&fronts}, scan_run, count);
}

/// For lines that are contiguous.
void sum_lines(const Array& y, const Array& x, int64_t axis) {
  const int64_t count = y.shape[axis];
  const auto* in = x.read<float>();
  auto* out = y.write<float>();
  parallel_for(y.numel() / count, kGrain / count, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin * count; at < end * count; at += count) vector_running_sum(out + at, in + at, count);
  });
}

/// y[i] = a[i] * y[i - 1] + b[i]. Without `a` it is a running sum, and without `b` a running product. Its derivative
/// is the same recurrence the other way, so it needs no division and is exact where there are zeros.
struct Scan final : autograd::Operator {
  Scan(const char* op, int64_t its_axis, bool reversed) : Operator(op), axis(its_axis), backwards(reversed) {}

  Array forward(autograd::Forward& call) override {
    const bool has_factors = call.input(0).defined();
    has_terms = call.input(1).defined();
    const Array& model = call.input(has_terms ? 1 : 0);
    Array y = Array::like(model);
    const Array a = to_strides(call.input(has_factors ? 0 : 1), y.strides);
    const Array b = has_factors && has_terms ? to_strides(model, y.strides) : a;
    const auto run = [&]<class T> {
      const auto with = [&](int start, auto next) { scan_lines<T>(y, a, b, axis, backwards, start, next); };
      if (!has_factors && !backwards && y.strides[axis] == 1 && is_accelerated(y)) return sum_lines(y, a, axis);
      if (!has_factors) return with(0, [](auto total, auto, auto term) { return total + term; });
      if (!has_terms) return with(1, [](auto total, auto factor, auto) { return total * factor; });
      with(0, [](auto total, auto factor, auto term) { return (total * factor) + term; });
    };
    if (y.numel() > 0) is_floating_point(y.dtype) ? dispatch_float(y.dtype, run) : run.template operator()<int64_t>();
    call.save_input(0, call.input(0));
    if (call.needs(0)) call.save_result(0, y);
    return y;
  }

  void vjp(autograd::Backward& pass) const override {
    const Tensor a = pass.tracked_input(0);
    const Tensor of_terms =
        call(Scan(name, axis, !backwards), a.defined() ? delayed(a, !backwards, 0) : a, pass.tracked_grad());
    if (pass.needs(0)) pass.set(0, of_terms * delayed(pass.tracked_result(), backwards, has_terms ? 0 : 1));
    pass.set(1, of_terms);
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    return c.input(0).defined() ? onnx::Value()
                                : c.node("CumSum", {c.input(1), c.number(axis)}, {{"reverse", backwards}});
  }

  /// In each place, the value that a scan in this direction meets just before it.
  Tensor delayed(const Tensor& x, bool reversed, int start) const {
    const Tensor first = full_like(x.slice(axis, 0, 1), start);
    return reversed ? cat({x.slice(axis, 1), first}, axis) : cat({first, x.slice(axis, 0, -1)}, axis);
  }

  int64_t axis;
  bool backwards;
  bool has_terms = false;
};

Tensor scan(const char* op, const Tensor& input, int64_t dim, const ScanOptions& options, bool multiplies) {
  const Array& array = array_of(op, input);
  const Scan recurrence(op, wrap_axis(op, dim, array.rank()), false);
  const DType dtype = total_dtype(array.dtype, options.dtype);
  const Tensor x = (array.rank() == 0 ? input.unsqueeze(0) : input).to(dtype).to(total_dtype(dtype, {}));
  const Tensor y = (multiplies ? call(recurrence, x, Tensor()) : call(recurrence, Tensor(), x)).to(dtype);
  return array.rank() == 0 ? y.squeeze() : y;
}

}  // namespace

Tensor cumsum(const Tensor& input, int64_t dim, const ScanOptions& options) {
  return scan("cumsum", input, dim, options, false);
}
Tensor cumprod(const Tensor& input, int64_t dim, const ScanOptions& options) {
  return scan("cumprod", input, dim, options, true);
}

Tensor diff(const Tensor& input, const DiffOptions& options) {
  const Shape shape = array_of("diff", input).shape;
  require(!shape.empty() && options.n >= 0,
          "diff: the input must have a dimension and n cannot be negative, but the shape is {} and n is {}", shape,
          options.n);
  const int64_t axis = wrap_axis("diff", options.dim, shape.size());
  if (options.n == 0) return input.clone();
  std::vector<Tensor> parts{options.prepend, input, options.append};
  std::erase_if(parts, [](const Tensor& part) { return !part.defined(); });
  Tensor x = parts.size() > 1 ? cat(parts, axis) : input;
  for (int64_t left = std::min(options.n, x.size(axis)); left > 0; --left) {
    x = x.dtype() == DType::Bool ? x.slice(axis, 1) ^ x.slice(axis, 0, -1) : x.slice(axis, 1) - x.slice(axis, 0, -1);
  }
  return x;
}

}  // namespace kiln
