#pragma once

#include <limits>
#include <numbers>
#include <oneapi/dnnl/dnnl.hpp>

#include "array.h"
#include "signature.h"

namespace kiln {

/// The bounds of relu, relu6 or hardtanh. NaN stands for none.
struct Clamp {
  float low = std::numeric_limits<float>::quiet_NaN();
  float high = std::numeric_limits<float>::quiet_NaN();
};

/// GELU's approximation is x (1 + tanh(kGeluScale (x + kGeluCubic x^3))) / 2.
inline constexpr double kGeluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kGeluCubic = 0.044715;

/// An elementwise function and its options.
struct Activation {
  enum class Kind : uint8_t {
    None,
    Relu,
    Hardtanh,   ///< From alpha to beta.
    LeakyRelu,  ///< With slope alpha.
    Elu,
    Gelu,
    GeluTanh,
    Silu,
    Mish,
    Softplus,  ///< alpha is PyTorch's beta, and beta its threshold.
    Sigmoid,
    Tanh,
    Hardswish,
    Hardsigmoid,
  };

  Kind kind = Kind::None;
  double alpha = 0;
  double beta = 0;

  bool is_none() const { return kind == Kind::None; }
  bool is_clamp() const { return kind == Kind::Relu || kind == Kind::Hardtanh; }
  /// Without bounds unless `is_clamp()`.
  Clamp clamp() const;
  /// Whether backward works from the output. The others need the input.
  bool saves_output() const;
  bool has_vector_kernel() const;
  /// Whether float32 runs on oneDNN's primitives. If not, it runs on the vector kernel.
  bool runs_on_onednn() const;
  /// Whether oneDNN has it as a post-op that is as precise, and treats NaN as PyTorch does.
  bool is_post_op() const;
  void append_to(dnnl::post_ops& post_ops) const;
  /// Whether oneDNN's post-op is good enough for an int8 layer, and that post-op, which needs finite values.
  bool is_on_onednn() const;
  void append_for_finite(dnnl::post_ops& post_ops) const;
  void sign(cache::Signature& key) const { key.add(kind).add(alpha).add(beta); }
};

/// All arrays are dense, with the same strides. The result may be an input.
void activate(const Activation& activation, const Array& x, const Array& y);
/// `saved` is the output or the input, as `saves_output()` says.
void activate_backward(const Activation& activation, const Array& saved, const Array& dy, const Array& dx);

}  // namespace kiln
