#include "math/plan.h"

namespace kiln {

Plan::Plan(const char* name, const Tensor& input, const Shape& dims, bool keepdim)
    : op(name), before(array_of(name, input).shape), kept(before) {
  std::array<bool, Shape::kMaxRank> is_reduced{};
  is_reduced.fill(dims.empty());
  for (const int64_t dim : dims) {
    const bool again = std::exchange(is_reduced[wrap_axis(op, dim, before.size())], true);
    require(!again, "{}: {} names a dimension twice", op, dims);
  }

  for (int64_t axis = 0; axis < before.size(); ++axis) {
    (is_reduced[axis] ? reduced : order).push_back(axis);
    if (is_reduced[axis]) count *= std::exchange(kept[axis], 1);
    if (keepdim || !is_reduced[axis]) after.push_back(kept[axis]);
  }
  order = join(order, reduced);
}

Plan::Plan(const char* name, const Tensor& input, const Shape& dims, const ReduceOptions& options)
    : Plan(name, input, dims, options.keepdim) {
  require(!options.dtype, "{}: it takes no dtype; convert the input with to()", name);
}

DType total_dtype(DType input, std::optional<DType> wanted) {
  if (wanted) return effective_dtype(*wanted);
  return is_floating_point(input) ? input : DType::Int64;
}

}  // namespace kiln
