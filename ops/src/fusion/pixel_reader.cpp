#include "fusion/pixel_reader.h"

#include <algorithm>

#include "array_math.h"
#include "kernels/arguments.h"
#include "parallel.h"
#include "profile.h"

namespace kiln::fusion {

PixelReader::PixelReader(const Array& array)
    : shape_(array.shape), channels_(array.shape[1]), backward_(gradient_recipe(array)) {
  if (backward_) {
    terms_.emplace(backward_->terms());
    factors_.emplace(backward_->repeated_factors());
    source_ = backward_->x.read<float>();
    upstream_ = backward_->dy.read<float>();
    return;
  }
  forward_ = is_cheap_to_read(array) ? affine_recipe(array) : Recipe{array};
  source_ = forward_.source.read<float>();
  const Epilogue& epilogue = forward_.epilogue;
  if (epilogue.scale.defined()) {
    affine_.emplace(channels_, epilogue.scale.read<float>(), epilogue.shift.read<float>(), epilogue.activation.clamp());
  }
}

const float* PixelReader::read(int64_t first_pixel, int64_t pixels, float* scratch) const {
  const int64_t first = first_pixel * channels_;
  if (terms_ && factors_) {
    terms_->combine(first, pixels * channels_, *factors_, scratch);
  } else if (affine_) {
    (*affine_)(source_ + first, nullptr, scratch, pixels * channels_);
  } else {
    return source_ + first;
  }
  return scratch;
}

void PixelReader::look_ahead(int64_t first_pixel, int64_t pixels, Lookahead& lookahead) const {
  const int64_t first = first_pixel * channels_;
  const int64_t count = std::min(pixels * channels_, shape_.numel() - first);
  lookahead.add(source_, first, count);
  lookahead.add(upstream_, first, count);
}

void PixelReader::read_padded(int64_t image, int64_t first_row, int64_t rows, int64_t left, int64_t width,
                              float* to) const {
  const int64_t height = shape_[2];
  const int64_t inside = std::clamp<int64_t>(width - left, 0, shape_[3]);
  for (int64_t row = first_row; row < first_row + rows; ++row, to += width * channels_) {
    if (row < 0 || row >= height || inside == 0) {
      std::fill_n(to, width * channels_, 0);
      continue;
    }
    float* start = std::fill_n(to, left * channels_, 0);
    const float* values = read(((image * height) + row) * shape_[3], inside, start);
    if (values != start) std::copy_n(values, inside * channels_, start);
    std::fill(start + (inside * channels_), to + (width * channels_), 0);
  }
}

Array channel_sums(const Array& array) {
  const int64_t channels = array.shape[1];
  if (!is_accelerated(array)) {
    return sum_to(array, join({channels}, Shape::filled(array.rank() - 2, 1))).reshape({channels});
  }
  const PixelReader reader(array);
  const profile::Span span({"sum", "", "kiln:channels"}, array.shape);
  channelwise::SharedTotals totals(channels);
  const int64_t band = ceil_div(kGrain / 4, channels);
  Partition(array.numel() / channels, 8 * band).run([&](int64_t part, int64_t begin, int64_t end) {
    const Buffer scratch = Buffer::floats(band * channels);
    for (int64_t first = begin; first < end; first += band) {
      const int64_t pixels = std::min(band, end - first);
      totals.of(part).add_values(reader.read(first, pixels, scratch.data<float>()), pixels * channels);
    }
  });
  Array sums = Array::empty({channels});
  std::ranges::copy(totals.result().first, sums.write<float>());
  return sums;
}

}  // namespace kiln::fusion
