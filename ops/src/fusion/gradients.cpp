#include "fusion/gradients.h"

#include "array_math.h"
#include "derived.h"
#include "fusion/chain.h"
#include "kernels/arguments.h"
#include "parallel.h"
#include "pending.h"
#include "profile.h"

namespace kiln::fusion {
namespace {

Array masked(Clamp clamp, const Array& saved, const Array& dy) {
  const ConstReals values = saved.read_reals();
  const ConstReals in = dy.read_reals();
  const profile::Span span({"activation", "backward", "kiln:fused"}, dy.shape);
  Array dx = reuse(dy);
  const Reals out = dx.write_reals();
  parallel_for(dy.numel(), kGrain, [&](int64_t begin, int64_t end) {
    channelwise::clamp_backward(values + begin, in + begin, clamp, out + begin, end - begin);
  });
  return dx;
}

struct PendingClamp final : Pending {
  PendingClamp(Clamp bounds, Array input, Array upstream)
      : clamp(bounds), saved(std::move(input)), dy(std::move(upstream)) {}

  std::vector<const Array*> inputs() const override { return {&saved, &dy}; }
  Array run(bool last_use) const override { return masked(clamp, saved, last_use ? last_use_of(dy) : Array(dy)); }

  Clamp clamp;
  Array saved;
  Array dy;
};

struct PendingNorm final : Pending {
  explicit PendingNorm(NormGradient recipe) : gradient(std::move(recipe)) {}

  std::vector<const Array*> inputs() const override { return {&gradient.x, &gradient.dy}; }
  Array run(bool last_use) const override {
    const auto terms = gradient.terms();
    const auto factors = gradient.repeated_factors();
    Array dx = last_use && gradient.dy.is_disposable() ? last_use_of(gradient.dy)
                                                       : Array::channels_last(gradient.dy.shape, gradient.dy.dtype);
    const profile::Span span({"batch_norm", "backward", "kiln:fused"}, dx.shape);
    const Reals out = dx.write_reals();
    const int64_t channels = dx.shape[1];
    parallel_for(dx.numel() / channels, kGrain / channels, [&](int64_t begin, int64_t end) {
      terms.combine(begin * channels, (end - begin) * channels, factors, out + (begin * channels));
    });
    return dx;
  }

  NormGradient gradient;
};

/// Leaves the sums with the gradient, where they stay valid until something is added to it.
class SumsWatcher final : public Watcher {
 public:
  explicit SumsWatcher(NormGradient gradient)
      : gradient_(std::move(gradient)), terms_(gradient_.terms()), totals_(gradient_.x.shape[1]) {}

  void written(int64_t part, int64_t first, int64_t count) override { terms_.add_sums(first, count, totals_.of(part)); }
  void finished() override {
    derived::keep(&kKind, {gradient_.dy, gradient_.x, gradient_.mean}, key_of(gradient_),
                  std::make_shared<channelwise::Sums>(totals_.result()));
  }

  static std::shared_ptr<const channelwise::Sums> find(const NormGradient& gradient) {
    return std::static_pointer_cast<const channelwise::Sums>(
        derived::find(&kKind, {gradient.dy, gradient.x, gradient.mean}, key_of(gradient)));
  }

 private:
  static constexpr char kKind = 0;
  static cache::Signature key_of(const NormGradient& gradient) {
    return cache::Signature(gradient.clamp.low, gradient.clamp.high);
  }

  NormGradient gradient_;
  channelwise::GradientTerms terms_;
  channelwise::SharedTotals totals_;
};

bool same_order(const Array& a, const Array& b) { return a.shape == b.shape && a.has_strides(b.strides); }

}  // namespace

Array clamp_gradient(Clamp clamp, const Array& saved, Array dy) {
  dy.materialize();
  if (!is_pending_affine(saved)) return masked(clamp, saved, dy);
  return deferred(saved.shape, saved.strides, saved.dtype, std::make_shared<PendingClamp>(clamp, saved, std::move(dy)));
}

channelwise::GradientTerms NormGradient::terms() const {
  // Without bounds, any scale and shift will do.
  return {x.shape[1],
          {x.read_reals(), dy.read_reals(), mean.read<float>(), (scale.defined() ? scale : mean).read<float>(),
           (shift.defined() ? shift : mean).read<float>(), clamp}};
}

std::array<channelwise::Repeated, 3> NormGradient::repeated_factors() const {
  const auto repeated = [&](size_t i) { return channelwise::Repeated(factors[i].read<float>(), x.shape[1]); };
  return {repeated(0), repeated(1), repeated(2)};
}

channelwise::Sums NormGradient::sums() const {
  if (const auto gathered = SumsWatcher::find(*this)) return *gathered;
  const channelwise::GradientTerms all = terms();
  const profile::Span span({"batch_norm", "backward", "kiln:sums"}, x.shape);
  const int64_t channels = x.shape[1];
  channelwise::SharedTotals totals(channels);
  Partition(x.numel() / channels, kGrain / channels).run([&](int64_t part, int64_t begin, int64_t end) {
    all.add_sums(begin * channels, (end - begin) * channels, totals.of(part));
  });
  return totals.result();
}

PixelWriter gradient_writer(const Shape& shape, DType dtype, const Array& x) {
  const Array dx = Array::channels_last(shape, dtype);
  PixelWriter writer(dx, {}, {});
  if (!x.defined() || !is_cheap_to_read(x)) return writer;
  if (const auto [source, step] = affine_recipe(x); step.batch_mean.defined()) {
    writer.watch(std::make_unique<SumsWatcher>(
        NormGradient{source, dx, step.batch_mean, step.scale, step.shift, step.activation.clamp()}));
  }
  return writer;
}

NormGradient unwrap(Array gradient, const Array& x, const Array& mean) {
  if (const auto pending = pending_as<PendingClamp>(gradient); pending && same_order(gradient, pending->saved)) {
    const auto [source, epilogue] = affine_recipe(pending->saved);
    if (epilogue.scale.defined() && source.storage == x.storage && source.offset == x.offset && same_order(source, x)) {
      return {x, pending->dy, mean, epilogue.scale, epilogue.shift, pending->clamp};
    }
  }
  return {x, to_channels_last(gradient), mean};
}

Array defer(NormGradient gradient) {
  const Shape shape = gradient.x.shape;
  const DType dtype = gradient.dy.dtype;
  return deferred(shape, channels_last_strides(shape), dtype, std::make_shared<PendingNorm>(std::move(gradient)));
}

std::optional<NormGradient> gradient_recipe(const Array& array) {
  const auto pending = pending_as<PendingNorm>(array);
  return pending && same_order(array, pending->gradient.x) ? std::optional(pending->gradient) : std::nullopt;
}

}  // namespace kiln::fusion
