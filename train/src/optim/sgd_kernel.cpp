#include "simd.h"

#include "optim/sgd_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optim/sgd_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::optim::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
void descend(const SGDCoefficients c, const Stretch& stretch) {
  const hn::ScalableTag<T> d;
  auto* params = reinterpret_cast<T*>(stretch.param);
  const auto* grads = reinterpret_cast<const T*>(stretch.grad);
  auto* buffer = reinterpret_cast<T*>(stretch.state[0]);
  const auto lr = hn::Set(d, static_cast<T>(c.lr));
  const auto momentum = hn::Set(d, static_cast<T>(c.momentum));
  const auto sign = hn::Set(d, static_cast<T>(c.sign));
  const auto decay = hn::Set(d, static_cast<T>(c.weight_decay));
  const auto intake = hn::Set(d, static_cast<T>(c.intake));

  const auto update = [&](size_t at, size_t lanes) HWY_ATTR {
    const auto param = hn::LoadN(d, params + at, lanes);
    auto direction = hn::Mul(sign, hn::LoadN(d, grads + at, lanes));
    if (c.weight_decay != 0) direction = hn::MulAdd(decay, param, direction);
    if (buffer != nullptr) {
      const auto velocity = hn::MulAdd(intake, direction, hn::Mul(momentum, hn::LoadN(d, buffer + at, lanes)));
      hn::StoreN(velocity, d, buffer + at, lanes);
      direction = c.nesterov ? hn::MulAdd(momentum, velocity, direction) : velocity;
    }
    hn::StoreN(hn::NegMulAdd(lr, direction, param), d, params + at, lanes);
  };

  // The tail takes the same instructions, so an element's bits depend neither on the layout nor on the threads.
  const auto count = static_cast<size_t>(stretch.count);
  size_t at = 0;
  for (; at + hn::Lanes(d) <= count; at += hn::Lanes(d)) update(at, hn::Lanes(d));
  if (at < count) update(at, count - at);
}

HWY_FLATTEN void descend_any(const SGDCoefficients& coefficients, const Stretch& stretch) {
  if (stretch.dtype == DType::Float32) {
    descend<float>(coefficients, stretch);
  } else {
    descend<double>(coefficients, stretch);
  }
}

}  // namespace
}  // namespace kiln::optim::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::optim {

HWY_EXPORT(descend_any);

void sgd_kernel(const SGDCoefficients& coefficients, const Stretch& stretch) {
  KILN_SIMD(descend_any)(coefficients, stretch);
}

}  // namespace kiln::optim
#endif
