#include "activation/reference.h"

#include <cmath>
#include <numbers>

#include "kernels/eigen_maps.h"

namespace kiln::reference {
namespace {

using Kind = Activation::Kind;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double soft_relu(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
/// (1 + tanh) / 2 is a logistic function, which keeps its digits in the tail.
double gelu_tanh_gate(double x) { return logistic(2 * kGeluScale * (x + (kGeluCubic * x * x * x))); }
double hard_gate(double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; }

double value(Kind kind, double alpha, double beta, double x) {
  switch (kind) {
    case Kind::None:
      break;
    case Kind::Relu:
      return x < 0 ? 0 : x;
    case Kind::Hardtanh:
      return std::clamp(x, alpha, beta);
    case Kind::LeakyRelu:
      return x > 0 ? x : alpha * x;
    case Kind::Elu:
      return x > 0 ? x : alpha * std::expm1(x);
    case Kind::Gelu:
      return x * normal_cdf(x);
    case Kind::GeluTanh:
      return x * gelu_tanh_gate(x);
    case Kind::Silu:
      return x * logistic(x);
    case Kind::Mish:
      return x * std::tanh(soft_relu(x));
    case Kind::Softplus:
      return alpha * x > beta ? x : soft_relu(alpha * x) / alpha;
    case Kind::Sigmoid:
      return logistic(x);
    case Kind::Tanh:
      return std::tanh(x);
    case Kind::Hardswish:
      return x * hard_gate(x);
    case Kind::Hardsigmoid:
      return hard_gate(x);
  }
  return x;
}

/// `x` is the output where that is saved. A flat stretch gives 0 even for a gradient that is not finite.
double gradient(Kind kind, double alpha, double beta, double x, double dy) {
  switch (kind) {
    case Kind::None:
      break;
    case Kind::Relu:
      return x <= 0 ? 0 : dy;
    case Kind::Hardtanh:
      return x <= alpha || x >= beta ? 0 : dy;
    case Kind::LeakyRelu:
      return x > 0 ? dy : alpha * dy;
    case Kind::Elu:
      return x > 0 ? dy : dy * alpha * std::exp(x);
    case Kind::Gelu:
      return dy * (normal_cdf(x) + (x * std::exp(-x * x / 2) * kGeluScale / 2));
    case Kind::GeluTanh:
      return dy * gelu_tanh_gate(x) * (1 + (x * gelu_tanh_gate(-x) * 2 * kGeluScale * (1 + (3 * kGeluCubic * x * x))));
    case Kind::Silu:
      return dy * logistic(x) * (1 + (x * logistic(-x)));
    case Kind::Mish: {
      const double gate = std::tanh(soft_relu(x));
      return dy * (gate + (x * logistic(x) * (1 - (gate * gate))));
    }
    case Kind::Softplus:
      return alpha * x > beta ? dy : dy * logistic(alpha * x);
    case Kind::Sigmoid:
      return dy * x * (1 - x);
    case Kind::Tanh:
      return dy * (1 - (x * x));
    case Kind::Hardswish:
      if (x <= -3) return 0;
      return x >= 3 ? dy : dy * ((x / 3) + 0.5);
    case Kind::Hardsigmoid:
      return std::abs(x) < 3 ? dy / 6 : 0;
  }
  return dy;
}

}  // namespace

// The options are rounded to T, so that a clamped output equals its bound.

template <class T>
void activate(const Activation& activation, const T* x, T* y, int64_t count) {
  const auto alpha = static_cast<T>(activation.alpha);
  const auto beta = static_cast<T>(activation.beta);
  Row<T>::Map(y, count) = Row<T>::Map(x, count).unaryExpr(
      [&](T input) { return static_cast<T>(value(activation.kind, alpha, beta, input)); });
}

template <class T>
void activate_backward(const Activation& activation, const T* saved, const T* dy, T* dx, int64_t count) {
  const auto alpha = static_cast<T>(activation.alpha);
  const auto beta = static_cast<T>(activation.beta);
  Row<T>::Map(dx, count) = Row<T>::Map(saved, count).binaryExpr(Row<T>::Map(dy, count), [&](T x, T upstream) {
    return static_cast<T>(gradient(activation.kind, alpha, beta, x, upstream));
  });
}

template void activate(const Activation&, const float*, float*, int64_t);
template void activate(const Activation&, const double*, double*, int64_t);
template void activate_backward(const Activation&, const float*, const float*, float*, int64_t);
template void activate_backward(const Activation&, const double*, const double*, double*, int64_t);

}  // namespace kiln::reference
