#include "fusion/chain.h"

#include <kiln/settings.h>

#include <algorithm>

#include "array_math.h"
#include "backlog.h"
#include "elementwise/deferred.h"
#include "fusion/residual.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "pending.h"

namespace kiln::fusion {
namespace {

/// A pending pass that knows the strides of its result, so that a view with others is not taken for it.
class Chain : public Pending {
 public:
  Chain(const Shape& shape, const Shape& strides, Origin origin) : shape_(shape), strides_(strides), origin_(origin) {}

  Origin origin() const { return origin_; }

  bool gives(const Array& x) const { return x.shape == shape_ && x.has_strides(strides_); }
  virtual Stage last_stage() const = 0;
  /// The result with `later` applied to it.
  virtual Array run_with(const Epilogue& later, bool last_use) const = 0;
  /// Whether running it a second time costs no more than reading its result would.
  virtual bool is_cheap() const { return false; }

  Array run(bool last_use) const final { return run_with({}, last_use); }

 private:
  Shape shape_;
  Shape strides_;
  Origin origin_;
};

template <class Kind = Chain>
std::shared_ptr<Kind> chain_of(const Array& x) {
  auto pass = pending_as<Kind>(x);
  return pass && pass->gives(x) ? pass : nullptr;
}

class Head final : public Chain {
 public:
  Head(const Shape& shape, const Shape& strides, Inputs inputs, Producer producer, Origin origin)
      : Chain(shape, strides, origin), inputs_(std::move(inputs)), producer_(std::move(producer)) {}

  std::vector<const Array*> inputs() const override { return {inputs_.data(), &inputs_[1], &inputs_[2], &inputs_[3]}; }
  Stage last_stage() const override { return Stage::Source; }
  Array run_with(const Epilogue& later, bool /*last_use*/) const override {
    const cache::ResumedScope scope(shape_tag());
    return producer_(inputs_, later);
  }

 private:
  Inputs inputs_;
  Producer producer_;
};

class Link final : public Chain {
 public:
  Link(const Array& source, Epilogue step)
      : Chain(source.shape, source.strides, origin_of(source)), source_(source), step_(std::move(step)) {}

  const Array& source() const { return source_; }
  const Epilogue& step() const { return step_; }

  std::vector<const Array*> inputs() const override { return {&source_, &step_.residual}; }
  Stage last_stage() const override { return step_.last_stage(); }
  bool is_cheap() const override { return last_stage() == Stage::Affine; }

  Array run_with(const Epilogue& later, bool last_use) const override {
    const Epilogue epilogue = step_.then(later);
    if (const auto parent = chain_of(source_)) {
      // Its storage and `parent` hold it. Anyone else who does would have it run again.
      const bool alone = last_use && source_.storage.use_count() == 1 && parent.use_count() == 2;
      if (alone || parent->is_cheap()) return parent->run_with(epilogue, alone);
    }
    // Codes are asked for outside the storage's lock, so another thread may be reading the source.
    return apply(epilogue, last_use && !epilogue.codes ? last_use_of(source_) : source_);
  }

