#pragma once

#include <string>
#include <vector>

#include "array.h"

/// Moving and resampling the pixels of arrays of shape [..., H, W] that are not empty, on the calling thread.
namespace kiln::image {

struct Size {
  int64_t height;
  int64_t width;

  bool operator==(const Size&) const = default;
};

inline Size size_of(const Array& pixels) { return {pixels.shape[pixels.rank() - 2], pixels.shape.back()}; }

/// For each row or column of a result, that of the source, or -1 for none.
using Lines = std::vector<int64_t>;

enum class Border { Constant, Edge, Reflect };

/// `length` lines from `first` on, which may lie outside the source's `side`.
Lines window(int64_t first, int64_t length, int64_t side, Border border = Border::Constant);
Array gather(const Array& pixels, const Lines& rows, const Lines& columns, double fill = 0);
Array flip(const Array& pixels, bool vertically, bool horizontally);

enum class Filter { Nearest, NearestExact, Bilinear, Bicubic };

Filter filter_named(std::string_view op, const std::string& name);
/// When shrinking, the filter widens to cover every source pixel. Integers are rounded.
Array resize(const Array& pixels, Size size, Filter filter);

}  // namespace kiln::image
