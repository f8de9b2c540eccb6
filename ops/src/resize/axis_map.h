#pragma once

#include <functional>
#include <span>

#include "array.h"
#include "onnx_graph.h"
#include "profile.h"

namespace kiln {

/// Makes each slice along one axis a weighted sum of a few of the input's slices. It holds the rule for those, and
/// works out only a block of them at a time.
struct AxisMap {
  struct Term {
    int64_t source;
    double weight;
  };

  int64_t axis;
  int64_t input_size;
  int64_t output_size;
  int64_t terms;  ///< Of each slice: an even number, or one for a copy, which may be of any type.
  std::function<void(int64_t slice, std::span<Term>)> rule;

  /// Reads an `input` with any strides.
  void apply(const profile::Label& label, const Array& input, const Array& result) const;
  /// The gradient of the input, with its axes in memory in the order of `gradient`'s.
  Array backward(const profile::Label& label, const Array& gradient) const;
  /// The same of a value of this rank. With `maximum` it takes the largest of the terms, and ignores their weights.
  onnx::Value to_onnx(onnx::Builder& builder, onnx::Value x, int64_t rank, bool maximum = false) const;
};

}  // namespace kiln
