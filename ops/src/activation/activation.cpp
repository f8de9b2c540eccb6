// Activations on oneDNN. The primitives cover pieces whose sizes are powers of two, so a new shape needs no new one.

#include "activation/activation.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "activation/reference.h"
#include "activation/vector.h"
#include "dispatch.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "kernels/scan.h"
#include "primitive.h"
#include "profile.h"

namespace kiln {
namespace {

using Kind = Activation::Kind;
using dnnl::algorithm;

auto& forward_cache = cache::SignatureCache::create("activation", "forward");
auto& backward_cache = cache::SignatureCache::create("activation", "backward");

constexpr int64_t kSmallestPiece = 64;
constexpr int64_t kLargestPiece = 16384;
// oneDNN turns NaN into a number, and some huge values into NaN. A piece with either goes to another kernel.
constexpr float kLargestTame = 1e9F;

/// oneDNN's exponential drops to 0 where float32 still has room.
float largest_tame_input(const Activation& activation) {
  return activation.kind == Kind::Sigmoid || activation.kind == Kind::Silu ? 86 : kLargestTame;
}

/// The inputs on which oneDNN's primitives, forward and backward, have the relative precision of PyTorch's kernels.
struct PreciseRange {
  double low;
  double high = kLargestTame;
};

// These lose their digits where the result is near 0, and softplus even its sign.
std::optional<PreciseRange> limited_range_of(const Activation& activation) {
  switch (activation.kind) {
    case Kind::Elu:
      return PreciseRange{0};
    case Kind::GeluTanh:
    case Kind::Mish:
      return PreciseRange{-0.25, 20};
    case Kind::Softplus:
      if (!(activation.alpha > 0)) return PreciseRange{1, 0};
      return PreciseRange{0, std::min(activation.beta, 20.0) / activation.alpha};
    case Kind::Hardswish:
    case Kind::Hardsigmoid:
      return PreciseRange{-1};
    case Kind::Tanh:
      return PreciseRange{-3, 3};
    default:
      return std::nullopt;
  }
}

struct Eltwise {
  algorithm kind;
  float alpha = 0;
  float beta = 0;
};

Eltwise eltwise_of(const Activation& activation) {
  const auto alpha = static_cast<float>(activation.alpha);
  const bool from_output = activation.saves_output();
  switch (activation.kind) {
    case Kind::None:
      break;
    case Kind::Relu:
    case Kind::LeakyRelu:
      return {from_output ? algorithm::eltwise_relu_use_dst_for_bwd : algorithm::eltwise_relu, alpha};
    case Kind::Hardtanh:
      return {algorithm::eltwise_clip_v2_use_dst_for_bwd, alpha, static_cast<float>(activation.beta)};
    case Kind::Elu:
      return {algorithm::eltwise_elu, alpha};
    case Kind::Gelu:
      return {algorithm::eltwise_gelu_erf};
    case Kind::GeluTanh:
      return {algorithm::eltwise_gelu_tanh};
    case Kind::Silu:
      return {algorithm::eltwise_swish, 1};
    case Kind::Mish:
      return {algorithm::eltwise_mish};
    case Kind::Softplus:
      return {algorithm::eltwise_soft_relu, alpha};
    case Kind::Sigmoid:
      return {algorithm::eltwise_logistic_use_dst_for_bwd};
    case Kind::Tanh:
      return {algorithm::eltwise_tanh_use_dst_for_bwd};
    case Kind::Hardswish:
      return {algorithm::eltwise_hardswish, 1.0F / 6, 0.5F};
    case Kind::Hardsigmoid:
      return {algorithm::eltwise_hardsigmoid, 1.0F / 6, 0.5F};
  }
  return {algorithm::eltwise_linear, 1};
}

dnnl::eltwise_forward::primitive_desc describe_forward(const Activation& activation, int64_t count,
                                                       const dnnl::engine& engine,
                                                       const dnnl::primitive_attr& attributes) {
  const auto [kind, alpha, beta] = eltwise_of(activation);
  const auto data = contiguous_desc({count});
  return {engine, dnnl::prop_kind::forward_training, kind, data, data, alpha, beta, attributes};
}

void forward_piece(const Activation& activation, const float* x, float* y, int64_t count) {
  cached(forward_cache, cache::Signature(activation, count), [&] {
    return Primitive(forward_cache, [&](const auto& engine, const auto& attributes) {
      return describe_forward(activation, count, engine, attributes);
    });
  })->run({{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}});
}

void backward_piece(const Activation& activation, const float* saved, const float* dy, float* dx, int64_t count) {
  const int saved_as = activation.saves_output() ? DNNL_ARG_DST : DNNL_ARG_SRC;
  cached(backward_cache, cache::Signature(activation, count), [&] {
    return Primitive(backward_cache, [&](const auto& engine, const auto& attributes) {
      const auto [kind, alpha, beta] = eltwise_of(activation);
      const auto data = contiguous_desc({count});
      return dnnl::eltwise_backward::primitive_desc(engine, kind, data, data, data, alpha, beta,
                                                    describe_forward(activation, count, engine, attributes),
                                                    attributes);
    });
  })->run({{saved_as, saved}, {DNNL_ARG_DIFF_DST, dy}, {DNNL_ARG_DIFF_SRC, dx}});
}

/// Runs `piece`, and puts the results of `wild` in the places whose input lies outside `range`.
template <size_t Inputs, class Piece, class Wild>
void within(PreciseRange range, std::array<const float*, Inputs> inputs, float* out, int64_t count, const Piece& piece,
            const Wild& wild) {
  const Buffer scratch = Buffer::floats((Inputs + 1) * count);
  auto* mended = scratch.data<float>();
  std::vector<int64_t> places;
  for (int64_t i = 0; i < count; ++i) {
    if (inputs[0][i] <= range.low || inputs[0][i] >= range.high) places.push_back(i);
  }
  auto gathered = inputs;
  for (size_t k = 0; k < Inputs; ++k) {
    gathered[k] = mended + ((k + 1) * count);
    std::ranges::transform(places, mended + ((k + 1) * count), [&](int64_t i) { return inputs[k][i]; });
  }
  wild(gathered, mended, std::ssize(places));
  piece(inputs, out, count);
  for (const int64_t place : places) out[place] = *mended++;
}

/// Calls `primitive(inputs, out, length)` with lengths that primitives exist for, and `wild` for values that they
/// mistreat.
template <size_t Inputs, class Piece, class Wild>
void in_pieces(const Activation& activation, std::array<const float*, Inputs> inputs, float* out, int64_t count,
               const Piece& primitive, const Wild& wild) {
  const auto piece = [&, range = limited_range_of(activation)](auto from, float* to, int64_t length) {
    range ? within(*range, from, to, length, primitive, wild) : primitive(from, to, length);
  };
  parallel_for(ceil_div(count, kLargestPiece), 1, [&](int64_t begin, int64_t end) {
    const SerialScope serial;
    const int64_t last = std::min(count, end * kLargestPiece);
    for (int64_t first = begin * kLargestPiece; first < last;) {
      const auto left = static_cast<uint64_t>(std::min(last - first, kLargestPiece));
      const auto length = static_cast<int64_t>(left < kSmallestPiece ? left : std::bit_floor(left));
      auto from = inputs;
      for (const float*& input : from) input += first;
      if (!all_below(from[0], length, largest_tame_input(activation)) ||
          (Inputs > 1 && !all_below(from.back(), length, kLargestTame))) {
        wild(from, out + first, length);
      } else if (length >= kSmallestPiece) {
        piece(from, out + first, length);
      } else {
        std::array<std::array<float, kSmallestPiece>, Inputs + 1> padded{};
        for (size_t i = 0; i < Inputs; ++i) from[i] = std::copy_n(from[i], length, padded[i].data()) - length;
        piece(from, padded.back().data(), kSmallestPiece);
        std::copy_n(padded.back().data(), length, out + first);
      }
      first += length;
    }
  });
}

const char* kernel_name(const Activation& activation, const Array& array) {
  if (!is_accelerated(array)) return "eigen";
  return activation.runs_on_onednn() ? "eltwise" : "kiln:vector";
}

}  // namespace

Clamp Activation::clamp() const {
  if (kind == Kind::Relu) return {.low = 0};
  return kind == Kind::Hardtanh ? Clamp{static_cast<float>(alpha), static_cast<float>(beta)} : Clamp{};
}

bool Activation::saves_output() const {
  if (kind == Kind::LeakyRelu) return alpha >= 0;
  return is_clamp() || kind == Kind::Sigmoid || kind == Kind::Tanh;
}

bool Activation::has_vector_kernel() const {
  return limited_range_of(*this) || kind == Kind::Silu || kind == Kind::Sigmoid;
}

bool Activation::runs_on_onednn() const { return prefers_onednn() || !limited_range_of(*this); }

bool Activation::is_post_op() const { return kind == Kind::Relu || kind == Kind::Gelu || kind == Kind::Tanh; }

void Activation::append_to(dnnl::post_ops& post_ops) const {
  // oneDNN's relu turns NaN into 0. Its elu does not, and with alpha 0 is the same function.
  (kind == Kind::Relu ? Activation{Kind::Elu} : *this).append_for_finite(post_ops);
}

bool Activation::is_on_onednn() const { return kind != Kind::Softplus; }

void Activation::append_for_finite(dnnl::post_ops& post_ops) const {
  if (is_none()) return;
  const Eltwise eltwise = eltwise_of(*this);
  post_ops.append_eltwise(eltwise.kind, eltwise.alpha, eltwise.beta);
}

void activate(const Activation& activation, const Array& x, const Array& y) {
  x.materialize();
  const profile::Span span({"activation", "forward", kernel_name(activation, x)}, x.shape);
  if (!is_accelerated(x)) {
    dispatch_float(x.dtype, [&]<class T> { reference::activate(activation, x.read<T>(), y.write<T>(), x.numel()); });
    return;
  }
  const auto own = activation.has_vector_kernel() ? vector_activate : reference::activate<float>;
  const auto* input = x.read<float>();
  auto* result = y.write<float>();
  if (!activation.runs_on_onednn()) {
    parallel_for(x.numel(), kGrain / 2,
                 [&](int64_t begin, int64_t end) { own(activation, input + begin, result + begin, end - begin); });
    return;
  }
  in_pieces(
      activation, std::array{input}, result, x.numel(),
      [&](auto in, float* out, int64_t count) { forward_piece(activation, in[0], out, count); },
      [&](auto in, float* out, int64_t count) { own(activation, in[0], out, count); });
}

void activate_backward(const Activation& activation, const Array& saved, const Array& dy, const Array& dx) {
  saved.materialize();
  dy.materialize();
  const profile::Span span({"activation", "backward", kernel_name(activation, dy)}, dy.shape);
  if (!is_accelerated(dy)) {
    dispatch_float(dy.dtype, [&]<class T> {
      reference::activate_backward(activation, saved.read<T>(), dy.read<T>(), dx.write<T>(), dy.numel());
    });
    return;
  }
  const auto own = activation.has_vector_kernel() ? vector_activate_backward : reference::activate_backward<float>;
  const std::array inputs{saved.read<float>(), dy.read<float>()};
  auto* result = dx.write<float>();
  if (!activation.runs_on_onednn()) {
    parallel_for(dy.numel(), kGrain, [&](int64_t begin, int64_t end) {
      own(activation, inputs[0] + begin, inputs[1] + begin, result + begin, end - begin);
    });
    return;
  }
  in_pieces(
      activation, inputs, result, dy.numel(),
      [&](auto in, float* out, int64_t count) { backward_piece(activation, in[0], in[1], out, count); },
      [&](auto in, float* out, int64_t count) { own(activation, in[0], in[1], out, count); });
}

}  // namespace kiln
