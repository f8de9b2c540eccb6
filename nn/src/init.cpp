#include <kiln/nn/init.h>

#include <kiln/autograd.h>
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "array_math.h"
#include "numbers.h"
#include "parallel.h"
#include "random_bits.h"
#include "tensor_arrays.h"

namespace kiln::nn::init {
namespace {

const Array& target(std::string_view op, const Tensor& tensor) {
  const NoGradGuard no_grad;
  const Array& array = writable(op, tensor);
  require(is_floating_point(array.dtype), "{}: the tensor must be floating-point, but is {}", op, array.dtype);
  return array;
}

struct Fans {
  double in;
  double out;
};

// At least 1, so that an empty tensor gets a finite scale.
Fans fans_of(std::string_view op, const Tensor& tensor) {
  const Shape& shape = target(op, tensor).shape;
  require(shape.size() >= 2, "{}: the tensor must have at least 2 dimensions, but has shape {}", op, shape);
  const auto field = static_cast<double>(shape.slice(2, shape.size()).numel());
  return {std::max(static_cast<double>(shape[1]) * field, 1.0), std::max(static_cast<double>(shape[0]) * field, 1.0)};
}

double xavier_deviation(std::string_view op, const Tensor& tensor, double gain) {
  const Fans fans = fans_of(op, tensor);
  return gain * std::sqrt(2 / (fans.in + fans.out));
}

double kaiming_deviation(std::string_view op, const Tensor& tensor, const KaimingOptions& options) {
  require(options.mode == "fan_in" || options.mode == "fan_out",
          R"({}: mode must be "fan_in" or "fan_out", but is "{}")", op, options.mode);
  const Fans fans = fans_of(op, tensor);
  return calculate_gain(options.nonlinearity, options.a) / std::sqrt(options.mode == "fan_in" ? fans.in : fans.out);
}

Tensor uniform_with_deviation(const Tensor& tensor, double deviation) {
  return uniform_(tensor, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
}

double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

double normal_quantile(double probability) {
  const double log_tail = std::log(std::max(std::min(probability, 1 - probability), 1e-300));
  // The logarithm of the distribution function is concave, so Newton's method climbs steadily from below.
  double x = -std::sqrt(-2 * log_tail);
  for (int round = 0; round < 5; ++round) {
    const double below = normal_cdf(x);
    const double density = std::exp(-x * x / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    x -= (std::log(below) - log_tail) * below / density;
  }
  return probability < 0.5 ? x : -x;
}

// Gram and Schmidt's process. The second round removes what rounding left after the first.
void orthonormalize(double* rows, int64_t count, int64_t length, double norm) {
  for (int64_t i = 0; i < count; ++i) {
    double* row = rows + (i * length);
    for (int round = 0; round < 2; ++round) {
      for (const double* earlier = rows; earlier != row; earlier += length) {
        const double overlap = std::transform_reduce(row, row + length, earlier, 0.0);
        for (int64_t k = 0; k < length; ++k) row[k] -= overlap * earlier[k];
      }
    }
    const double size = std::sqrt(std::transform_reduce(row, row + length, row, 0.0));
    for (int64_t k = 0; k < length; ++k) row[k] /= size;
  }
  for (int64_t k = 0; k < count * length; ++k) rows[k] *= norm;
}

}  // namespace

double calculate_gain(const std::string& nonlinearity, std::optional<double> param) {
  if (nonlinearity == "tanh") return 5.0 / 3;
  if (nonlinearity == "relu") return std::numbers::sqrt2;
  if (nonlinearity == "leaky_relu") return std::sqrt(2 / (1 + std::pow(param.value_or(0.01), 2)));
  if (nonlinearity == "selu") return 0.75;
  for (const char* name : {"linear", "sigmoid", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
                           "conv_transpose3d"}) {
    if (nonlinearity == name) return 1;
  }
  fail(
      "calculate_gain: the nonlinearity must be linear, a convolution, sigmoid, tanh, relu, leaky_relu or selu, "
      "but is \"{}\"",
      nonlinearity);
}

Tensor constant_(const Tensor& tensor, Scalar value) {
  const NoGradGuard no_grad;
  return tensor.fill_(value);
}

Tensor zeros_(const Tensor& tensor) { return constant_(tensor, 0); }
Tensor ones_(const Tensor& tensor) { return constant_(tensor, 1); }

Tensor eye_(const Tensor& tensor) {
  const Array& array = target("eye_", tensor);
  require(array.rank() == 2, "eye_: the tensor must have 2 dimensions, but has shape {}", array.shape);
  fill(array, 0);
  fill(array.as_strided({std::ranges::min(array.shape)}, {array.strides[0] + array.strides[1]}, array.offset), 1);
  return tensor;
}

Tensor uniform_(const Tensor& tensor, double a, double b) {
  require(a <= b && std::isfinite(b - a), "uniform_: the bounds must be finite and in order, but are {} and {}", a, b);
  const Array& array = target("uniform_", tensor);
  for (const double bound : {a, b}) require_fits("uniform_", bound, array.dtype);
  fill_uniform(array, a, b);
  return tensor;
}

Tensor normal_(const Tensor& tensor, double mean, double std) {
  require(std >= 0, "normal_: std must not be negative, but is {}", std);
  fill_normal(target("normal_", tensor), mean, std);
  return tensor;
}

Tensor trunc_normal_(const Tensor& tensor, const TruncNormalOptions& options) {
  require(options.std > 0 && options.a <= options.b,
          "trunc_normal_: std must be positive and a at most b, but they are {}, {} and {}", options.std, options.a,
          options.b);
  const Array& array = target("trunc_normal_", tensor);
  // Mirrored if need be, because only the lower tail's probabilities are precise.
  const double scale = options.a > options.mean ? -options.std : options.std;
  const double first = normal_cdf((options.a - options.mean) / scale);
  const double last = normal_cdf((options.b - options.mean) / scale);
  const Array values = Array::empty(array.shape, DType::Float64);
  const RandomBits bits(default_generator(), array.numel());
  auto* out = values.write<double>();
  parallel_for(array.numel(), kGrain / 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      // Never 0 or 1, whose quantiles are infinite.
      const double inside = is_real(array.dtype) ? bits.unit(i) + 0x1p-25 : std::max(bits.fine_unit(i), 0x1p-54);
      out[i] =
          std::clamp(options.mean + (scale * normal_quantile(std::lerp(first, last, inside))), options.a, options.b);
    }
  });
  copy(array, values);
  return tensor;
}

Tensor xavier_uniform_(const Tensor& tensor, double gain) {
  return uniform_with_deviation(tensor, xavier_deviation("xavier_uniform_", tensor, gain));
}

Tensor xavier_normal_(const Tensor& tensor, double gain) {
  return normal_(tensor, 0, xavier_deviation("xavier_normal_", tensor, gain));
}

Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options) {
  return uniform_with_deviation(tensor, kaiming_deviation("kaiming_uniform_", tensor, options));
}

Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options) {
  return normal_(tensor, 0, kaiming_deviation("kaiming_normal_", tensor, options));
}

Tensor orthogonal_(const Tensor& tensor, double gain) {
  const auto columns = static_cast<int64_t>(fans_of("orthogonal_", tensor).in);
  if (tensor.numel() == 0) return tensor;
  const int64_t rows = tensor.size(0);
  const Array wide = normal_doubles({std::min(rows, columns), std::max(rows, columns)}, tensor.dtype());
  orthonormalize(wide.write<double>(), wide.shape[0], wide.shape[1], gain);
  copy(target("orthogonal_", tensor), (rows <= columns ? wide : wide.transpose(0, 1)).reshape(tensor.shape()));
  return tensor;
}

}  // namespace kiln::nn::init
