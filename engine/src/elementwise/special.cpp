#include "elementwise/special.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

namespace kiln::elementwise {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double inverse_power(double x, int exponent) {
  double power = 1;
  for (int i = 0; i < exponent; ++i) power *= x;
  return 1 / power;
}

/// For x >= 0. The recurrence leads up to where the asymptotic series holds.
double polygamma_of_positive(int order, double x) {
  constexpr std::array kBernoulli{1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};
  double sum = 0;
  while (x < 10 + order) sum += inverse_power(x++, order + 1);
  const double power = inverse_power(x, order);
  sum += (order == 0 ? -std::log(x) : power / order) + (power / (2 * x));
  double factor = power * (order + 1) / (2 * x * x);
  for (int k = 2; const double bernoulli : kBernoulli) {
    sum += bernoulli * factor;
    factor *= (order + k) * (order + k + 1) / ((k + 1) * (k + 2) * x * x);
    k += 2;
  }
  for (int i = 1; i <= order; ++i) sum *= -i;
  return -sum;
}

}  // namespace

// Halley's method, from Winitzki's approximation.
double inverse_erf(double x) {
  const double size = std::abs(x);
  if (!(size < 1)) return size == 1 ? x * kInfinity : kNan;
  constexpr double kShape = 0.147;
  const double logarithm = std::log((1 - size) * (1 + size));
  const double middle = (2 / (std::numbers::pi * kShape)) + (logarithm / 2);
  double y = size < 0.1 ? size : std::sqrt(std::sqrt((middle * middle) - (logarithm / kShape)) - middle);
  for (int round = 0; round < 3; ++round) {
    const double error = size < 0.5 ? std::erf(y) - size : (1 - size) - std::erfc(y);
    y -= error / ((2 * std::numbers::inv_sqrtpi * std::exp(-y * y)) + (y * error));
  }
  return std::copysign(y, x);
}

double polygamma(int order, double x) {
  if (!(x < 0)) return polygamma_of_positive(order, x);
  const double fraction = x - std::floor(x);
  if (order == 0 && fraction == 0) return kNan;
  // What the reflection formula adds has the period 1.
  const double reflected = polygamma_of_positive(order, 1 - x) - polygamma_of_positive(order, std::floor(x) + 1 - x);
  return polygamma_of_positive(order, fraction) + (order % 2 == 0 ? reflected : -reflected);
}

}  // namespace kiln::elementwise
