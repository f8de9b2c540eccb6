#pragma once

#include <kiln/dtype.h>
#include <kiln/shape.h>

#include <optional>

#include "require.h"

namespace kiln {

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

/// Throws if a size is negative, or if so many elements could not be addressed.
void check_shape(std::string_view op, const Shape& shape);
/// Turns a negative axis into one from the front. As in PyTorch, a scalar has the axes 0 and -1.
int64_t wrap_axis(std::string_view op, int64_t axis, int64_t rank);
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
/// The indices of the element that comes at this place in their order.
Shape index_of(int64_t element, const Shape& shape);
Shape join(Shape front, const Shape& back);

Shape contiguous_strides(const Shape& shape);
/// The strides of [N, C, ...] stored as [N, ..., C].
Shape channels_last_strides(const Shape& shape);
/// The axes from the largest stride to the smallest.
Shape axes_by_stride(const Shape& shape, const Shape& strides);
/// Strides without gaps that put `axes` in that order in memory, outermost first.
Shape strides_in_order(const Shape& shape, const Shape& axes);
/// The strides that show the same elements, in the same order, in `new_shape`, if there are any.
std::optional<Shape> view_strides(const Shape& shape, const Shape& strides, const Shape& new_shape);

}  // namespace kiln

// These take no options and are not inline. fmt's own formatter of text would take a second to compile in each file.
template <>
struct fmt::formatter<kiln::Shape> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static appender format(const kiln::Shape& shape, format_context& context);
};
template <>
struct fmt::formatter<kiln::DType> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static appender format(kiln::DType dtype, format_context& context);
};
template <>
struct fmt::formatter<kiln::IntOrList> : formatter<kiln::Shape> {};
