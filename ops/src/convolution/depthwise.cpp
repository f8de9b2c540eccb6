// Convolution in groups that are narrower than a vector, so that each lane has weights of its own. It is bound by
// memory, so it goes row by row, and backward gives both gradients in one pass.

#include <algorithm>
#include <vector>

#include "array_math.h"
#include "convolution/depthwise_rows.h"
#include "convolution/kernels.h"
#include "derived.h"
#include "fusion/pixel_reader.h"
#include "kernels/gemm.h"
#include "kernels/partial_sums.h"
#include "packed.h"
#include "profile.h"

namespace kiln::conv {
namespace {

using depthwise::Tap;
using fusion::PixelReader;

depthwise::Group group_of(const ConvGeometry& g) { return {g.group_inputs(), g.taps()}; }

/// The last few rows that were asked of an array, each with its padding.
class RecentRows {
 public:
  RecentRows(const PixelReader& reader, int64_t count, int64_t left, int64_t width, int64_t channels)
      : reader_(&reader),
        left_(left),
        width_(width),
        pitch_(round_up(width * channels, 16)),
        held_(count, {-1, -1}),
        rows_(Buffer::floats(count * pitch_)) {}

  /// Valid until a row that is `count` or more away is asked for.
  const float* at(int64_t image, int64_t row) {
    const int64_t count = std::ssize(held_);
    const int64_t slot = ((row % count) + count) % count;
    float* values = rows_.data<float>() + (slot * pitch_);
    if (std::exchange(held_[slot], {image, row}) != std::pair(image, row)) {
      reader_->read_padded(image, row, 1, left_, width_, values);
    }
    return values;
  }

 private:
  const PixelReader* reader_;
  int64_t left_;
  int64_t width_;
  int64_t pitch_;
  std::vector<std::pair<int64_t, int64_t>> held_;
  Buffer rows_;
};

/// The taps of each output row.
class InputTaps {
 public:
  InputTaps(const ConvGeometry& g, const PixelReader& x)
      : g_(g), rows_(x, g.kernel[1], g.padding[2], ((g.out[2] - 1) * g.stride[2]) + g.kernel[2], g.in_channels) {}

  depthwise::Row of(int64_t image, int64_t row) {
    taps_.clear();
    for (int64_t i = 0; i < g_.kernel[1]; ++i) {
      const float* pixels = rows_.at(image, (row * g_.stride[1]) + i - g_.padding[1]);
      for (int64_t j = 0; j < g_.kernel[2]; ++j) taps_.push_back({pixels + (j * g_.in_channels), std::ssize(taps_)});
    }
    return {taps_, g_.kernel[2], g_.stride[2], g_.out[2], g_.in_channels, group_of(g_)};
  }

 private:
  ConvGeometry g_;
  RecentRows rows_;
  std::vector<Tap> taps_;
};

/// The rows of `dy`, and the taps that lead from them back to the input.
class GradientRows {
 public:
  GradientRows(const ConvGeometry& g, const PixelReader& dy)
      : g_(g),
        left_(g.kernel[2]),
        rows_(dy, g.kernel[1] + 1, left_, left_ + std::max(g.out[2], ceil_div(g.in[2] + g.padding[2], g.stride[2])),
              g.in_channels) {}

  const float* at(int64_t image, int64_t row) { return rows_.at(image, row) + (left_ * g_.in_channels); }

  void write_input_row(int64_t image, int64_t row, const float* weights, float* dx) {
    const int64_t stride = g_.stride[2];
    // Pixels that are a stride apart have the same taps.
    for (int64_t phase = 0; phase < std::min(stride, g_.in[2]); ++phase) {
      taps_.clear();
      for (int64_t i = (row + g_.padding[1]) % g_.stride[1]; i < g_.kernel[1]; i += g_.stride[1]) {
        const int64_t source = (row + g_.padding[1] - i) / g_.stride[1];
        if (source < 0 || source >= g_.out[1]) continue;
        const float* pixels = at(image, source);
        for (int64_t j = (phase + g_.padding[2]) % stride; j < g_.kernel[2]; j += stride) {
          taps_.push_back({pixels + ((phase + g_.padding[2] - j) / stride * g_.in_channels), (i * g_.kernel[2]) + j});
        }
      }
      std::ranges::reverse(taps_);
      const int64_t run = ceil_div(g_.kernel[2] - ((phase + g_.padding[2]) % stride), stride);
      depthwise::weigh({taps_, run, 1, ceil_div(g_.in[2] - phase, stride), g_.in_channels, group_of(g_)}, weights,
                       dx + (phase * g_.in_channels), stride * g_.in_channels);
    }
  }

