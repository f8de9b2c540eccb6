// Direct convolution and deconvolution of any rank. In a channels-last image the taps of one
// kernel row lie side by side, so a patch is a few runs, and the products read them from a zero-padded band of rows.

#include <vector>

#include "array_math.h"
#include "convolution/kernels.h"
#include "convolution/neighbours.h"
#include "convolution/scatter.h"
#include "convolution/windows.h"
#include "derived.h"
#include "elementwise/vector_loops.h"
#include "kernels/gemm.h"
#include "kernels/pairs.h"
#include "kernels/partial_sums.h"
#include "packed.h"
#include "profile.h"

namespace kiln::conv {
namespace {

using direct::Axis;
using direct::Bands;
using fusion::PixelReader;
using fusion::PixelWriter;

bool has_pairs(const ConvGeometry& g) { return g.narrows && gemm::has_fast_pairs(); }

/// Calls `visit(its three phases' numbers)` for each phase of the output, in the order of those.
void for_each_phase(const Bands& bands, FunctionRef<void(const Triple&)> visit) {
  const Shape counts{std::ssize(bands.axes[0].phases), std::ssize(bands.axes[1].phases),
                     std::ssize(bands.axes[2].phases)};
  for (int64_t i = 0; i < counts.numel(); ++i)
    visit({i / (counts[1] * counts[2]), i / counts[2] % counts[1], i % counts[2]});
}

/// Calls `visit(its place in the kernel, its place in a patch, whether it starts a kernel row)` for each tap of a
/// phase.
void for_each_tap(const Bands& bands, const Triple& phase, FunctionRef<void(int64_t, int64_t, bool)> visit) {
  const Axis::Phase& depth = bands.axes[0].phases[phase[0]];
  const Axis::Phase& height = bands.axes[1].phases[phase[1]];
  const Axis::Phase& width = bands.axes[2].phases[phase[2]];
  const ConvGeometry& g = bands.g;
  for (int64_t z = 0; z < std::ssize(depth.taps); ++z) {
    for (int64_t y = 0; y < std::ssize(height.taps); ++y) {
      for (int64_t x = 0; x < std::ssize(width.taps); ++x) {
        visit((((depth.taps[z] * g.kernel[1]) + height.taps[y]) * g.kernel[2]) + width.taps[x],
              (z * bands.tap_pitch) + ((height.first + y) * bands.row_pitch) + ((width.first + x) * g.in_channels),
              x == 0);
      }
    }
  }
}

/// The weights in panels, with a row for each input of each tap, in the order of the phases. A row has `together`
/// inputs.
Buffer packed(const Bands& bands, const Array& weight, int64_t together) {
  const ConvGeometry& g = bands.g;
  std::vector<int64_t> order;
  for_each_phase(bands, [&](const Triple& phase) {
    for_each_tap(bands, phase, [&](int64_t tap, int64_t, bool) { order.push_back(tap); });
  });
  const PackedInput plain(widened(weight), nullptr);
  const int64_t taps = g.taps();
  const int64_t depth = g.in_channels * taps;
  const int64_t width = gemm::panel_width();
  Buffer result = Buffer::floats(depth / together * round_up(g.out_channels, width));
  parallel_for(ceil_div(g.out_channels, width), ceil_div(kGrain / 4, depth * width), [&](int64_t begin, int64_t end) {
    const Buffer buffer = Buffer::floats(depth * width);
    auto* by_input = buffer.data<float>();
    for (int64_t first = begin * width; first < end * width; first += width) {
      const int64_t count = std::min(width, g.out_channels - first);
      if (!g.transposed) gemm::transpose(plain.data() + (first * depth), depth, count, depth, by_input, width);
      for (int64_t input = 0; g.transposed && input < g.in_channels; ++input) {
        gemm::transpose(plain.data() + (((input * g.out_channels) + first) * taps), taps, count, taps,
                        by_input + (input * taps * width), width);
      }
      float* to = result.data<float>() + (first * depth / together);
      for (const int64_t tap : order) {
        const float* from = by_input + (tap * width);
        together == 2 ? gemm::pair_rows(from, taps * width, g.in_channels, count, to, width)
                      : elementwise::copy_rows(to, width, from, 1, taps * width, g.in_channels, count);
        to += g.in_channels / together * width;
      }
    }
  });
  return result;
}

/// The products of one phase.
struct Tables {
  Tables(const Bands& bands, const Triple& its_phase, int64_t together) : phase(its_phase) {
    const ConvGeometry& g = bands.g;
    const auto& [depth, height, width] = bands.axes;
    for_each_tap(bands, phase, [&](int64_t /*tap*/, int64_t place, bool starts_row) {
      ++taps;
      if (starts_row) segments.push_back(place / together);
    });
    for (int64_t plane = 0; plane < bands.planes; ++plane) {
      for (int64_t row = 0; row < std::min(bands.rows, height.outputs_of(phase[1])); ++row) {
        for (int64_t column = 0; column < width.outputs_of(phase[2]); ++column) {
          patches.push_back(bands.patch(plane, row, column) / together);
          const int64_t line = (plane * g.out[1]) + (row * height.out_step) + phase[1];
          results.push_back(((line * g.out[2]) + (column * width.out_step) + phase[2]) * g.out_channels);
        }
      }
    }
  }

