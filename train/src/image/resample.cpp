#include "image/resample.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "array_math.h"
#include "dispatch.h"

namespace kiln::image {
namespace {

Array as_planes(const Array& pixels) {
  const auto [height, width] = size_of(pixels);
  return pixels.reshape({pixels.numel() / (height * width), height, width});
}

Shape resized_shape(const Array& pixels, Size size) {
  return join(pixels.shape.slice(0, pixels.rank() - 2), {size.height, size.width});
}

/// The source lines under each line's start, or its centre. In float32, whose rounding decides PyTorch's ties.
Lines nearest_lines(int64_t side, int64_t length, Filter filter) {
  const float offset = filter == Filter::NearestExact ? 0.5F : 0;
  const float step = static_cast<float>(side) / static_cast<float>(length);
  Lines lines(length);
  for (int64_t i = 0; i < length; ++i)
    lines[i] = std::min(static_cast<int64_t>((static_cast<float>(i) + offset) * step), side - 1);
  return lines;
}

double response(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::Bilinear) return std::max(0.0, 1 - x);
  // Keys's cubic, with a = -0.5.
  if (x < 1) return (((1.5 * x) - 2.5) * x * x) + 1;
  return x < 2 ? (((((-0.5 * x) + 2.5) * x) - 4) * x) + 2 : 0;
}

/// For each line of the result, the run of source lines that it is a weighted sum of.
struct Taps {
  std::vector<int64_t> first;
  std::vector<size_t> starts{0};  ///< In `weights`.
  std::vector<float> weights;

  Taps(int64_t side, int64_t length, Filter filter) {
    const double step = static_cast<double>(side) / static_cast<double>(length);
    const double stretch = std::max(step, 1.0);
    const double reach = (filter == Filter::Bilinear ? 1 : 2) * stretch;
    for (int64_t i = 0; i < length; ++i) {
      const double centre = (static_cast<double>(i) + 0.5) * step;
      first.push_back(std::max<int64_t>(std::llround(centre - reach), 0));
      const int64_t last = std::min<int64_t>(std::llround(centre + reach), side);
      for (int64_t line = first.back(); line < last; ++line) {
        weights.push_back(static_cast<float>(response(filter, (static_cast<double>(line) + 0.5 - centre) / stretch)));
      }
      const std::span own = std::span(weights).subspan(starts.back());
      const double total = std::accumulate(own.begin(), own.end(), 0.0);
      for (float& weight : own) weight = static_cast<float>(weight / total);
      starts.push_back(weights.size());
    }
  }

  std::span<const float> of(int64_t i) const { return {weights.data() + starts[i], weights.data() + starts[i + 1]}; }
};

/// `source` is [H, W, C] with dense rows, so that the vertical sums, which see the most pixels, run along memory.
template <class T, class Sum>
void filter_image(const Array& source, const Taps& rows, const Taps& columns, T* result) {
  const int64_t channels = source.shape[2];
  const int64_t height = std::ssize(rows.first);
  const int64_t width = std::ssize(columns.first);
  std::vector<Sum> line(source.shape[1] * channels);
  for (int64_t y = 0; y < height; ++y) {
    std::ranges::fill(line, 0);
    int64_t row = rows.first[y];
    for (const float weight : rows.of(y)) {
      const T* from = source.read<T>() + (row++ * source.strides[0]);
      std::transform(line.begin(), line.end(), from, line.begin(),
                     [=](Sum sum, T value) { return sum + (weight * static_cast<Sum>(value)); });
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t x = 0; x < width; ++x) {
        Sum sum = 0;
        int64_t column = columns.first[x];
        for (const float weight : columns.of(x)) sum += weight * line[(column++ * channels) + channel];
        if constexpr (std::is_integral_v<T>) sum = std::clamp<Sum>(sum + 0.5F, 0, 255);
        result[(((channel * height) + y) * width) + x] = static_cast<T>(sum);
      }
    }
  }
}

}  // namespace

Lines window(int64_t first, int64_t length, int64_t side, Border border) {
  Lines lines(length);
  std::iota(lines.begin(), lines.end(), first);
  for (int64_t& line : lines) {
    if (line >= 0 && line < side) continue;
    if (border == Border::Reflect && side > 1) {
      line = side - 1 - std::abs((std::abs(line) % (2 * (side - 1))) - (side - 1));
    } else {
      line = border == Border::Constant ? -1 : std::clamp<int64_t>(line, 0, side - 1);
    }
  }
  return lines;
}

Array gather(const Array& pixels, const Lines& rows, const Lines& columns, double fill) {
  const Array planes = as_planes(pixels);
  Array result = filled(resized_shape(pixels, {std::ssize(rows), std::ssize(columns)}), fill, pixels.dtype);
  dispatch_any(pixels.dtype, [&]<class T> {
    const T* source = planes.read<T>();
    const int64_t step = planes.strides[2];
    T* to = result.write<T>();
    for (int64_t plane = 0; plane < planes.shape[0]; ++plane) {
      for (const int64_t row : rows) {
        T* place = std::exchange(to, to + columns.size());
        if (row < 0) continue;
        const T* from = source + (plane * planes.strides[0]) + (row * planes.strides[1]);
        for (const int64_t column : columns) {
          if (column >= 0) *place = from[column * step];
          ++place;
        }
      }
    }
  });
  return result;
}

Array flip(const Array& pixels, bool vertically, bool horizontally) {
  const auto [height, width] = size_of(pixels);
  Lines rows = window(0, height, height);
  Lines columns = window(0, width, width);
  if (vertically) std::ranges::reverse(rows);
  if (horizontally) std::ranges::reverse(columns);
  return gather(pixels, rows, columns);
}

Filter filter_named(std::string_view op, const std::string& name) {
  if (name == "nearest") return Filter::Nearest;
  if (name == "nearest-exact") return Filter::NearestExact;
  if (name == "bicubic") return Filter::Bicubic;
  require(name == "bilinear",
          R"({}: interpolation must be "bilinear", "bicubic", "nearest" or "nearest-exact", but is {:?})", op, name);
  return Filter::Bilinear;
}

Array resize(const Array& pixels, Size size, Filter filter) {
  const Size whole = size_of(pixels);
  if (size == whole) return pixels;
  if (filter == Filter::Nearest || filter == Filter::NearestExact) {
    return gather(pixels, nearest_lines(whole.height, size.height, filter),
                  nearest_lines(whole.width, size.width, filter));
  }
  if (pixels.dtype == DType::BFloat16) return to_dtype(resize(widened(pixels), size, filter), pixels.dtype);
  require(pixels.dtype == DType::UInt8 || is_floating_point(pixels.dtype),
          R"(resizing an image of {} needs the interpolation "nearest" or "nearest-exact")", pixels.dtype);
  Array result = Array::empty(resized_shape(pixels, size), pixels.dtype);
  Array source = as_planes(pixels).permute({1, 2, 0});
  if (!source.select(0, 0).is_contiguous()) source = to_contiguous(source);
  const Taps rows(whole.height, size.height, filter);
  const Taps columns(whole.width, size.width, filter);
  if (pixels.dtype == DType::UInt8) {
    filter_image<uint8_t, float>(source, rows, columns, result.write<uint8_t>());
  } else {
    dispatch_float(pixels.dtype, [&]<class T> { filter_image<T, T>(source, rows, columns, result.write<T>()); });
  }
  return result;
}

}  // namespace kiln::image