 private:
  Array source_;
  Epilogue step_;
};

size_t bytes_of(const Array& x) { return static_cast<size_t>(x.numel()) * size_of(x.dtype); }

/// Whether `held` bytes are too many to keep alive for the sake of a result of this size.
bool outweighs(size_t held, size_t result, size_t most_ratio = 8) {
  constexpr size_t kNegligible = size_t{256} << 10;
  return held > kNegligible && held / most_ratio > result;
}

void limit_waiting(const Array& result) {
  const auto head = chain_of<Head>(result);
  if (!head) return;
  size_t held = 0;
  for (const Array* input : head->inputs()) held += input->defined() ? input->storage->bytes() : 0;
  if (held / 2 > bytes_of(result)) backlog::add(result);
}

bool takes_residual(const Array& x, const Array& residual) {
  if (x.shape != residual.shape || residual.dtype != x.dtype || !residual.has_strides(x.strides) ||
      outweighs(residual.storage->bytes(), bytes_of(x)) || !can_extend(x, Stage::Residual)) {
    return false;
  }
  if (origin_of(x) == Origin::Int8Layer && codes_behind(residual)) return true;
  residual.materialize();  // Which runs `x` too, if the residual was made from it.
  return can_extend(x, Stage::Residual);
}

}  // namespace

bool may_defer(const Array& input) { return fusion_enabled() && is_accelerated(input) && !prefers_onednn(); }

Array defer(const Shape& shape, const Shape& strides, DType dtype, Inputs inputs, Producer producer, Origin origin) {
  check_shape("tensor", shape);
  const size_t bytes = static_cast<size_t>(shape.numel()) * size_of(dtype);
  require_room(bytes);
  // Chains stay short, so running one never recurses far.
  for (const Array& input : inputs) {
    if (input.defined() && origin != Origin::Int8Pooling && !is_cheap_to_read(input) &&
        !elementwise::is_cheap_to_repeat(input))
      input.materialize();
  }
  // Beside the reading of a much larger input, a pass over the result is not worth saving. An int8 kernel has more to
  // gain: it may never have to write floats.
  Array& x = inputs[0];
  const bool runs_now = origin == Origin::Float && outweighs(bytes_of(x), bytes, /*most_ratio=*/32);
  // A small view would hold all of its storage.
  if (!runs_now && outweighs(x.storage->bytes(), std::max(bytes_of(x), bytes))) x = clone(x);
  Array result = deferred(shape, strides, dtype,
                          std::make_shared<Head>(shape, strides, std::move(inputs), std::move(producer), origin));
  runs_now ? result.materialize() : limit_waiting(result);
  return result;
}

Origin origin_of(const Array& x) {
  const auto pass = chain_of(x);
  return pass ? pass->origin() : Origin::Float;
}

Array run_pending(const Array& x, const Epilogue& epilogue) {
  const auto pass = chain_of(x);
  return pass ? pass->run_with(epilogue, true) : Array();
}

bool can_extend(const Array& x, Stage stage) {
  const auto pass = chain_of(x);
  return pass && pass->last_stage() < stage && may_defer(x);
}

Array extend(const Array& x, Epilogue step) {
  if (!can_extend(x, step.last_stage())) x.materialize();
  Array result = deferred(x.shape, x.strides, x.dtype, std::make_shared<Link>(x, std::move(step)));
  if (outweighs(x.storage->bytes(), bytes_of(x))) result.materialize();
  return result;
}

Array snapshot(const Array& x) {
  auto pending = x.storage->pending();  // Null if another thread has just run it.
  return pending ? deferred(x.shape, x.strides, x.dtype, std::move(pending)) : clone(x);
}

Array extend_in_place(const Array& x, Epilogue step) {
  Array before = snapshot(x);
  x.storage->defer(std::make_shared<Link>(before, std::move(step)));
  limit_waiting(before);
  return before;
}

Recipe affine_recipe(const Array& x) {
  const auto last = chain_of<Link>(x);
  if (!last) return {x};
  if (last->is_cheap()) return {last->source(), last->step()};
  const auto first = chain_of<Link>(last->source());
  if (!first || !first->is_cheap() || !last->step().activation.is_clamp()) return {x};
  return {first->source(), first->step().then(last->step())};
}

bool is_pending_affine(const Array& x) {
  const auto pass = chain_of(x);
  return pass && pass->is_cheap();
}

bool is_cheap_to_read(const Array& x) {
  const auto [source, epilogue] = affine_recipe(x);
  return epilogue.scale.defined() && !source.storage->pending();
}

Array as_formula(Array x) {
  if (!x.defined() || !x.storage->pending() || !is_cheap_to_read(x)) return x;
  using elementwise::X;
  const auto [source, step] = affine_recipe(x);
  const Shape by_channel = join({x.shape[1]}, Shape::filled(x.rank() - 2, 1));
  const Array scale = step.scale.reshape(by_channel);
  const Array shift = step.shift.reshape(by_channel);
  const Clamp clamp = step.activation.clamp();
  const auto& plain = elementwise::compiled([](X value, X a, X b) { return (value * a) + b; });
  // A bound that is NaN is none.
  const auto& clamped = elementwise::compiled([](X value, X a, X b, X low, X high) {
    const auto y = (value * a) + b;
    return where(y < low, low, where(y > high, high, y));
  });
  const std::array<elementwise::Argument, 5> inputs{source, scale, shift, clamp.low, clamp.high};
  const bool clamps = step.activation.defined();
  return elementwise::defer({"batch_norm", "forward", "kiln:fused"}, clamps ? clamped : plain,
                            std::span(inputs).first(clamps ? 5 : 3), Array::like(x));
}

channelwise::Sums moments_of(const Array& x) {
  channelwise::Moments moments(x.shape[1]);
  if (const auto head = chain_of<Head>(x)) {
    x.storage->resolve(*head->run_with({.moments = &moments}, false).storage);
  } else {
    apply({.moments = &moments}, x);
  }
  return moments.result();
}

Array defer_add(const Array& a, const Array& b) {
  if (takes_residual(a, b)) return extend(a, {.residual = b});
  return takes_residual(b, a) ? extend(b, {.residual = a}) : Array();
}

bool defer_add_in_place(const Array& self, const Array& other) {
  if (!takes_residual(self, other)) return false;
  extend_in_place(self, {.residual = other});
  return true;
}

}  // namespace kiln::fusion
