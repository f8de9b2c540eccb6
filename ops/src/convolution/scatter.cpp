#include "convolution/scatter.h"

#include <vector>

#include "array_math.h"
#include "derived.h"
#include "kernels/gemm.h"
#include "packed.h"
#include "parallel.h"

namespace kiln::conv {
namespace {

/// The weights as [outputs, taps, inputs].
Buffer by_output(const ConvGeometry& g, const Array& weight) {
  const PackedInput plain(widened(weight), nullptr);
  const int64_t size = g.in_channels * g.taps();
  Buffer result = Buffer::floats(g.out_channels * size);
  for (int64_t at = 0; at < g.out_channels * size; at += size) {
    gemm::transpose(plain.data() + at, g.taps(), g.in_channels, g.taps(), result.data<float>() + at, g.in_channels);
  }
  return result;
}

}  // namespace

bool suits_scatter(const ConvGeometry& g) { return g.transposed && g.rank < 3 && g.out_channels < 16; }

void scatter(const ConvGeometry& g, const fusion::PixelReader& dy, const Array& weight, const fusion::PixelWriter& dx) {
  const int64_t width = ((g.out[2] - 1) * g.stride[2]) + g.kernel[2];
  const int64_t pitch = width * g.in_channels;
  const int64_t run = g.kernel[2] * g.in_channels;
  const auto ordered = derived::get_if(g.inference, {weight}, cache::Signature(), [&] { return by_output(g, weight); });
  const int64_t pixels = volume(g.out);
  const int64_t height = ((g.out[1] - 1) * g.stride[1]) + g.kernel[1];
  // Down the columns of a few rows, so that patches that overlap are not added to one right after the other.
  constexpr int64_t kRows = 6;
  std::vector<int64_t> sources;
  std::vector<int64_t> patches;
  for (int64_t top = 0; top < g.out[1]; top += kRows) {
    for (int64_t column = 0; column < g.out[2]; ++column) {
      for (int64_t row = top; row < std::min(top + kRows, g.out[1]); ++row) {
        sources.push_back(((row * g.out[2]) + column) * g.out_channels);
        patches.push_back((row * g.stride[1] * pitch) + (column * g.stride[2] * g.in_channels));
      }
    }
  }
  Partition(g.batch, 8 * kGrain / (pixels * g.weight_shape().numel()))
      .run([&](int64_t part, int64_t begin, int64_t end) {
        const Buffer scratch = dy.scratch_for(pixels);
        const Buffer of_row = dx.scratch_for(g.in[2]);
        const Buffer buffer = Buffer::floats(height * pitch);
        auto* padded = buffer.data<float>();
        for (int64_t n = begin; n < end; ++n) {
          const float* gradient = dy.read(n * pixels, pixels, scratch.data<float>());
          std::fill_n(padded, height * pitch, 0);
          for (int64_t first = 0; first < pixels; first += kRows * g.out[2]) {
            for (int64_t tap_row = 0; tap_row < g.kernel[1]; ++tap_row) {
              gemm::multiply({.rows = std::min(kRows * g.out[2], pixels - first),
                              .columns = run,
                              .depth = g.out_channels,
                              .a = gradient,
                              .a_rows = {.table = &sources[first]},
                              .b = ordered->data<float>() + (tap_row * run),
                              .b_step = g.kernel[1] * run,
                              .c = padded + (tap_row * pitch),
                              .c_rows = {.table = &patches[first]},
                              .accumulate = true});
            }
          }
          const int64_t length = g.in[2] * g.in_channels;
          const int64_t reached = std::clamp<int64_t>(width - g.padding[2], 0, g.in[2]) * g.in_channels;
          for (int64_t row = 0; row < g.in[1]; ++row) {
            float* out = dx.place_of(((n * g.in[1]) + row) * g.in[2], of_row);
            const int64_t count = row + g.padding[1] < height ? reached : 0;
            if (count > 0)
              std::copy_n(padded + ((row + g.padding[1]) * pitch) + (g.padding[2] * g.in_channels), count, out);
            std::fill(out + count, out + length, 0);
            dx.written(part, ((n * g.in[1]) + row) * g.in[2], g.in[2], out);
          }
        }
      });
}

}  // namespace kiln::conv
