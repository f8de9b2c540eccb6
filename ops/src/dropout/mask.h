#pragma once

#include <kiln/tensor.h>
#include "array.h"
#include "dropout_probability.h"

namespace kiln {

/// Which elements one call of dropout keeps. That is a hash of each one's position in the order of the indices, so the
/// mask takes no memory, and is the same for any layout, type and number of threads.
class DropoutMask {
 public:
  /// Draws one number from the default generator.
  explicit DropoutMask(double p);

  /// The operator that applies it.
  Tensor drop(Tensor input) const;
  /// The product with the mask, in the memory of `array` if that is disposable.
  Array apply(Array array) const;
  /// The same for `count` elements from `position` on. `out` may be `in`.
  void apply(const float* in, float* out, int64_t count, int64_t position) const;

  struct Key {
    uint32_t first;
    uint32_t second;
    int32_t threshold;  ///< Out of 2^30.
    double scale;
  };

 private:
  /// As a formula that joins its neighbours. Undefined if rows are too short or too few for that.
  Array deferred(const Array& array) const;

  Key key_;
};

}  // namespace kiln
