#pragma once

#include <kiln/function_ref.h>

#include <vector>

#include "convolution/geometry.h"
#include "fusion/pixel_reader.h"
#include "parallel.h"

/// How the direct kernel finds the inputs of each output, in a convolution and in a deconvolution alike.
namespace kiln::conv::direct {

/// One axis. Its outputs fall into phases that have the same taps: one for a convolution, and as many as the stride
/// for a deconvolution. A phase's nth output lies at `phase + n * out_step`, and reads from `first + n * in_step` on.
struct Axis {
  struct Phase {
    int64_t first;
    std::vector<int64_t> taps;  ///< Their places in the kernel, for inputs that follow each other.
  };

  Axis(const ConvGeometry& g, size_t axis);

  int64_t outputs_of(int64_t phase) const { return ceil_div(out - phase, out_step); }
  /// The inputs that `count` outputs of each phase read.
  int64_t span(int64_t count) const { return ((count - 1) * in_step) + reach; }

  int64_t out;
  int64_t out_step;
  int64_t in_step;
  std::vector<Phase> phases;  ///< Their `first` counts from `lowest`.
  int64_t lowest = 0;
  int64_t reach = 1;
};

/// The outputs in bands: some rows of a plane or, where planes are small, several planes. Each thread copies the input
/// of its band, with the padding, to where the products read it.
class Bands {
 public:
  struct Band {
    int64_t depth_phase;
    int64_t planes;
    int64_t first_row;  ///< These two count the outputs of a phase.
    int64_t rows;
    int64_t first_pixel;  ///< These two are of the whole output.
    int64_t pixels;
  };

  explicit Bands(const ConvGeometry& geometry);

  Partition partition() const;
  Buffer input_buffer() const { return Buffer::floats(planes * plane_pitch); }
  /// Reads the input of each band of a part into `input`, then calls `body`.
  void cover(int64_t begin, int64_t end, const fusion::PixelReader& x, Reals input,
             FunctionRef<void(const Band&)> body) const;
  /// Where a band's input has that of an output of the first phases, in elements.
  int64_t patch(int64_t plane, int64_t row, int64_t column) const {
    return (plane * plane_pitch) + (row * axes[1].in_step * row_pitch) + (column * axes[2].in_step * g.in_channels);
  }

  ConvGeometry g;
  std::array<Axis, 3> axes;
  int64_t rows;  ///< The most in a band, like `planes`.
  int64_t planes = 1;
  int64_t row_pitch;
  int64_t tap_pitch;  ///< Between the input planes of one output plane.
  int64_t plane_pitch;

 private:
  int64_t per_plane_;
};

}  // namespace kiln::conv::direct
