// Direct convolution for few channels. In a channels-last image the taps of one kernel row lie side by side, so a patch
// is a few long runs, and the products read them from a zero-padded band of rows. A deconvolution is its adjoint.

#include <vector>

#include "convolution/kernels.h"
#include "convolution/neighbours.h"
#include "derived.h"
#include "fusion/pixel_reader.h"
#include "kernels/gemm.h"
#include "kernels/partial_sums.h"
#include "packed.h"
#include "profile.h"

namespace kiln::conv {
namespace {

using fusion::PixelReader;
using fusion::PixelWriter;

/// How a convolution's images are cut into bands of output rows.
struct Bands {
  Bands(const ConvGeometry& geometry, int64_t most_rows)
      : g(geometry),
        per_image(ceil_div(g.out[1], most_rows)),
        rows(ceil_div(g.out[1], per_image)),
        width(((g.out[2] - 1) * g.stride[2]) + g.kernel[2]),
        pitch(width * g.in_channels),
        run(g.kernel[2] * g.in_channels) {
    per_image = ceil_div(g.out[1], rows);
  }

  /// Few enough for the band's output to stay in the first-level cache.
  static int64_t cached_rows(const ConvGeometry& g) { return std::max<int64_t>(1, 6144 / (g.out[2] * g.out_channels)); }

  Partition partition() const {
    return {g.batch * per_image, 8 * kGrain / (rows * g.out[2] * g.weight_shape().numel())};
  }
  int64_t input_rows(int64_t count) const { return ((count - 1) * g.stride[1]) + g.kernel[1]; }
  Buffer input_buffer() const { return Buffer::floats(input_rows(rows) * pitch); }
  int64_t patch(int64_t row, int64_t column) const {
    return (row * g.stride[1] * pitch) + (column * g.stride[2] * g.in_channels);
  }

  /// Reads the input of each band into `input`, then calls `body(first output pixel, rows)`.
  void cover(int64_t begin, int64_t end, const PixelReader& x, float* input,
             FunctionRef<void(int64_t, int64_t)> body) const {
    for (int64_t band = begin; band < end; ++band) {
      const int64_t image = band / per_image;
      const int64_t first = band % per_image * rows;
      const int64_t count = std::min(rows, g.out[1] - first);
      x.read_padded(image, (first * g.stride[1]) - g.padding[1], input_rows(count), g.padding[2], width, input);
      body(((image * g.out[1]) + first) * g.out[2], count);
    }
  }

