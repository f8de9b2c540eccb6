#include "simd.h"

#include "optim/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optim/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::optim::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
auto splat(double value) {
  return hn::Set(hn::ScalableTag<T>(), static_cast<T>(value));
}

/// One vector's place in each array of a Stretch.
template <class T>
struct Place {
  static constexpr hn::ScalableTag<T> kTag{};

  size_t at;
  size_t lanes;

  // On AMD's AVX2, a masked store takes many times as long as a plain one, even if its mask is full.
  bool is_whole() const { return lanes == hn::Lanes(kTag); }

  auto load(const std::byte* array) const {
    const T* from = reinterpret_cast<const T*>(array) + at;
    return is_whole() ? hn::LoadU(kTag, from) : hn::LoadN(kTag, from, lanes);
  }
  /// Returns `value`.
  auto store(std::byte* array, hn::Vec<hn::ScalableTag<T>> value) const {
    T* to = reinterpret_cast<T*>(array) + at;
    is_whole() ? hn::StoreU(value, kTag, to) : hn::StoreN(value, kTag, to, lanes);
    return value;
  }
};

/// param = rule(place, param, gradient). The tail takes the same arithmetic as the rest.
template <class T, class Rule>
void update_each(const Stretch stretch, const GradientTerms terms, const Rule& rule) {
  const auto sign = splat<T>(terms.maximize ? -1 : 1);
  const auto decay = splat<T>(terms.weight_decay);
  const auto update = [&](const Place<T> place) HWY_ATTR {
    const auto param = place.load(stretch.param);
    auto grad = hn::Mul(sign, place.load(stretch.grad));
    if (terms.weight_decay != 0) grad = hn::MulAdd(decay, param, grad);
    place.store(stretch.param, rule(place, param, grad));
  };
  const size_t lanes = hn::Lanes(hn::ScalableTag<T>());
  const auto count = static_cast<size_t>(stretch.count);
  size_t at = 0;
  for (; at + lanes <= count; at += lanes) update({at, lanes});
  if (at < count) update({at, count - at});
}

/// A running average that keeps the share `keep` of itself.
template <class T>
auto average(double keep) {
  return [kept = splat<T>(keep), taken = splat<T>(1 - keep)](Place<T> place, std::byte* state, auto value)
             HWY_ATTR { return place.store(state, hn::MulAdd(taken, value, hn::Mul(kept, place.load(state)))); };
}

template <class T>
void step(const SGDCoefficients c, const Stretch& stretch) {
  std::byte* buffer = stretch.state[0];
  const auto lr = splat<T>(c.lr);
  const auto momentum = splat<T>(c.momentum);
  const auto intake = splat<T>(c.intake);
  update_each<T>(stretch, c.gradient, [&](Place<T> place, auto param, auto direction) HWY_ATTR {
    if (buffer != nullptr) {
      const auto velocity = place.store(buffer, hn::MulAdd(intake, direction, hn::Mul(momentum, place.load(buffer))));
      direction = c.nesterov ? hn::MulAdd(momentum, velocity, direction) : velocity;
    }
    return hn::NegMulAdd(lr, direction, param);
  });
}

template <class T>
void step(const AdamCoefficients c, const Stretch& stretch) {
  const auto state = stretch.state;
  const auto first = average<T>(c.beta1);
  const auto second = average<T>(c.beta2);
  const auto shrink = splat<T>(c.shrink);
  const auto eps = splat<T>(c.eps);
  const auto step_size = splat<T>(c.step_size);
  const auto root_scale = splat<T>(c.root_scale);
  update_each<T>(stretch, c.gradient, [&](Place<T> place, auto param, auto grad) HWY_ATTR {
    const auto mean = first(place, state[0], grad);
    auto square = second(place, state[1], hn::Mul(grad, grad));
    if (state[2] != nullptr) {
      const auto largest = place.load(state[2]);
      square = place.store(state[2], hn::IfThenElse(hn::Gt(largest, square), largest, square));  // Keeps NaN.
    }
    const auto direction = hn::Div(mean, hn::MulAdd(hn::Sqrt(square), root_scale, eps));
    return hn::NegMulAdd(step_size, direction, hn::Mul(shrink, param));
  });
}

template <class T>
void step(const RMSpropCoefficients c, const Stretch& stretch) {
  const auto state = stretch.state;
  std::byte* buffer = state[c.centered ? 2 : 1];
  const auto smooth = average<T>(c.alpha);
  const auto lr = splat<T>(c.lr);
  const auto eps = splat<T>(c.eps);
  const auto momentum = splat<T>(c.momentum);
  update_each<T>(stretch, c.gradient, [&](Place<T> place, auto param, auto grad) HWY_ATTR {
    auto square = smooth(place, state[0], hn::Mul(grad, grad));
    if (c.centered) {
      const auto mean = smooth(place, state[1], grad);
      square = hn::NegMulAdd(mean, mean, square);
    }
    auto direction = hn::Div(grad, hn::Add(hn::Sqrt(square), eps));
    if (buffer != nullptr) direction = place.store(buffer, hn::MulAdd(momentum, place.load(buffer), direction));
    return hn::NegMulAdd(lr, direction, param);
  });
}

template <class Coefficients>
void step_any(const Coefficients& coefficients, const Stretch& stretch) {
  if (stretch.dtype == DType::Float32) {
    step<float>(coefficients, stretch);
  } else {
    step<double>(coefficients, stretch);
  }
}

HWY_FLATTEN void sgd(const SGDCoefficients& c, const Stretch& stretch) { step_any(c, stretch); }
HWY_FLATTEN void adam(const AdamCoefficients& c, const Stretch& stretch) { step_any(c, stretch); }
HWY_FLATTEN void rmsprop(const RMSpropCoefficients& c, const Stretch& stretch) { step_any(c, stretch); }

}  // namespace
}  // namespace kiln::optim::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::optim {

HWY_EXPORT(sgd);
HWY_EXPORT(adam);
HWY_EXPORT(rmsprop);

void sgd_kernel(const SGDCoefficients& coefficients, const Stretch& stretch) { KILN_SIMD(sgd)(coefficients, stretch); }

void adam_kernel(const AdamCoefficients& coefficients, const Stretch& stretch) {
  KILN_SIMD(adam)(coefficients, stretch);
}

void rmsprop_kernel(const RMSpropCoefficients& coefficients, const Stretch& stretch) {
  KILN_SIMD(rmsprop)(coefficients, stretch);
}

}  // namespace kiln::optim
#endif
