#include <kiln/ops/matmul.h>

#include "array_math.h"
#include "kernels/arguments.h"
#include "linear/product.h"
#include "primitive.h"
#include "recorder.h"
#include "reference_check.h"

namespace kiln {
namespace {

using cache::SignatureCache;

constexpr const char* kOp = "matmul";

auto& forward_cache = SignatureCache::create(kOp, "forward");
auto& backward_cache = SignatureCache::create(kOp, "backward");

/// The fast kernels take contiguous matrices and their transposes.
Array plain_or_transposed(const Array& stack) {
  return stack.transpose(1, 2).is_contiguous() ? stack : to_contiguous(stack);
}

dnnl::memory::desc stack_desc(const Array& stack) {
  using enum dnnl::memory::format_tag;
  return {to_dims(stack.shape), dnnl::memory::data_type::f32, stack.is_contiguous() ? abc : acb};
}

/// [B, M, K] times [B, K, N].
Array multiply(SignatureCache& cache, const Array& left, const Array& right) {
  Array result = Array::empty({left.shape[0], left.shape[1], right.shape[2]}, left.dtype);
  if (!is_accelerated(left) || !is_accelerated(right)) {
    for (int64_t i = 0; i < result.shape[0] && result.numel() > 0; ++i) {
      copy(result.select(0, i), product::reference(left.select(0, i), right.select(0, i), {}));
    }
    return result;
  }
  const Array a = plain_or_transposed(left);
  const Array b = plain_or_transposed(right);
  const auto make = [&] {
    const auto describe = [&](const auto& engine, const auto& attributes) {
      return dnnl::matmul::primitive_desc(engine, stack_desc(a), stack_desc(b), stack_desc(result), attributes);
    };
    return Primitive(cache, describe, 2.0 * static_cast<double>(a.numel()) * static_cast<double>(b.shape[2]));
  };
  cached(cache, cache::Signature(a.shape, b.shape, a.is_contiguous(), b.is_contiguous()), make)
      ->run({{DNNL_ARG_SRC, a.read<float>()},
             {DNNL_ARG_WEIGHTS, b.read<float>()},
             {DNNL_ARG_DST, result.write<float>()}});
  return result;
}

Tensor stacked_product(const Tensor& left, const Tensor& right) {
  if (reference_check::applies(left)) {
    return reference_check::run(kOp, {left, right}, [](const auto& x) { return stacked_product(x[0], x[1]); });
  }
  autograd::Recorder record(kOp, {&left, &right});
  const Array& a = array_of(kOp, left);
  const Array& b = array_of(kOp, right);
  record.save({record.if_needed(1, a), record.if_needed(0, b)});
  return record.finish(multiply(forward_cache, a, b), [](autograd::Backward& pass) {
    const Array dy = plain_or_transposed(pass.grad());
    if (pass.needs(0)) pass.set(0, multiply(backward_cache, dy, pass.saved(1).transpose(1, 2)));
    if (pass.needs(1)) pass.set(1, multiply(backward_cache, pass.saved(0).transpose(1, 2), dy));
  });
}

}  // namespace

Tensor matmul(const Tensor& input, const Tensor& other) {
  const Array& a = array_of(kOp, input);
  const Array& b = array_of(kOp, other);
  require_floating(kOp, a);
  require_type_of(kOp, a, "other", b);
  require(
      a.rank() > 0 && b.rank() > 0 && a.shape.back() == b.shape[std::max<int64_t>(b.rank() - 2, 0)],
      "matmul: the rows of the first tensor must be as long as the columns of the second, but the shapes are {} and {}",
      a.shape, b.shape);
  if (b.rank() == 1) return matmul(input, other.unsqueeze(1)).squeeze(-1);
  if (a.rank() == 1) return matmul(input.unsqueeze(0), other).squeeze(-2);

  const int64_t rows = a.shape[a.rank() - 2];
  const int64_t depth = a.shape.back();
  const int64_t columns = b.shape.back();
  const Shape batch =
      broadcast_shapes("matmul (batch dimensions)", a.shape.slice(0, a.rank() - 2), b.shape.slice(0, b.rank() - 2));
  const Shape shape = join(batch, {rows, columns});
  check_shape(kOp, shape);
  if (b.shape.slice(0, b.rank() - 2).numel() == 1) {
    // One matrix on the right makes it one tall product.
    return stacked_product(input.reshape({1, batch.numel() * rows, depth}), other.reshape({1, depth, columns}))
        .reshape(shape);
  }
  const auto stacked = [&](const Tensor& tensor, const Shape& matrix) {
    return tensor.expand(join(batch, matrix)).reshape(join({batch.numel()}, matrix));
  };
  return stacked_product(stacked(input, {rows, depth}), stacked(other, {depth, columns})).reshape(shape);
}

}  // namespace kiln
