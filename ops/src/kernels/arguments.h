#pragma once

#include <array>
#include <span>
#include <string_view>

#include "array.h"

/// Checks and conversions that the network operators share.
namespace kiln {

/// Depth, height and width. Operators of lower rank have leading axes of size 1.
using Triple = std::array<int64_t, 3>;

/// Sizes and options above this are refused, so that products of two cannot overflow.
inline constexpr int64_t kLargestOption = (int64_t{1} << 31) - 1;

/// One value for each of `rank` axes, each at least `least`. The leading axes get `absent`.
Triple per_axis(std::string_view op, std::string_view name, const Shape& values, int64_t rank, int64_t least,
                int64_t absent);
Shape last_axes(const Triple& values, int64_t rank);
constexpr int64_t volume(const Triple& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

void require_floating(std::string_view op, const Array& input);
/// Passes an undefined `other`, and any mix of float32 and bfloat16, since autocast chooses between those.
void require_type_of(std::string_view op, const Array& input, std::string_view name, const Array& other);
/// The same, and that it has one value for each channel.
void require_per_channel(std::string_view op, const Array& input, std::string_view name, const Array& other,
                         int64_t channels);
/// Whether [N, C, spatial...] has its batch dimension, which may be left out.
bool has_batch(std::string_view op, const Shape& shape, int64_t rank);

/// Whether oneDNN and the vector kernels take this array. The reference kernels take everything else.
bool is_accelerated(const Array& array);
/// As a float32 vector.
Array to_array(std::span<const double> values);
/// `array` if a kernel may write over it, else a new one with its strides.
Array reuse(const Array& array);

}  // namespace kiln
