#include "fusion/pixel_reader.h"

#include <algorithm>
#include <cstring>

#include "array_math.h"
#include "elementwise/vector_loops.h"
#include "kernels/arguments.h"
#include "parallel.h"
#include "profile.h"

namespace kiln::fusion {

PixelReader::PixelReader(const Array& array, bool is_last_read)
    : shape_(array.shape), channels_(array.shape[1]), backward_(gradient_recipe(array)) {
  if (backward_) {
    terms_.emplace(backward_->terms());
    factors_.emplace(backward_->repeated_factors());
    source_ = backward_->x.read_reals();
    upstream_ = backward_->dy.read_reals();
    return;
  }
  if (elementwise::is_cheap_to_repeat(array) || (is_last_read && elementwise::is_deferred(array))) {
    formula_.emplace(array);
    sweep_.emplace(formula_->program(), DType::Float32, array, formula_->arguments());
    return;
  }
  forward_ = is_cheap_to_read(array) ? affine_recipe(array) : Recipe{array};
  source_ = forward_.source.read_reals();
  const Epilogue& epilogue = forward_.epilogue;
  if (epilogue.scale.defined()) {
    affine_.emplace(channels_, epilogue.scale.read<float>(), epilogue.shift.read<float>(), epilogue.activation.clamp());
  }
}

ConstReals PixelReader::view(int64_t first_pixel, int64_t pixels, Reals scratch) const {
  const int64_t first = first_pixel * channels_;
  if (terms_ && factors_) {
    terms_->combine(first, pixels * channels_, *factors_, scratch);
  } else if (sweep_) {
    sweep_->run(first, first + (pixels * channels_), scratch);
  } else if (affine_) {
    (*affine_)(source_ + first, nullptr, scratch, pixels * channels_);
  } else {
    return source_ + first;
  }
  return scratch;
}

const float* PixelReader::read(int64_t first_pixel, int64_t pixels, float* scratch) const {
  const ConstReals values = view(first_pixel, pixels, scratch);
  if (!values.is_narrow()) return values.floats();
  elementwise::copy_reals(scratch, values, pixels * channels_);
  return scratch;
}

void PixelReader::look_ahead(int64_t first_pixel, int64_t pixels, Lookahead& lookahead) const {
  const int64_t first = first_pixel * channels_;
  const int64_t count = std::min(pixels * channels_, shape_.numel() - first);
  for (const auto& [input, number] : formula_ ? formula_->arguments() : std::span<const elementwise::Argument>()) {
    if (input != nullptr && is_real(input->dtype) && input->shape == shape_ && input->is_channels_last())
      lookahead.add(input->read_reals(), first, count);
  }
  lookahead.add(source_, first, count);
  lookahead.add(upstream_, first, count);
}

void PixelReader::read_padded(int64_t image, int64_t first_row, int64_t rows, int64_t left, int64_t width,
                              Reals to) const {
  const auto clear = [&](Reals from, int64_t pixels) {
    std::memset(from.bytes(), 0, pixels * channels_ * from.element_size());
  };
  const int64_t height = shape_.size() > 3 ? shape_[shape_.size() - 2] : 1;
  const int64_t skipped = std::max<int64_t>(-left, 0);
  left += skipped;
  const int64_t inside = std::max<int64_t>(std::min(width - left, shape_.back() - skipped), 0);
  for (int64_t row = first_row; row < first_row + rows; ++row, to += width * channels_) {
    if (row < 0 || row >= height || inside == 0) {
      clear(to, width);
      continue;
    }
    clear(to, left);
    const Reals start = to + (left * channels_);
    const ConstReals values = view((((image * height) + row) * shape_.back()) + skipped, inside, start);
    if (values.dtype() != start.dtype()) {
      elementwise::copy_reals(start, values, inside * channels_);
    } else if (values.bytes() != start.bytes()) {
      std::memcpy(start.bytes(), values.bytes(), inside * channels_ * start.element_size());
    }
    clear(start + (inside * channels_), width - left - inside);
  }
}

Array in_memory(const Array& array, bool is_forward) {
  if (elementwise::is_cheap_to_repeat(array) && !(is_forward && elementwise::was_repeated(array)))
    return elementwise::evaluated(array);
  if (is_cheap_to_read(array)) {
    const auto [source, epilogue] = affine_recipe(array);
    return apply(epilogue, source);
  }
  array.materialize();
  return array;
}

Array in_bfloat16(const Array& array, bool is_forward) {
  return array.dtype == DType::BFloat16 ? in_memory(array, is_forward) : narrowed(as_formula(array));
}

Array channel_sums(const Array& array) {
  const int64_t channels = array.shape[1];
  if (!is_accelerated(array)) {
    return sum_to(array, join({channels}, Shape::filled(array.rank() - 2, 1))).reshape({channels});
  }
  channelwise::SharedTotals totals(channels);
  if (!gradient_recipe(array)) {
    if (!elementwise::is_deferred(array)) array.materialize();
    const profile::Span span({"sum", "", "kiln:channels"}, array.shape);
    elementwise::for_each_piece(array, channels,
                                [&](int64_t part, int64_t /*first*/, int64_t count, const float* values) {
                                  totals.of(part).add_values(values, count);
                                });
    return to_array(totals.result().first);
  }
  const PixelReader reader(array);
  const profile::Span span({"sum", "", "kiln:channels"}, array.shape);
  const int64_t band = ceil_div(kGrain / 4, channels);
  Partition(array.numel() / channels, 8 * band).run([&](int64_t part, int64_t begin, int64_t end) {
    const Buffer scratch = Buffer::floats(band * channels);
    for (int64_t first = begin; first < end; first += band) {
      const int64_t pixels = std::min(band, end - first);
      totals.of(part).add_values(reader.read(first, pixels, scratch.data<float>()), pixels * channels);
    }
  });
  return to_array(totals.result().first);
}

}  // namespace kiln::fusion