 private:
  ConvGeometry g_;
  int64_t left_;
  RecentRows rows_;
  std::vector<Tap> taps_;
};

Partition output_rows(const ConvGeometry& g) {
  return {g.batch * g.out[1], kGrain / (g.out[2] * g.in_channels * g.group_inputs())};
}

/// For each output channel, or with `by_input` for each input channel.
Buffer by_tap(const ConvGeometry& g, const Array& weight, bool by_input) {
  const int64_t members = g.group_inputs();
  const int64_t size = members * g.taps();
  const PackedInput plain(widened(weight), nullptr);
  Buffer result = Buffer::floats(size * g.in_channels);
  if (!by_input || members == 1) {
    gemm::transpose(plain.data(), size, g.in_channels, size, result.data<float>(), g.in_channels);
    return result;
  }
  for (int64_t output = 0; output < g.in_channels; ++output) {
    float* to = result.data<float>() + (output % members * g.taps() * g.in_channels) + (output / members * members);
    gemm::transpose(plain.data() + (output * size), g.taps(), members, g.taps(), to, g.in_channels);
  }
  return result;
}

Array forward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& bias,
              const fusion::Epilogue& epilogue) {
  const PixelReader reader(x);
  const profile::Span span({"convolution", "forward", "kiln:depthwise"}, x.shape, g.flops());
  const auto weights =
      derived::get_if(g.inference, {weight}, cache::Signature(), [&] { return by_tap(g, weight, false); });
  fusion::PixelWriter y(Array::channels_last(g.output_shape(), g.out_type), bias, epilogue);
  output_rows(g).run([&](int64_t part, int64_t begin, int64_t end) {
    InputTaps taps(g, reader);
    const Buffer scratch = y.scratch_for(g.out[2]);
    for (int64_t row = begin; row < end; ++row) {
      float* values = y.place_of(row * g.out[2], scratch);
      depthwise::weigh(taps.of(row / g.out[1], row % g.out[1]), weights->data<float>(), values, g.in_channels);
      y.written(part, row * g.out[2], g.out[2], values);
    }
  });
  return std::move(y).finish();
}

Gradients backward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& dy) {
  const PixelReader upstream(dy);
  const auto reader = x.defined() ? std::optional<PixelReader>(x) : std::nullopt;
  const profile::Span span({"convolution", "backward", "kiln:depthwise"}, g.input_shape(),
                           g.flops() * (x.defined() && weight.defined() ? 2 : 1));
  Gradients result;
  const Buffer weights = weight.defined() ? by_tap(g, weight, true) : Buffer();
  auto dx = weights ? std::optional(fusion::gradient_writer(g.input_shape(), g.in_type, x)) : std::nullopt;
  const Partition partition = output_rows(g);
  const int64_t size = g.group_inputs() * g.taps();
  const PartialSums sums(partition, size * g.in_channels);
  partition.run([&](int64_t part, int64_t begin, int64_t end) {
    GradientRows gradient(g, upstream);
    auto taps = reader ? std::optional<InputTaps>(std::in_place, g, *reader) : std::nullopt;
    float* sum = sums.zeroed(part);
    const Buffer scratch = dx ? dx->scratch_for(g.in[2]) : Buffer();
    for (int64_t task = begin; task < end; ++task) {
      const auto [image, row] = std::div(task, g.out[1]);
      if (taps) depthwise::add_products(taps->of(image, row), gradient.at(image, row), sum);
      const int64_t last = row + 1 == g.out[1] ? g.in[1] : std::min(g.in[1], (row + 1) * g.stride[1]);
      for (int64_t input_row = row * g.stride[1]; dx && input_row < last; ++input_row) {
        const int64_t first = ((image * g.in[1]) + input_row) * g.in[2];
        float* values = dx->place_of(first, scratch);
        gradient.write_input_row(image, input_row, weights.data<float>(), values);
        dx->written(part, first, g.in[2], values);
      }
    }
  });
  if (dx) result.input = std::move(*dx).finish();
  if (!reader) return result;
  result.weight = Array::empty(g.weight_shape());
  gemm::transpose(sums.total(), g.in_channels, size, g.in_channels, result.weight.write<float>(), size);
  return result;
}

}  // namespace

const Kernel kDepthwise{forward, backward};

}  // namespace kiln::conv
