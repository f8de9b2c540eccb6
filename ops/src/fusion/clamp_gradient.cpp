#include "fusion/clamp_gradient.h"

#include "fusion/chain.h"
#include "kernels/arguments.h"
#include "kernels/channelwise.h"
#include "pending.h"

namespace kiln::fusion {
namespace {

Array masked(Clamp clamp, const Array& saved, const Array& dy) {
  Array dx = reuse(dy);
  channelwise::clamp_backward(saved, dy, clamp, dx);
  return dx;
}

struct PendingGradient final : Pending {
  PendingGradient(Clamp bounds, Array input, Array upstream)
      : clamp(bounds), saved(std::move(input)), dy(std::move(upstream)) {}

  std::vector<const Array*> inputs() const override { return {&saved, &dy}; }
  Array run(bool last_use) const override { return masked(clamp, saved, last_use ? last_use_of(dy) : Array(dy)); }

  Clamp clamp;
  Array saved;
  Array dy;
};

}  // namespace

Array clamp_gradient(Clamp clamp, const Array& saved, Array dy) {
  dy.materialize();
  if (!is_pending_affine(saved)) return masked(clamp, saved, dy);
  return deferred(saved.shape, saved.strides, std::make_shared<PendingGradient>(clamp, saved, std::move(dy)));
}

ClampedGradient unwrap(Array gradient, const Array& x) {
  const auto pending = pending_as<PendingGradient>(gradient);
  if (pending && gradient.shape == pending->saved.shape && gradient.has_strides(pending->saved.strides)) {
    const auto [source, epilogue] = affine_recipe(pending->saved);
    if (epilogue.scale.defined() && source.storage == x.storage && source.offset == x.offset &&
        source.shape == x.shape) {
      return {pending->dy, epilogue.scale, epilogue.shift, pending->clamp};
    }
  }
  return {std::move(gradient)};
}

}  // namespace kiln::fusion