  Triple phase;
  int64_t taps = 0;
  std::vector<int64_t> segments;
  std::vector<int64_t> patches;
  std::vector<int64_t> results;
};

void correlate(const Neighbours& neighbours, const PixelReader& x, const Array& weight, const PixelWriter& y) {
  const ConvGeometry& g = neighbours.joint();
  const int64_t joined = neighbours.count();
  const Bands bands(g);
  // In bfloat16, two channels take the place of one.
  const int64_t together = has_pairs(g) && g.in_channels % 2 == 0 ? 2 : 1;
  std::vector<Tables> phases;
  for_each_phase(bands, [&](const Triple& phase) { phases.emplace_back(bands, phase, together); });
  cache::Signature key(joined, g.transposed, together);
  for (size_t axis = 0; axis < 3; ++axis)
    key.add(g.stride[axis]).add(g.padding[axis]).add(bands.axes[axis].phases.size());
  const auto weights = derived::get_if(g.inference, {weight}, key,
                                       [&] { return packed(bands, neighbours.joint_weights(weight), together); });
  const int64_t inputs = g.in_channels / together;
  const int64_t width = gemm::panel_width();
  bands.partition().run([&](int64_t part, int64_t begin, int64_t end) {
    const Buffer input = bands.input_buffer();
    const Buffer scratch = y.scratch_for(joined * bands.planes * bands.rows * bands.axes[1].out_step * g.out[2]);
    bands.cover(
        begin, end, x, {input.data(), together == 2 ? DType::BFloat16 : DType::Float32}, [&](const Bands::Band& band) {
          float* values = y.place_of(joined * band.first_pixel, scratch);
          Lookahead next = gemm::lookahead(band.pixels * g.taps() * inputs * g.out_channels / std::ssize(phases));
          y.look_ahead(joined * (band.first_pixel + band.pixels), joined * band.pixels, next);
          const float* of_phase = weights->data<float>();
          for (const Tables& t : phases) {
            const int64_t rows = std::min(band.rows, bands.axes[1].outputs_of(t.phase[1]) - band.first_row);
            const int64_t depth = t.segments.empty() ? 0 : t.taps * inputs / std::ssize(t.segments);
            if (t.phase[0] == band.depth_phase) {
              gemm::multiply({.rows = band.planes * rows * bands.axes[2].outputs_of(t.phase[2]),
                              .columns = g.out_channels,
                              .depth = depth,
                              .a = input.data<float>(),
                              .a_rows = {.table = t.patches.data()},
                              .b = of_phase,
                              .b_step = width,
                              .b_panel = g.taps() * inputs * width,
                              .c = values,
                              .c_rows = {.table = t.results.data()},
                              .segments = std::ssize(t.segments),
                              .a_segments = {.table = t.segments.data()},
                              .b_segment = depth * width,
                              .lookahead = depth > 0 ? &next : nullptr,
                              .has_pairs = together == 2});
            }
            of_phase += t.taps * inputs * width;
          }
          y.written(part, joined * band.first_pixel, joined * band.pixels, values);
        });
  });
}

/// Of a convolution.
Array weight_gradient(const Neighbours& neighbours, const PixelReader& x, const PixelReader& dy) {
  const ConvGeometry& g = neighbours.joint();
  const int64_t joined = neighbours.count();
  const Bands bands(g);
  const Partition partition = bands.partition();
  const int64_t size = g.in_channels * g.taps();
  // Inputs that are neighbours in memory share a tile, and their sums go to the weights' own order of inputs and taps.
  std::vector<int64_t> sources;
  std::vector<int64_t> targets;
  for_each_tap(bands, {}, [&](int64_t tap, int64_t place, bool /*starts_row*/) {
    for (int64_t input = 0; input < g.in_channels; ++input) {
      sources.push_back(place + input);
      targets.push_back(((input * g.taps()) + tap) * g.out_channels);
    }
  });
  std::vector<int64_t> rows(bands.planes * bands.rows);
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = bands.patch(i / bands.rows, i % bands.rows, 0);
  // In bfloat16, each value of the input is paired with that of the next window in its row.
  const bool pairs = has_pairs(g);
  const DType dtype = pairs ? DType::BFloat16 : DType::Float32;
  const int64_t step = bands.patch(0, 0, 1);
  const int64_t depth = pairs ? gemm::pairs_in(g.out[2]) : g.out[2];
  const int64_t length = bands.planes * bands.plane_pitch;
  const PartialSums sums(partition, size * g.out_channels);
  partition.run([&](int64_t part, int64_t begin, int64_t end) {
    const Buffer input = Buffer::floats(length + step);
    const Buffer scratch = pairs ? Buffer::floats(std::ssize(rows) * g.out[2] * g.out_channels)
                                 : dy.scratch_for(joined * std::ssize(rows) * g.out[2]);
    const Buffer input_pairs = pairs ? bands.input_buffer() : Buffer();
    const Buffer gradient_pairs = pairs ? Buffer::floats(std::ssize(rows) * depth * g.out_channels) : Buffer();
    // The last window of an odd row has a partner, whose gradient is zero. It must be a number.
    if (pairs) std::fill_n(input.data<float>(), length + step, 0);
    float* sum = sums.zeroed(part);
    bands.cover(begin, end, x, {input.data(), dtype}, [&](const Bands::Band& band) {
      Lookahead next = gemm::lookahead(band.planes * band.rows * depth * size * g.out_channels);
      dy.look_ahead(joined * (band.first_pixel + band.pixels), joined * band.pixels, next);
      const ConstReals gradient =
          pairs ? dy.view(joined * band.first_pixel, joined * band.pixels, {scratch.data(), dtype})
                : dy.read(joined * band.first_pixel, joined * band.pixels, scratch.data<float>());
      if (pairs)
        gemm::pair_rows({input.data(), dtype}, step, 2, band.planes * bands.plane_pitch, input_pairs.data<float>(), 0);
      for (int64_t row = 0; pairs && row < band.planes * band.rows; ++row) {
        gemm::pair_rows(gradient + (row * g.out[2] * g.out_channels), g.out_channels, g.out[2], g.out_channels,
                        gradient_pairs.data<float>() + (row * depth * g.out_channels), g.out_channels);
      }
      gemm::multiply({.rows = size,
                      .columns = g.out_channels,
                      .depth = depth,
                      .a = (pairs ? input_pairs : input).data<float>(),
                      .a_rows = {.table = sources.data()},
                      .a_step = pairs ? 2 * step : step,
                      .b = pairs ? gradient_pairs.data<float>() : gradient.floats(),
                      .b_step = g.out_channels,
                      .c = sum,
                      .c_rows = {.table = targets.data()},
                      .accumulate = true,
                      .segments = band.planes * band.rows,
                      .a_segments = {.table = rows.data()},
                      .b_segment = depth * g.out_channels,
                      .lookahead = &next,
                      .has_pairs = pairs});
    });
  });
  Array dw = Array::empty(g.weight_shape());
  gemm::transpose(sums.total(), g.out_channels, size, g.out_channels, dw.write<float>(), size);
  return neighbours.single_gradient(dw);
}

const char* name_of(const ConvGeometry& g) { return g.transposed ? "deconvolution" : "convolution"; }

const char* kernel_of(const ConvGeometry& g) { return has_pairs(g) ? "kiln:direct bf16" : "kiln:direct"; }

Array run(const ConvGeometry& g, const Array& x, const PixelReader& reader, const Array& weight, PixelWriter y) {
  suits_scatter(g) ? scatter(g.adjoint(), reader, weight, y) : correlate(Neighbours(g, x), reader, weight, y);
  return std::move(y).finish();
}

Array forward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& bias,
              const fusion::Epilogue& epilogue) {
  const PixelReader reader(x);
  const profile::Span span({name_of(g), "forward", kernel_of(g)}, x.shape, g.flops());
  return run(g, x, reader, weight, {Array::channels_last(g.output_shape(), g.out_type), bias, epilogue});
}

Gradients backward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& dy) {
  const PixelReader upstream(dy);
  Gradients result;
  if (x.defined()) {
    const PixelReader reader(x);
    const profile::Span span({name_of(g), "backward weights", kernel_of(g)}, x.shape, g.flops());
    result.weight = g.transposed ? weight_gradient(Neighbours(g.adjoint()), upstream, reader)
                                 : weight_gradient(Neighbours(g), reader, upstream);
  }
  if (weight.defined()) {
    const profile::Span span({name_of(g), "backward data", kernel_of(g)}, g.input_shape(), g.flops());
    result.input = run(g.adjoint(), dy, upstream, weight, fusion::gradient_writer(g.input_shape(), g.in_type, x));
  }
  return result;
}

}  // namespace

const Kernel kDirect{forward, backward};

}  // namespace kiln::conv
