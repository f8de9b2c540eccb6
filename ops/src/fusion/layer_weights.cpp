#include "fusion/layer_weights.h"

#include "array_math.h"
#include "derived.h"
#include "elementwise.h"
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
    const Array scaled = Array::empty(weight.shape);
    const Shape by_output = join({weight.shape[0]}, Shape::filled(weight.rank() - 1, 1));
    map<float, float, float>(scaled, std::multiplies(), weight, post.scale.reshape(by_output));
    const Array shifted = clone(post.shift);
    if (bias.defined()) {
      map<float, float, float, float>(
          shifted, [](float b, float scale, float shift) { return (b * scale) + shift; }, bias, post.scale, post.shift);
    }
    return std::pair(repacked(scaled, *layout), shifted);
  });
}

}  // namespace kiln::fusion
