#pragma once

#include <optional>

#include "activation/activation.h"
#include "array.h"
#include "kernels/channelwise.h"

namespace kiln::fusion {

/// The steps that one pass can do, in their order.
enum class Stage : uint8_t { Source, Affine, Residual, Activation };

/// activation(x * scale + shift + residual), where each part may be absent.
struct Epilogue {
  Array scale;  ///< One for each channel of a channels-last x, like `shift`.
  Array shift;
  Array residual;  ///< With the shape and strides of x.
  Activation activation;
  channelwise::Moments* moments = nullptr;  ///< Is shown the result. Only without the other parts.

  Stage last_stage() const;
  /// This one, followed by `later`, whose stages all come after its own.
  Epilogue then(const Epilogue& later) const;
};

/// Runs an epilogue on a dense float32 array, in place if that is disposable.
Array apply(const Epilogue& epilogue, Array x);

/// Adds a bias and runs an epilogue on a kernel's channels-last result, piece by piece while that is in the cache.
class PixelWriter {
 public:
  /// Without an `x`, the epilogue's input is the result itself.
  PixelWriter(Array result, const Array& bias, const Epilogue& epilogue, const Array& x = {});

  float* data() const { return data_; }
  /// Every pixel must pass through here once. `part` is that of the caller's Partition.
  void written(int64_t part, int64_t first_pixel, int64_t pixels) const;
  /// Passes all of them, on all threads.
  void all_written() const;
  Array finish() &&;

 private:
  Array result_;
  int64_t channels_;
  Epilogue epilogue_;
  const float* residual_;
  const float* x_;
  float* data_;
  std::optional<channelwise::ScaleAddClamp> step_;
};

/// An epilogue cut where a oneDNN primitive's post-ops end.
struct PostOps {
  explicit PostOps(const Epilogue& epilogue);

  /// `result` describes the primitive's output.
  dnnl::primitive_attr added_to(const dnnl::primitive_attr& attributes, const dnnl::memory::desc& result) const;
  void sign(cache::Signature& key) const { key.add(residual.defined()).add(activation); }

  static constexpr int kResidualArgument = DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1;
  Array residual;
  Activation activation;
  Epilogue rest;
};

}  // namespace kiln::fusion
