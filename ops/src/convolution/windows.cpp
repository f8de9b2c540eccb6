#include "convolution/windows.h"

#include <algorithm>
#include <numeric>

namespace kiln::conv::direct {

Axis::Axis(const ConvGeometry& g, size_t axis)
    : out(g.out[axis]), out_step(g.transposed ? g.stride[axis] : 1), in_step(g.transposed ? 1 : g.stride[axis]) {
  const int64_t size = g.kernel[axis];
  for (int64_t phase = 0; phase < std::min(out_step, out); ++phase) {
    const int64_t shifted = phase + g.padding[axis];
    std::vector<int64_t> taps;
    for (int64_t tap = shifted % out_step; tap < size; tap += out_step) taps.push_back(tap);
    if (g.transposed) std::ranges::reverse(taps);
    const int64_t first =
        g.transposed ? (shifted / out_step) + 1 - std::max<int64_t>(std::ssize(taps), 1) : -g.padding[axis];
    phases.push_back({first, std::move(taps)});
  }
  lowest = std::ranges::min(phases, {}, &Phase::first).first;
  for (Phase& phase : phases) reach = std::max(reach, (phase.first -= lowest) + std::ssize(phase.taps));
}

Bands::Bands(const ConvGeometry& geometry) : g(geometry), axes{Axis(g, 0), Axis(g, 1), Axis(g, 2)} {
  // Few enough for the output to stay in the first-level cache, and enough to repay reading the weights.
  constexpr int64_t kCachedOutputs = 6144;
  constexpr int64_t kFewestPixels = 96;
  const int64_t all_rows = axes[1].outputs_of(0);
  const int64_t most_rows = std::max(kCachedOutputs / (axes[1].out_step * g.out[2] * g.out_channels),
                                     ceil_div((g.narrows ? 2 : 1) * kFewestPixels, axes[2].outputs_of(0)));
  rows = ceil_div(all_rows, ceil_div(all_rows, most_rows));
  per_plane_ = ceil_div(all_rows, rows);
  if (axes[0].phases.size() == 1) planes = std::clamp<int64_t>(most_rows / all_rows, 1, g.batch * g.out[0]);
  row_pitch = axes[2].span(axes[2].outputs_of(0)) * g.in_channels;
  tap_pitch = axes[1].span(rows) * row_pitch;
  plane_pitch = axes[0].reach * tap_pitch;
}

Partition Bands::partition() const {
  const int64_t tasks = g.batch * g.out[0] * per_plane_;
  return {tasks, static_cast<int64_t>(std::min(16 * kGrain / g.flops(), 1.0) * static_cast<double>(tasks))};
}

void Bands::cover(int64_t begin, int64_t end, const fusion::PixelReader& x, Reals input,
                  FunctionRef<void(const Band&)> body) const {
  const auto& [depth, height, width] = axes;
  for (int64_t task = begin; task < end; task += planes) {
    const int64_t first_plane = task / per_plane_;
    const int64_t first_row = task % per_plane_ * rows;
    Band band{first_plane % g.out[0] % depth.out_step, std::min(planes, end - task), first_row,
              std::min(rows, height.outputs_of(0) - first_row)};
    const int64_t top = first_row * height.out_step;
    band.first_pixel = ((first_plane * g.out[1]) + top) * g.out[2];
    band.pixels = band.planes * std::min(band.rows * height.out_step, g.out[1] - top) * g.out[2];
    const Axis::Phase& phase = depth.phases[band.depth_phase];
    for (int64_t i = 0; i < band.planes; ++i) {
      const auto [image, plane] = std::div(first_plane + i, g.out[0]);
      for (int64_t tap = 0; tap < std::ssize(phase.taps); ++tap) {
        const int64_t source = depth.lowest + phase.first + (plane / depth.out_step * depth.in_step) + tap;
        // Rows below the image are zeros too.
        const int64_t row = source >= 0 && source < g.in[0] ? height.lowest + (first_row * height.in_step) : g.in[1];
        x.read_padded((image * g.in[0]) + source, row, height.span(band.rows), -width.lowest, row_pitch / g.in_channels,
                      input + (i * plane_pitch) + (tap * tap_pitch));
      }
    }
    body(band);
  }
}

}  // namespace kiln::conv::direct
