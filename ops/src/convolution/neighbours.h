#pragma once

#include <kiln/function_ref.h>

#include "array.h"
#include "convolution/geometry.h"

namespace kiln::conv {

/// Too few output channels fill no vector. Some neighbouring pixels then pass for one pixel, with all of their
/// channels, of a convolution whose kernel is wider and whose stride is longer. The result lies in memory just the
/// same.
class Neighbours {
 public:
  /// The wider kernel holds zeros, which would spread NaN, so nothing is joined if `input` is not all finite. A weight
  /// gradient drops those taps, and needs no `input`.
  explicit Neighbours(const ConvGeometry& geometry, const Array& input = {});

  int64_t count() const { return count_; }
  const ConvGeometry& joint() const { return joint_; }
  Array joint_weights(const Array& weight) const;
  Array single_gradient(const Array& joint_gradient) const;

 private:
  /// Calls `visit(in the single's weights, in the joint's)` for each kernel row of each neighbour.
  void for_each_row(FunctionRef<void(int64_t, int64_t)> visit) const;

  ConvGeometry single_;
  ConvGeometry joint_;
  int64_t count_;
};

}  // namespace kiln::conv
