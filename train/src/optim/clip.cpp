#include <kiln/optim/clip.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "array_math.h"
#include "dispatch.h"
#include "packed.h"
#include "parallel.h"
#include "require.h"
#include "tensor_arrays.h"

namespace kiln::nn::utils {
namespace {

/// A parameter that is listed twice counts once.
std::vector<Array> gradients_of(std::string_view op, const std::vector<Tensor>& parameters) {
  std::vector<Array> gradients;
  std::unordered_set<const void*> seen;
  for (const Tensor& parameter : parameters) {
    if (!seen.insert(identity_of(op, parameter)).second) continue;
    if (const Tensor grad = parameter.grad(); grad.defined()) gradients.push_back(array_of(op, grad));
  }
  return gradients;
}

// The order of the elements matters to neither of these two, so a gradient stays in its kernel's layout.

template <class Function>
double read_values(const Array& gradient, const Function& function) {
  if (is_real(gradient.dtype)) return function(PackedInput(widened(gradient), packed_layout(gradient)).data());
  return function(to_contiguous(gradient).read<double>());
}

template <class Function>
void change_values(const Array& gradient, const Function& function) {
  const auto change = [&](auto* values) {
    parallel_for(gradient.numel(), kGrain, [&](int64_t begin, int64_t end) {
      std::transform(values + begin, values + end, values + begin, function);
    });
  };
  if (gradient.dtype == DType::Float32) {
    const PackedOutput output(gradient, packed_layout(gradient), PackedOutput::Mode::Update);
    change(output.data());
    output.finish();
  } else {
    const Array contiguous = to_contiguous(widened(gradient));
    dispatch_float(contiguous.dtype, [&]<class T> { change(contiguous.write<T>()); });
    if (contiguous.storage != gradient.storage) copy(gradient, contiguous);
  }
}

/// Joins two sums of powers, or two maxima for an infinite `p`. Either way it keeps NaN.
double join(double p, double a, double b) { return !std::isinf(p) || std::isnan(b) ? a + b : std::max(a, b); }

template <class T>
double sum_of_powers(const T* values, int64_t count, double p) {
  double total = 0;
  if (p == 2) {
#pragma omp simd reduction(+ : total) simdlen(16)
    for (int64_t i = 0; i < count; ++i) total += static_cast<double>(values[i]) * values[i];
    return total;
  }
  for (int64_t i = 0; i < count; ++i) {
    const double size = std::abs(values[i]);
    total = join(p, total, p == 1 || std::isinf(p) ? size : std::pow(size, p));
  }
  return total;
}

double total_norm(const std::vector<Array>& gradients, double p) {
  double total = 0;
  for (const Array& gradient : gradients) {
    total = read_values(gradient, [&](const auto* values) {
      const Partition partition(gradient.numel(), kGrain);
      std::vector<double> parts(static_cast<size_t>(partition.parts()));
      partition.run([&](int64_t part, int64_t begin, int64_t end) {
        parts[static_cast<size_t>(part)] = sum_of_powers(values + begin, end - begin, p);
      });
      return std::accumulate(parts.begin(), parts.end(), total, [p](double a, double b) { return join(p, a, b); });
    });
  }
  return std::isinf(p) ? total : std::pow(total, 1 / p);
}

}  // namespace

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm, const ClipGradNormOptions& options) {
  require(max_norm >= 0, "clip_grad_norm_: max_norm must be at least 0, but is {}", max_norm);
  require(options.norm_type > 0, "clip_grad_norm_: norm_type must be positive, but is {}", options.norm_type);
  const std::vector<Array> gradients = gradients_of("clip_grad_norm_", parameters);
  const double norm = total_norm(gradients, options.norm_type);
  require(!options.error_if_nonfinite || std::isfinite(norm), "clip_grad_norm_: the norm of the gradients is {}", norm);
  const double scale = max_norm / (norm + 1e-6);
  DType dtype = DType::Float32;
  for (const Array& gradient : gradients) {
    if (gradient.dtype == DType::Float64) dtype = DType::Float64;
    if (!(scale >= 1)) change_values(gradient, [scale]<class T>(T value) { return value * static_cast<T>(scale); });
  }
  return wrap(filled({}, norm, dtype));
}

void clip_grad_value_(const std::vector<Tensor>& parameters, double clip_value) {
  require(clip_value >= 0, "clip_grad_value_: clip_value must be at least 0, but is {}", clip_value);
  for (const Array& gradient : gradients_of("clip_grad_value_", parameters)) {
    change_values(gradient, [clip_value]<class T>(T value) {
      return std::clamp(value, static_cast<T>(-clip_value), static_cast<T>(clip_value));
    });
  }
}

}  // namespace kiln::nn::utils
