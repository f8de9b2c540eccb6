#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include <kiln/dtype.h>
#include "array.h"
#include "signature.h"

namespace kiln {

/// An arrangement in memory that a kernel wants for a contiguous array, usually weights.
class Layout {
 public:
  /// `plain` describes the contiguous array with the same axes as `packed`, which may be split or in another order than
  /// the array's own: oneDNN gives groups an axis, for one.
  static LayoutPtr make(const dnnl::memory::desc& packed, const dnnl::memory::desc& plain);
  /// The contiguous array of `shape`, with its axes in memory in the order `axes`.
  static LayoutPtr permuted(const Shape& shape, const Shape& axes);

  const dnnl::memory::desc& desc() const { return desc_; }
  size_t bytes() const { return bytes_; }
  bool is_plain() const { return plain_ == nullptr; }
  /// Whether it holds zeros beside the values, to fill its blocks.
  bool is_padded() const { return bytes_ != plain()->bytes_; }
  const Layout* plain() const { return is_plain() ? this : plain_.get(); }

  bool operator==(const Layout& other) const {
    return words_ == other.words_ && plain()->words_ == other.plain()->words_;
  }
  void sign(cache::Signature& key) const { key.add(words_).add(plain()->words_); }

  Layout(dnnl::memory::desc desc, LayoutPtr plain);

 private:
  dnnl::memory::desc desc_;
  LayoutPtr plain_;
  size_t bytes_;
  std::vector<int64_t> words_;
};

/// Of float32 or bfloat16.
dnnl::memory::data_type onednn_type(DType dtype);
dnnl::memory::dims to_dims(const Shape& shape);
dnnl::memory::desc strided_desc(const Shape& shape, const Shape& strides,
                                dnnl::memory::data_type type = dnnl::memory::data_type::f32);
dnnl::memory::desc contiguous_desc(const Shape& shape);
dnnl::memory::desc channels_last_desc(const Shape& shape);
/// Leaves the layout to the primitive.
dnnl::memory::desc any_desc(const Shape& shape);

/// Copies between layouts with the same axes, on a cached primitive.
void reorder(const Layout& from, const void* source, const Layout& to, void* target);
void reorder(const Shape& shape, const Shape& from, const void* source, const Shape& to, void* target);
/// What the first does once the process exits, so that packed weights can still be saved.
void reorder_without_onednn(const Layout& from, const float* source, const Layout& to, float* target);

}  // namespace kiln
