#include "kernels/arguments.h"

#include <kiln/settings.h>

#include <algorithm>

namespace kiln {

Triple per_axis(std::string_view op, std::string_view name, const Shape& values, int64_t rank, int64_t least,
                int64_t absent) {
  require(values.size() == 1 || values.size() == rank, "{}: {} must be one number or a list of {}, but is {}", op, name,
          rank, values);
  Triple result{absent, absent, absent};
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t value = values[values.size() == 1 ? 0 : axis];
    require(value >= least, "{}: {} must be at least {}, but is {}", op, name, least, values);
    require(value <= kLargestOption, "{}: {} must be at most {}, but is {}", op, name, kLargestOption, values);
    result[3 - rank + axis] = value;
  }
  return result;
}

Shape last_axes(const Triple& values, int64_t rank) { return std::span<const int64_t>(values).last(rank); }

void require_floating(std::string_view op, const Array& input) {
  require(is_floating_point(input.dtype), "{}: the input must be float32 or float64, but is {}; convert it with to()",
          op, input.dtype);
}

void require_type_of(std::string_view op, const Array& input, std::string_view name, const Array& other) {
  require(!other.defined() || widened(other.dtype) == widened(input.dtype),
          "{}: {} must have the input's type, {}, but is {}", op, name, input.dtype, other.dtype);
}

void require_per_channel(std::string_view op, const Array& input, std::string_view name, const Array& other,
                         int64_t channels) {
  require_type_of(op, input, name, other);
  require(!other.defined() || other.shape == Shape{channels}, "{}: {} must have shape [{}], but has {}", op, name,
          channels, other.shape);
}

bool has_batch(std::string_view op, const Shape& shape, int64_t rank) {
  require(shape.size() == rank + 1 || shape.size() == rank + 2,
          "{}: the input must have {} dimensions, or {} without a batch, but has shape {}", op, rank + 2, rank + 1,
          shape);
  return shape.size() == rank + 2;
}

bool is_accelerated(const Array& array) { return is_real(array.dtype) && onednn_enabled() && array.numel() > 0; }

Array to_array(std::span<const double> values) {
  Array array = Array::empty({std::ssize(values)});
  std::ranges::copy(values, array.write<float>());
  return array;
}

Array reuse(const Array& array) {
  return array.is_disposable() ? array : Array::strided(array.shape, array.strides, array.dtype);
}

}  // namespace kiln
