// A 1x1 convolution is a matrix product over pixels. Bands of them go through every step while they are in the cache.

#include "convolution/kernels.h"
#include "derived.h"
#include "fusion/pixel_reader.h"
#include "kernels/gemm.h"
#include "kernels/partial_sums.h"
#include "packed.h"
#include "profile.h"

namespace kiln::conv {
namespace {

struct Bands {
  explicit Bands(const ConvGeometry& g)
      : length(std::clamp<int64_t>(32768 / (g.in_channels + g.out_channels) / 24 * 24, 96, 384)),
        partition(g.batch * volume(g.in), 4 * kGrain / (g.in_channels * g.out_channels)) {}

  /// Calls `body(first pixel, count)` for bands of about the same length.
  void cover(int64_t begin, int64_t end, FunctionRef<void(int64_t, int64_t)> body) const {
    const int64_t even = round_up(ceil_div(end - begin, ceil_div(end - begin, length)), 6);
    for (int64_t first = begin; first < end; first += even) body(first, std::min(even, end - first));
  }

  int64_t length;
  Partition partition;
};

/// The right-hand matrix of a product, in panels.
class Panels {
 public:
  /// `transposed` says that `values` is [columns, depth].
  Panels(const float* values, int64_t depth, int64_t columns, bool transposed)
      : depth_(depth), columns_(columns), packed_(Buffer::floats(depth * round_up(columns, width_))) {
    parallel_for(ceil_div(columns, width_), kGrain / (depth * width_), [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * width_; first < end * width_; first += width_) {
        const int64_t count = std::min(width_, columns - first);
        float* panel = packed_.data<float>() + (first * depth);
        if (transposed) {
          gemm::transpose(values + (first * depth), depth, count, depth, panel, width_);
        } else {
          for (int64_t k = 0; k < depth; ++k) std::copy_n(values + (k * columns) + first, count, panel + (k * width_));
        }
      }
    });
  }

  void multiply(const float* a, int64_t rows, float* c, Lookahead& next) const {
    // A stretch of one panel stays in the first-level cache.
    const int64_t stretch = ceil_div(depth_, ceil_div(depth_ * width_, 5120));
    for (int64_t k = 0; k < depth_; k += stretch) {
      gemm::multiply({.rows = rows,
                      .columns = columns_,
                      .depth = std::min(stretch, depth_ - k),
                      .a = a + k,
                      .a_rows = {depth_},
                      .b = packed_.data<float>() + (k * width_),
                      .b_step = width_,
                      .b_panel = depth_ * width_,
                      .c = c,
                      .c_rows = {columns_},
                      .accumulate = k > 0,
                      .lookahead = &next});
    }
  }

 private:
  int64_t width_ = gemm::panel_width();
  int64_t depth_;
  int64_t columns_;
  Buffer packed_;
};

Array forward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& bias,
              const fusion::Epilogue& epilogue) {
  const fusion::PixelReader reader(x);
  const profile::Span span({"convolution", "forward", "kiln:pointwise"}, x.shape, g.flops());
  const auto panels = derived::get_if(g.inference, {weight}, cache::Signature(), [&] {
    return Panels(PackedInput(weight, nullptr).data(), g.in_channels, g.out_channels, true);
  });
  fusion::PixelWriter writer(Array::channels_last(g.output_shape()), bias, epilogue);
  const Bands bands(g);
  bands.partition.run([&](int64_t part, int64_t begin, int64_t end) {
    const Buffer scratch = Buffer::floats(bands.length * g.in_channels);
    bands.cover(begin, end, [&](int64_t first, int64_t count) {
      Lookahead next = gemm::lookahead(count * g.in_channels * g.out_channels);
      reader.look_ahead(first + count, count, next);
      writer.look_ahead(first + count, count, next);
      panels->multiply(reader.read(first, count, scratch.data<float>()), count,
                       writer.data() + (first * g.out_channels), next);
      writer.written(part, first, count);
    });
  });
  return std::move(writer).finish();
}

Gradients backward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& dy) {
  const fusion::PixelReader upstream(dy);
  const auto reader = x.defined() ? std::optional<fusion::PixelReader>(x) : std::nullopt;
  const profile::Span span({"convolution", "backward", "kiln:pointwise"}, g.input_shape(),
                           g.flops() * (x.defined() && weight.defined() ? 2 : 1));
  Gradients result;
  std::optional<Panels> panels;
  std::optional<fusion::PixelWriter> dx;
  if (weight.defined()) {
    panels.emplace(PackedInput(weight, nullptr).data(), g.out_channels, g.in_channels, false);
    dx.emplace(fusion::gradient_writer(g.input_shape(), x));
  }
  const Bands bands(g);
  // The weight's gradient has the longer of its sides along the vectors.
  const bool transposed = g.in_channels % gemm::panel_width() != 0 && g.out_channels > g.in_channels;
  const int64_t rows = transposed ? g.in_channels : g.out_channels;
  const int64_t columns = transposed ? g.out_channels : g.in_channels;
  const PartialSums sums(bands.partition, reader ? rows * columns : 0);
  bands.partition.run([&](int64_t part, int64_t begin, int64_t end) {
    const Buffer x_scratch = Buffer::floats(bands.length * g.in_channels);
    const Buffer dy_scratch = Buffer::floats(bands.length * g.out_channels);
    bands.cover(begin, end, [&](int64_t first, int64_t count) {
      Lookahead next = gemm::lookahead((reader && dx ? 2 : 1) * count * rows * columns);
      upstream.look_ahead(first + count, count, next);
      if (reader) reader->look_ahead(first + count, count, next);
      if (dx) dx->look_ahead(first + count, count, next);
      const float* gradient = upstream.read(first, count, dy_scratch.data<float>());
      if (reader) {
        const float* input = reader->read(first, count, x_scratch.data<float>());
        gemm::multiply({.rows = rows,
                        .columns = columns,
                        .depth = count,
                        .a = transposed ? input : gradient,
                        .a_rows = {1},
                        .a_step = rows,
                        .b = transposed ? gradient : input,
                        .b_step = columns,
                        .c = sums.of(part),
                        .c_rows = {columns},
                        .accumulate = first > begin,
                        .lookahead = &next});
      }
      if (!panels || !dx) return;
      panels->multiply(gradient, count, dx->data() + (first * g.in_channels), next);
      dx->written(part, first, count);
    });
  });
  if (dx) result.input = std::move(*dx).finish();
  if (!reader) return result;
  result.weight = Array::empty(g.weight_shape());
  if (transposed) {
    gemm::transpose(sums.total(), columns, rows, columns, result.weight.write<float>(), rows);
  } else {
    sums.add_into(result.weight.write<float>());
  }
  return result;
}

}  // namespace

const Kernel kPointwise{forward, backward};

}  // namespace kiln::conv
