#pragma once

#include <dnnl.hpp>
#include <optional>

#include "array.h"
#include "functions/unary.h"
#include "fusion/codes.h"
#include "kernels/channelwise.h"
#include "kernels/lookahead.h"
#include "signature.h"

namespace kiln::fusion {

/// The steps that one pass can do, in their order.
enum class Stage : uint8_t { Source, Affine, Residual, Activation };

/// activation(x * scale + shift + residual), where each part may be absent.
struct Epilogue {
  Array scale;  ///< One for each channel of a channels-last x, like `shift`.
  Array shift;
  Array residual;                           ///< With the shape and strides of x.
  elementwise::Unary activation;            ///< Any function of one tensor.
  channelwise::Moments* moments = nullptr;  ///< Is shown the result. Only without the other parts.
  std::optional<Quantization> codes;        ///< Asks for the result as bytes, which only an int8 kernel heeds.
  Array batch_mean;                         ///< Of x, if `scale` and `shift` are those of a batch norm in training.

  Stage last_stage() const;
  /// This one, followed by `later`, whose stages all come after its own.
  Epilogue then(const Epilogue& later) const;
};

/// Runs an epilogue on a dense array, in place if that is disposable.
Array apply(const Epilogue& epilogue, Array x);

/// Sees each piece of a kernel's result while that is in the cache.
class Watcher : Scoped {
 public:
  virtual ~Watcher() = default;
  /// In elements. `part` is that of the kernel's Partition.
  virtual void written(int64_t part, int64_t first, int64_t count) = 0;
  virtual void finished() = 0;
};

/// Adds a bias and runs an epilogue on a kernel's channels-last result, piece by piece while that is in the cache.
class PixelWriter {
 public:
  PixelWriter(Array result, const Array& bias, const Epilogue& epilogue);
  /// Runs the epilogue over all of `x`, on all threads.
  static Array applied(const Epilogue& epilogue, const Array& x, Array result);

  void watch(std::unique_ptr<Watcher> watcher) { watcher_ = std::move(watcher); }
  /// Empty unless the result is bfloat16.
  Buffer scratch_for(int64_t pixels) const { return data_.is_narrow() ? Buffer::floats(pixels * channels_) : Buffer(); }
  /// Where a kernel writes the pixels from this one on: in the result, or else in the scratch.
  float* place_of(int64_t first_pixel, const Buffer& scratch) const {
    return scratch ? scratch.data<float>() : data_.floats() + (first_pixel * channels_);
  }
  /// Adds the memory that writing these pixels takes.
  void look_ahead(int64_t first_pixel, int64_t pixels, Lookahead& lookahead) const;
  /// Every pixel must pass through here once. `part` is that of the caller's Partition.
  void written(int64_t part, int64_t first_pixel, int64_t pixels, ConstReals values) const;
  Array finish() &&;

 private:
  PixelWriter(Array result, const Array& bias, const Epilogue& epilogue, bool follows_kernel);

  Array result_;
  int64_t channels_;
  Epilogue epilogue_;
  ConstReals residual_;
  Reals data_;
  std::optional<channelwise::ScaleAddClamp> step_;
  std::unique_ptr<Watcher> watcher_;
};

/// An activation that a oneDNN primitive applies to its result. The default is none.
struct PostOp {
  PostOp() = default;
  explicit PostOp(const elementwise::OnOneDnn& primitive)
      : algorithm(primitive.algorithm),
        alpha(static_cast<float>(primitive.alpha)),
        beta(static_cast<float>(primitive.beta)) {}

  bool defined() const { return algorithm != dnnl_alg_kind_undef; }
  /// Values that are known to be finite can take a cheaper ReLU.
  void append_to(dnnl::post_ops& post_ops, bool all_finite) const;
  void sign(cache::Signature& key) const { key.add(algorithm).add(alpha).add(beta); }

  dnnl_alg_kind_t algorithm = dnnl_alg_kind_undef;
  float alpha = 0;
  float beta = 0;
};

/// An epilogue cut where a oneDNN primitive's post-ops end.
struct PostOps {
  /// Takes a batch norm too if it has `folded_channels`. The caller then works that into its weights.
  explicit PostOps(const Epilogue& epilogue, int64_t folded_channels = 0, bool is_int8 = false);

  /// `result` describes the primitive's output.
  dnnl::primitive_attr added_to(const dnnl::primitive_attr& attributes, const dnnl::memory::desc& result) const;
  void sign(cache::Signature& key) const { key.add(residual.defined()).add(activation); }

  static constexpr int kResidualArgument = DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1;
  Array scale;
  Array shift;
  Array residual;
  PostOp activation;
  Epilogue rest;
};

}  // namespace kiln::fusion
