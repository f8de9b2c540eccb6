#include "fusion/layer_weights.h"

#include "array_math.h"
#include "derived.h"
#include "elementwise/program.h"
#include "layout.h"

namespace kiln::fusion {

LayerWeights::LayerWeights(const Array& weight, const Array& bias, const PostOps& post, const LayoutPtr& layout,
                           bool inference)
    : bias_(bias) {
  if (!post.scale.defined()) {
    packed_.emplace(weight, layout, inference);
    return;
  }
  std::tie(folded_, bias_) = *derived::get({weight, bias, post.scale, post.shift}, cache::Signature(*layout), [&] {
    using elementwise::X;
    const Array scaled = Array::empty(weight.shape, weight.dtype);
    const Shape by_output = join({weight.shape[0]}, Shape::filled(weight.rank() - 1, 1));
    elementwise::compiled([](X a, X b) { return a * b; }).run(scaled, {weight, post.scale.reshape(by_output)});
    const Array shifted = clone(post.shift);
    if (bias.defined())
      elementwise::compiled([](X b, X scale, X shift) {
        return (b * scale) + shift;
      }).run(shifted, {bias, post.scale, post.shift});
    return std::pair(repacked(scaled, *layout), shifted);
  });
}

}  // namespace kiln::fusion
