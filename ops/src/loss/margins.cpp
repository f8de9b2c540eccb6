// The losses that compare inputs with each other.

#include <kiln/ops/arithmetic.h>
#include <kiln/ops/loss.h>

#include "functions/function.h"
#include "kernels/in_float32.h"
#include "loss/reduce.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

constinit const elementwise::Function kDifference{
    {[](elementwise::X a, elementwise::X b, elementwise::X eps) { return a - b + eps; }}};

/// They broadcast, but a missing dimension would pair every sample with every other.
void check_alike(const char* op, const Tensor& a, const Tensor& b, const Tensor& c, const std::string& reduction) {
  const std::array shapes{array_of(op, a).shape, array_of(op, b).shape, array_of(op, c).shape};
  require(shapes[0].size() == shapes[1].size() && shapes[0].size() == shapes[2].size(),
          "{}: the arguments must have the same number of dimensions, but their shapes are {}, {} and {}", op,
          shapes[0], shapes[1], shapes[2]);
  broadcast_shapes(op, broadcast_shapes(op, shapes[0], shapes[1]), shapes[2]);
  check_reduction(op, reduction);
}

}  // namespace

Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                           const MarginLossOptions& options) {
  if (is_bfloat16(input1)) return in_float32(margin_ranking_loss, input1, input2, target, options);
  check_alike("margin_ranking_loss", input1, input2, target, options.reduction);
  return reduce(clamp((input2 - input1) * target + options.margin, 0), options.reduction);
}

Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             const MarginLossOptions& options) {
  if (is_bfloat16(input1)) return in_float32(cosine_embedding_loss, input1, input2, target, options);
  constexpr const char* kOp = "cosine_embedding_loss";
  const Shape shape = array_of(kOp, input1).shape;
  require((shape.size() == 1 || shape.size() == 2) && array_of(kOp, target).rank() == shape.size() - 1,
          "{}: the inputs must be [N, D] with a target [N], or [D] with a single one, but input1 has shape {} and the "
          "target {}",
          kOp, shape, target.shape());
  check_alike(kOp, input1, input2, target.unsqueeze(-1), options.reduction);
  // PyTorch's constant, which keeps a vector of zeros finite.
  const auto squares = [](const Tensor& x) { return sum(x * x, -1) + 1e-12; };
  const Tensor cosine = sum(input1 * input2, -1) / sqrt(squares(input1) * squares(input2));
  return reduce(where(target == 1, 1 - cosine, where(target == -1, clamp(cosine - options.margin, 0), 0)),
                options.reduction);
}

Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           const TripletMarginLossOptions& options) {
  if (is_bfloat16(anchor)) return in_float32(triplet_margin_loss, anchor, positive, negative, options);
  check_alike("triplet_margin_loss", anchor, positive, negative, options.reduction);
  require(options.margin > 0, "triplet_margin_loss: margin must be positive, but is {}", options.margin);
  const auto distance = [&](const Tensor& a, const Tensor& b) {
    return norm(apply("triplet_margin_loss", kDifference, a, b, options.eps), options.p, -1);
  };
  Tensor apart = distance(anchor, negative);
  if (options.swap) apart = minimum(apart, distance(positive, negative));
  return reduce(clamp(options.margin + distance(anchor, positive) - apart, 0), options.reduction);
}

}  // namespace kiln
