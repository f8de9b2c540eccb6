#include "shapes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <ostream>

namespace kiln {
namespace {

void check_rank(int64_t rank) {
  require(rank <= Shape::kMaxRank, "a tensor has at most {} dimensions, but {} were asked for", Shape::kMaxRank, rank);
}

}  // namespace

Shape::Shape(std::span<const int64_t> values) : size_(std::ssize(values)) {
  check_rank(size_);
  std::ranges::copy(values, begin());
}

Shape Shape::filled(int64_t count, int64_t value) {
  Shape shape;
  for (int64_t i = 0; i < count; ++i) shape.push_back(value);
  return shape;
}

void Shape::insert(int64_t index, int64_t value) {
  check_rank(size_ + 1);
  for (int64_t i = size_++; i > index; --i) (*this)[i] = (*this)[i - 1];
  (*this)[index] = value;
}

void Shape::erase(int64_t index) {
  std::copy(begin() + index + 1, end(), begin() + index);
  --size_;
}

bool Shape::operator==(const Shape& other) const {
  // Not std::equal, whose call of memcmp takes longer than these few comparisons.
  for (int64_t i = 0; i < size_; ++i) {
    if ((*this)[i] != other[i]) return false;
  }
  return size_ == other.size_;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", ")); }

std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }

void check_shape(std::string_view op, const Shape& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 56;
  int64_t product = 1;
  for (const int64_t size : shape) {
    require(size >= 0, "{}: sizes cannot be negative, but the shape is {}", op, shape);
    const bool overflows = __builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product);
    require(!overflows && product <= kMostElements, "{}: the shape {} has more than 2^56 elements", op, shape);
  }
}

int64_t wrap_axis(std::string_view op, int64_t axis, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  require(axis >= -count && axis < count, "{}: dim must be from {} to {} for a tensor of {} dimensions, but is {}", op,
          -count, count - 1, rank, axis);
  return axis < 0 ? axis + count : axis;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (int64_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[result.size() - shorter.size() + i];
    require(size == shorter[i] || size == 1 || shorter[i] == 1,
            "{}: the shapes {} and {} do not broadcast: counted from the end, sizes must be equal or 1", op, a, b);
    if (size == 1) size = shorter[i];
  }
  return result;
}

Shape index_of(int64_t element, const Shape& shape) {
  Shape index = shape;
  for (int64_t axis = shape.size() - 1; axis >= 0; element /= shape[axis--]) index[axis] = element % shape[axis];
  return index;
}

Shape join(Shape front, const Shape& back) {
  for (const int64_t value : back) front.push_back(value);
  return front;
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t step = 1;
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

Shape channels_last_strides(const Shape& shape) {
  Shape axes{0};
  for (int64_t axis = 2; axis < shape.size(); ++axis) axes.push_back(axis);
  axes.push_back(1);
  return strides_in_order(shape, axes);
}

Shape axes_by_stride(const Shape& shape, const Shape& strides) {
  Shape axes = shape;
  std::iota(axes.begin(), axes.end(), 0);
  // An axis of size 1 or stride 0 says nothing about the order, so it keeps its place.
  const auto tells = [&](int64_t axis) { return shape[axis] > 1 && strides[axis] != 0; };
  for (int64_t i = 0; i < axes.size(); ++i) {
    for (int64_t j = i + 1; j < axes.size(); ++j) {
      if (tells(axes[i]) && tells(axes[j]) && strides[axes[j]] > strides[axes[i]]) std::swap(axes[i], axes[j]);
    }
  }
  return axes;
}

Shape strides_in_order(const Shape& shape, const Shape& axes) {
  Shape strides = shape;
  int64_t step = 1;
  for (int64_t i = axes.size() - 1; i >= 0; --i) {
    strides[axes[i]] = step;
    step *= std::max<int64_t>(shape[axes[i]], 1);
  }
  return strides;
}

std::optional<Shape> view_strides(const Shape& shape, const Shape& strides, const Shape& new_shape) {
  Shape result = contiguous_strides(new_shape);
  if (shape.numel() <= 1) return result;
  // From the back, each run of old axes that is evenly spaced in memory must be tiled exactly by new axes.
  int64_t old_axis = shape.size() - 1;
  int64_t left_in_run = 1;
  int64_t step = 1;
  for (int64_t axis = new_shape.size() - 1; axis >= 0; --axis) {
    if (left_in_run == 1 && new_shape[axis] > 1) {
      while (shape[old_axis] == 1) --old_axis;
      step = strides[old_axis];
      while (old_axis >= 0 && (shape[old_axis] == 1 || strides[old_axis] == step * left_in_run)) {
        left_in_run *= shape[old_axis--];
      }
    }
    if (left_in_run % new_shape[axis] != 0) return std::nullopt;
    result[axis] = step;
    step *= new_shape[axis];
    left_in_run /= new_shape[axis];
  }
  return result;
}

}  // namespace kiln

fmt::appender fmt::formatter<kiln::Shape>::format(const kiln::Shape& shape, format_context& context) {
  return fmt::format_to(context.out(), "{}", kiln::to_string(shape));
}

fmt::appender fmt::formatter<kiln::DType>::format(kiln::DType dtype, format_context& context) {
  return fmt::format_to(context.out(), "{}", kiln::to_string(dtype));
}
