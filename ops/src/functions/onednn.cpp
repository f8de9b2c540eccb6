// The primitives of one operand cover pieces whose sizes are powers of two, so a new shape needs no new one.

#include "functions/onednn.h"

#include <algorithm>
#include <bit>

#include "buffer.h"
#include "kernels/scan.h"
#include "parallel.h"
#include "primitive.h"
#include "profile.h"

namespace kiln::elementwise {
namespace {

auto& forward_cache = cache::SignatureCache::create("activation", "forward");
auto& backward_cache = cache::SignatureCache::create("activation", "backward");
auto& binary_cache = cache::SignatureCache::create("arithmetic", "forward");

constexpr int64_t kSmallestPiece = 64;
constexpr int64_t kLargestPiece = 16384;

/// One pass of one function. Forward has no `dy`.
class Pieces {
 public:
  explicit Pieces(const Unary& unary) : unary_(unary), primitive_(unary.onednn()) {}

  void run(const Array& values, const Array& upstream, const Array& result) const {
    const auto* x = values.read<float>();
    const auto* dy = upstream.read<float>();
    auto* out = result.write<float>();
    const profile::Span span({"activation", dy == nullptr ? "forward" : "backward", "eltwise"}, values.shape);
    parallel_for(ceil_div(values.numel(), kLargestPiece), 1, [&](int64_t begin, int64_t end) {
      const SerialScope serial;
      const int64_t last = std::min(values.numel(), end * kLargestPiece);
      for (int64_t first = begin * kLargestPiece; first < last;) {
        const auto left = static_cast<uint64_t>(std::min(last - first, kLargestPiece));
        const auto length = static_cast<int64_t>(left < kSmallestPiece ? left : std::bit_floor(left));
        run_piece(x + first, dy == nullptr ? nullptr : dy + first, out + first, length);
        first += length;
      }
    });
  }

 private:
  /// Kiln's loops supply the results for the values that the primitive mistreats.
  void run_piece(const float* x, const float* dy, float* out, int64_t count) const {
    const auto bound = static_cast<float>(std::min(-primitive_.low, primitive_.high));
    const bool tame_gradient = dy == nullptr || all_below(dy, count, OnOneDnn::kLargestTame);
    if (count >= kSmallestPiece && tame_gradient && bound > 0 && all_below(x, count, bound)) {
      return launch(x, dy, out, count);
    }
    const int64_t padded = std::max(count, kSmallestPiece);
    const Buffer scratch = Buffer::floats(3 * padded);
    auto* own_x = scratch.data<float>();
    float* own_dy = dy == nullptr ? nullptr : own_x + padded;
    float* theirs = own_x + (2 * padded);
    std::fill_n(own_x, 2 * padded, 0);
    std::copy_n(x, count, own_x);
    if (dy != nullptr) std::copy_n(dy, count, own_dy);
    launch(own_x, own_dy, theirs, padded);
    dy == nullptr ? unary_.apply(x, out, count) : unary_.backward(x, dy, out, count);
    for (int64_t i = 0; i < count && tame_gradient; ++i) {
      if (own_x[i] > primitive_.low && own_x[i] < primitive_.high) out[i] = theirs[i];
    }
  }

  void launch(const float* x, const float* dy, float* out, int64_t count) const {
    const auto kind = static_cast<dnnl::algorithm>(primitive_.algorithm);
    const auto alpha = static_cast<float>(primitive_.alpha);
    const auto beta = static_cast<float>(primitive_.beta);
    const auto describe = [&](const auto& engine, const auto& attributes) -> dnnl::primitive_desc_base {
      const auto data = contiguous_desc({count});
      dnnl::eltwise_forward::primitive_desc forward(engine, dnnl::prop_kind::forward_training, kind, data, data, alpha,
                                                    beta, attributes);
      if (dy == nullptr) return forward;
      return dnnl::eltwise_backward::primitive_desc(engine, kind, data, data, data, alpha, beta, forward, attributes);
    };
    auto& cache = dy == nullptr ? forward_cache : backward_cache;
    const auto primitive =
        cached(cache, cache::Signature(kind, alpha, beta, count), [&] { return Primitive(cache, describe); });
    if (dy == nullptr) return primitive->run({{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, out}});
    const int saved_as = unary_.function->saves == Saves::Operands ? DNNL_ARG_SRC : DNNL_ARG_DST;
    primitive->run({{saved_as, x}, {DNNL_ARG_DIFF_DST, dy}, {DNNL_ARG_DIFF_SRC, out}});
  }

  Unary unary_;
  OnOneDnn primitive_;
};

}  // namespace

void forward_on_onednn(const Unary& unary, const Array& x, const Array& y) { Pieces(unary).run(x, {}, y); }

void backward_on_onednn(const Unary& unary, const Array& saved, const Array& dy, const Array& dx) {
  Pieces(unary).run(saved, dy, dx);
}

bool is_binary(const OnOneDnn& primitive) { return primitive.algorithm >= dnnl_binary_add; }

void binary_on_onednn(dnnl_alg_kind_t algorithm, const Array& a, const Array& b, const Array& y) {
  const auto describe = [&](const auto& engine, const auto& attributes) {
    const auto data = contiguous_desc({y.numel()});
    return dnnl::binary::primitive_desc(engine, static_cast<dnnl::algorithm>(algorithm), data, data, data, attributes);
  };
  cached(binary_cache, cache::Signature(algorithm, y.numel()), [&] {
    return Primitive(binary_cache, describe);
  })->run({{DNNL_ARG_SRC_0, a.read<float>()}, {DNNL_ARG_SRC_1, b.read<float>()}, {DNNL_ARG_DST, y.write<float>()}});
}

}  // namespace kiln::elementwise
