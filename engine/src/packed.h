#pragma once

#include "array.h"

/// How kernels reach float32 weights, gradients and optimizer state in a layout of their choice. An array takes on the
/// first layout that it is asked for, so a steady training step reorders nothing. A null layout means contiguous.
namespace kiln {

/// The layout that all of `array` is packed in, or null.
LayoutPtr packed_layout(const Array& array);

/// A copy of an array's values in a layout, as bytes.
Array repacked(const Array& array, const Layout& layout);

/// An array's values in a layout, for as long as this object lives. A primitive's layout may be of bfloat16.
class PackedInput {
 public:
  /// For `inference` the array takes on no layout, and any copy is kept until the array changes.
  PackedInput(const Array& array, const LayoutPtr& layout, bool inference = false);
  const float* data() const { return data_; }

 private:
  Array holder_;
  const float* data_ = nullptr;
};

/// Where to write an array's values in a layout. `finish` must follow the writing.
class PackedOutput {
 public:
  enum class Mode : uint8_t { Overwrite, Update };

  PackedOutput(Array array, LayoutPtr layout, Mode mode = Mode::Overwrite);
  float* data() const { return data_; }
  void finish() const;

 private:
  Array target_;
  LayoutPtr layout_;
  Array contiguous_;  ///< The target, or a stand-in with contiguous strides.
  Buffer copy_;
  float* data_ = nullptr;
};

}  // namespace kiln
