#pragma once

#include "fusion/epilogue.h"
#include "packed.h"

namespace kiln::fusion {

/// A layer's weight and bias as a oneDNN primitive takes them, with any batch norm that `post` has folded in. For
/// `inference` they are worked out once, and kept until one of the arrays that they come from changes.
class LayerWeights {
 public:
  /// The first axis of `weight` is the output channel.
  LayerWeights(const Array& weight, const Array& bias, const PostOps& post, const LayoutPtr& layout, bool inference);

  const void* weight() const { return packed_ ? static_cast<const void*>(packed_->data()) : folded_.read_bytes(); }
  const float* bias() const { return bias_.read<float>(); }

 private:
  std::optional<PackedInput> packed_;
  Array folded_;
  Array bias_;
};

}  // namespace kiln::fusion