  ConvGeometry g;
  int64_t per_image;
  int64_t rows;
  int64_t width;  ///< Of the padded input, in pixels.
  int64_t pitch;
  int64_t run;
};

/// The weights as [outputs, taps, inputs].
Buffer by_output(const ConvGeometry& g, const Array& weight) {
  const PackedInput plain(weight, nullptr);
  const int64_t size = g.in_channels * g.taps();
  Buffer result = Buffer::floats(g.out_channels * size);
  for (int64_t at = 0; at < g.out_channels * size; at += size) {
    gemm::transpose(plain.data() + at, g.taps(), g.in_channels, g.taps(), result.data<float>() + at, g.in_channels);
  }
  return result;
}

void correlate(const Neighbours& neighbours, const PixelReader& x, const Array& weight, const PixelWriter& y) {
  const ConvGeometry& g = neighbours.joint();
  const int64_t joined = neighbours.count();
  const Bands bands(g, Bands::cached_rows(g));
  const int64_t depth = g.in_channels * g.taps();
  const int64_t panel = gemm::panel_width();
  const auto panels = derived::get_if(g.inference, {weight}, cache::Signature(joined, g.stride[2]), [&] {
    const Buffer ordered = by_output(g, neighbours.joint_weights(weight));
    Buffer packed = Buffer::floats(depth * round_up(g.out_channels, panel));
    for (int64_t first = 0; first < g.out_channels; first += panel) {
      gemm::transpose(ordered.data<float>() + (first * depth), depth, std::min(panel, g.out_channels - first), depth,
                      packed.data<float>() + (first * depth), panel);
    }
    return packed;
  });
  std::vector<int64_t> patches;
  for (int64_t row = 0; row < bands.rows; ++row) {
    for (int64_t column = 0; column < g.out[2]; ++column) patches.push_back(bands.patch(row, column));
  }
  bands.partition().run([&](int64_t part, int64_t begin, int64_t end) {
    const Buffer input = bands.input_buffer();
    bands.cover(begin, end, x, input.data<float>(), [&](int64_t first, int64_t rows) {
      Lookahead next = gemm::lookahead(rows * g.out[2] * depth * g.out_channels);
      y.look_ahead(joined * (first + (rows * g.out[2])), joined * rows * g.out[2], next);
      gemm::multiply({.rows = rows * g.out[2],
                      .columns = g.out_channels,
                      .depth = bands.run,
                      .a = input.data<float>(),
                      .a_rows = {.table = patches.data()},
                      .b = panels->data<float>(),
                      .b_step = panel,
                      .b_panel = depth * panel,
                      .c = y.data() + (first * g.out_channels),
                      .c_rows = {g.out_channels},
                      .segments = g.kernel[1],
                      .a_segment = bands.pitch,
                      .b_segment = bands.run * panel,
                      .lookahead = &next});
      y.written(part, joined * first, joined * rows * g.out[2]);
    });
  });
}

/// Each pixel of `dy` adds to its patch of a padded image, one kernel row at a time.
void scatter(const ConvGeometry& g, const PixelReader& dy, const Array& weight, const PixelWriter& dx) {
  const Bands image(g, g.out[1]);
  const auto ordered = derived::get_if(g.inference, {weight}, cache::Signature(), [&] { return by_output(g, weight); });
  const int64_t pixels = volume(g.out);
  const int64_t height = image.input_rows(g.out[1]);
  // Down the columns of a few rows, so that patches that overlap are not added to one right after the other.
  constexpr int64_t kRows = 6;
  std::vector<int64_t> sources;
  std::vector<int64_t> patches;
  for (int64_t top = 0; top < g.out[1]; top += kRows) {
    for (int64_t column = 0; column < g.out[2]; ++column) {
      for (int64_t row = top; row < std::min(top + kRows, g.out[1]); ++row) {
        sources.push_back(((row * g.out[2]) + column) * g.out_channels);
        patches.push_back(image.patch(row, column));
      }
    }
  }
  image.partition().run([&](int64_t part, int64_t begin, int64_t end) {
    const Buffer scratch = Buffer::floats(pixels * g.out_channels);
    const Buffer buffer = image.input_buffer();
    auto* padded = buffer.data<float>();
    for (int64_t n = begin; n < end; ++n) {
      const float* gradient = dy.read(n * pixels, pixels, scratch.data<float>());
      std::fill_n(padded, height * image.pitch, 0);
      for (int64_t first = 0; first < pixels; first += kRows * g.out[2]) {
        for (int64_t tap_row = 0; tap_row < g.kernel[1]; ++tap_row) {
          gemm::multiply({.rows = std::min(kRows * g.out[2], pixels - first),
                          .columns = image.run,
                          .depth = g.out_channels,
                          .a = gradient,
                          .a_rows = {.table = &sources[first]},
                          .b = ordered->data<float>() + (tap_row * image.run),
                          .b_step = g.kernel[1] * image.run,
                          .c = padded + (tap_row * image.pitch),
                          .c_rows = {.table = &patches[first]},
                          .accumulate = true});
        }
      }
      const int64_t length = g.in[2] * g.in_channels;
      const int64_t reached = std::clamp<int64_t>(image.width - g.padding[2], 0, g.in[2]) * g.in_channels;
      for (int64_t row = 0; row < g.in[1]; ++row) {
        float* out = dx.data() + (((n * g.in[1]) + row) * length);
        const int64_t count = row + g.padding[1] < height ? reached : 0;
        if (count > 0)
          std::copy_n(padded + ((row + g.padding[1]) * image.pitch) + (g.padding[2] * g.in_channels), count, out);
        std::fill(out + count, out + length, 0);
        dx.written(part, ((n * g.in[1]) + row) * g.in[2], g.in[2]);
      }
    }
  });
}

Array weight_gradient(const Neighbours& neighbours, const PixelReader& x, const PixelReader& dy) {
  const ConvGeometry& g = neighbours.joint();
  const int64_t joined = neighbours.count();
  const Bands bands(g, Bands::cached_rows(g));
  const Partition partition = bands.partition();
  const int64_t size = g.in_channels * g.taps();
  // In the weights' own order of inputs and taps.
  std::vector<int64_t> taps;
  for (int64_t channel = 0; channel < g.in_channels; ++channel) {
    for (int64_t tap = 0; tap < g.taps(); ++tap) {
      taps.push_back((tap / g.kernel[2] * bands.pitch) + (tap % g.kernel[2] * g.in_channels) + channel);
    }
  }
  const PartialSums sums(partition, size * g.out_channels);
  partition.run([&](int64_t part, int64_t begin, int64_t end) {
    const Buffer input = bands.input_buffer();
    const Buffer scratch = Buffer::floats(bands.rows * g.out[2] * g.out_channels);
    float* sum = sums.zeroed(part);
    bands.cover(begin, end, x, input.data<float>(), [&](int64_t first, int64_t rows) {
      Lookahead next = gemm::lookahead(rows * g.out[2] * size * g.out_channels);
      dy.look_ahead(joined * (first + (rows * g.out[2])), joined * rows * g.out[2], next);
      gemm::multiply({.rows = size,
                      .columns = g.out_channels,
                      .depth = g.out[2],
                      .a = input.data<float>(),
                      .a_rows = {.table = taps.data()},
                      .a_step = bands.patch(0, 1),
                      .b = dy.read(joined * first, joined * rows * g.out[2], scratch.data<float>()),
                      .b_step = g.out_channels,
                      .c = sum,
                      .c_rows = {g.out_channels},
                      .accumulate = true,
                      .segments = rows,
                      .a_segment = bands.patch(1, 0),
                      .b_segment = g.out[2] * g.out_channels,
                      .lookahead = &next});
    });
  });
  Array dw = Array::empty(g.weight_shape());
  gemm::transpose(sums.total(), g.out_channels, size, g.out_channels, dw.write<float>(), size);
  return neighbours.single_gradient(dw);
}

const char* name_of(const ConvGeometry& g) { return g.transposed ? "deconvolution" : "convolution"; }

Array run(const ConvGeometry& g, const Array& x, const PixelReader& reader, const Array& weight, PixelWriter y) {
  g.transposed ? scatter(g.adjoint(), reader, weight, y) : correlate(Neighbours(g, x), reader, weight, y);
  return std::move(y).finish();
}

Array forward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& bias,
              const fusion::Epilogue& epilogue) {
  const PixelReader reader(x);
  const profile::Span span({name_of(g), "forward", "kiln:thin"}, x.shape, g.flops());
  return run(g, x, reader, weight, {Array::channels_last(g.output_shape()), bias, epilogue});
}

Gradients backward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& dy) {
  const PixelReader upstream(dy);
  Gradients result;
  if (x.defined()) {
    const PixelReader reader(x);
    const profile::Span span({name_of(g), "backward weights", "kiln:thin"}, x.shape, g.flops());
    result.weight = g.transposed ? weight_gradient(Neighbours(g.adjoint()), upstream, reader)
                                 : weight_gradient(Neighbours(g), reader, upstream);
  }
  if (weight.defined()) {
    const profile::Span span({name_of(g), "backward data", "kiln:thin"}, g.input_shape(), g.flops());
    result.input = run(g.adjoint(), dy, upstream, weight, fusion::gradient_writer(g.input_shape(), x));
  }
  return result;
}

}  // namespace

const Kernel kThin{forward, backward};

}  // namespace kiln::conv
