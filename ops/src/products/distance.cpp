#include <kiln/ops/creation.h>
#include <kiln/ops/join.h>
#include <kiln/ops/math.h>
#include <kiln/ops/matmul.h>
#include <kiln/ops/reduction.h>

#include "elementwise/reduce.h"
#include "functions/sum_of.h"
#include "kernels/arguments.h"
#include "kernels/in_float32.h"
#include "math/promotion.h"
#include "onnx_trace.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

using namespace elementwise;

constinit const Function kCosineTerm{{[](X a, X b, X scale_a, X scale_b) { return (a * scale_a) * (b * scale_b); }}};
constinit const Function kGap{{[](X a, X b) { return abs(a - b); }}};
constinit const Function kSquaredGap{{[](X a, X b) { return (a - b) * (a - b); }}};
constinit const Function kDiffers{{[](X a, X b) { return a != b; }}};
// These have the gradient 0 where two points meet.
constinit const Function kPowerOfGap{{[](X a, X b, X p) { return where(a == b, 0, pow(abs(a - b), p)); }}};
constinit const Function kRoot{{[](X sum, X p) { return where(sum <= 0, 0, pow(sum, 1 / p)); }}};
constinit const Function kSquareRoot{{.value = [](X sum) { return sqrt(max(sum, 0)); },
                                      .gradients = {[](X y, X g) { return where(y == 0, 0, g / (2 * y)); }},
                                      .saves = Saves::ResultCopy}};
/// 0, with the gradient of each gap that is the widest.
constinit const Function kWidestGap{
    {.value = [](X /*a*/, X /*b*/, X widest) { return widest < widest; },  // NOLINT(misc-redundant-expression)
     .gradients = {[](X a, X b, X widest, X g) { return where(abs(a - b) == widest, g * sign(a - b), 0); },
                   [](X a, X b, X widest, X g) { return where(abs(a - b) == widest, g * sign(b - a), 0); }}}};

/// |a|^2 - 2 a.b + |b|^2 as one matrix product.
Tensor squared_distances(const Tensor& x1, const Tensor& x2) {
  const AutocastGuard terms_cancel(false);
  const Tensor first = sum(square(x1), -1, {.keepdim = true});
  const Tensor second = sum(square(x2), -1, {.keepdim = true});
  return matmul(cat({x1 * -2, first, ones_like(first)}, -1), cat({x2, ones_like(second), second}, -1).mT());
}

}  // namespace

Tensor cdist(const Tensor& x1, const Tensor& x2, const CdistOptions& options) {
  if (is_bfloat16(x1) || is_bfloat16(x2)) return in_float32(cdist, x1, x2, options);
  constexpr const char* kOp = "cdist";
  const Array& first = array_of(kOp, x1);
  require_floating(kOp, first);
  require_type_of(kOp, first, "x2", array_of(kOp, x2));
  require(x1.dim() >= 2 && x2.dim() >= 2 && x1.size(-1) == x2.size(-1),
          "cdist: both must have rows of one length, but the shapes are {} and {}", x1.shape(), x2.shape());
  const double p = options.p;
  require(p >= 0, "cdist: p cannot be negative, but is {}", p);
  const std::string& mode = options.compute_mode;
  const bool if_many = mode == "use_mm_for_euclid_dist_if_necessary";
  require(if_many || mode == "use_mm_for_euclid_dist" || mode == "donot_use_mm_for_euclid_dist",
          R"(cdist: there is no compute_mode "{}")", mode);
  constexpr int64_t kFewRows = 25;
  // A trace needs one formula for every batch size.
  const bool are_many = std::max(x1.size(-2), x2.size(-2)) > kFewRows && !onnx::is_tracing();
  if (p == 2 && (if_many ? are_many : mode.starts_with("use"))) {
    return apply(kOp, kSquareRoot, squared_distances(x1, x2));
  }

  // The loops run along the points of x2, whose coordinates are few.
  const Tensor a = x1.unsqueeze(-2);
  const Tensor b = x2.mT().contiguous().mT().unsqueeze(-3);
  const Shape shape = broadcast_shapes(kOp, a.shape(), b.shape());

  const auto total = [&](const Function& term, std::vector<Tensor> inputs) {
    return sum_of(kOp, term, first.dtype, std::move(inputs), {shape.size() - 1}).squeeze(-1);
  };
  if (p == 0 || p == 1) return total(p == 0 ? kDiffers : kGap, {a, b});
  if (p == 2) return apply(kOp, kSquareRoot, total(kSquaredGap, {a, b}));
  if (!std::isinf(p)) return apply(kOp, kRoot, total(kPowerOfGap, {a, b, a.new_full({}, p)}), p);
  const std::array<Argument, 2> points{array_of(kOp, a), array_of(kOp, b)};
  const Shape kept = join(shape.slice(0, shape.size() - 1), {1});
  const Tensor widest = onnx::noted(
      kOp, {&a, &b}, wrap(reduce({Op::Max, first.dtype, first.dtype, shape}, kept, kGap.rule(2).program(), points)),
      [&](onnx::Call& c) { return c.value_of(amax(abs(a - b), -1, {.keepdim = true})); });
  return a.requires_grad() || b.requires_grad() ? widest.squeeze(-1) + total(kWidestGap, {a, b, widest})
                                                : widest.squeeze(-1);
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, const CosineSimilarityOptions& options) {
  constexpr const char* kOp = "cosine_similarity";
  const Shape whole = broadcast_shapes(kOp, array_of(kOp, x1).shape, array_of(kOp, x2).shape);
  const DType dtype = promote(x1.dtype(), x2.dtype());
  require_floating(kOp, {.dtype = dtype});
  const int64_t axis = wrap_axis(kOp, options.dim, whole.size());
  const auto scale_of = [&](const Tensor& x) {
    Shape shape = join(Shape::filled(whole.size() - x.dim(), 1), x.shape());
    if (!shape.empty()) shape[axis] = whole[axis];
    return 1 / clamp_min(norm(x.to(dtype).expand(shape), 2, axis, {.keepdim = true}), options.eps);
  };
  std::vector inputs{x1, x2, scale_of(x1), scale_of(x2)};

  return sum_of(kOp, kCosineTerm, dtype, std::move(inputs), whole.empty() ? Shape() : Shape{axis}).squeeze(axis);
}

Tensor normalize(const Tensor& input, const NormalizeOptions& options) {
  return input / clamp_min(norm(input, options.p, options.dim, {.keepdim = true}), options.eps);
}

}  // namespace kiln
