#include <kiln/nn/resize.h>

#include "shapes.h"

namespace kiln::nn {

Upsample::Upsample(const InterpolateOptions& options)
    : Lambda([options](const Tensor& input) { return interpolate(input, options); }) {
  cloneable<Upsample>(options);
}

PixelShuffle::PixelShuffle(int64_t upscale_factor)
    : Lambda([upscale_factor](const Tensor& input) { return pixel_shuffle(input, upscale_factor); }) {
  cloneable<PixelShuffle>(upscale_factor);
}

PixelUnshuffle::PixelUnshuffle(int64_t downscale_factor)
    : Lambda([downscale_factor](const Tensor& input) { return pixel_unshuffle(input, downscale_factor); }) {
  cloneable<PixelUnshuffle>(downscale_factor);
}

Pad::Pad(int64_t rank, const IntOrList& padding, PadOptions options)
    : amounts_(padding.size() == 1 ? Shape::filled(2 * rank, padding[0]) : Shape(padding)),
      options_(std::move(options)) {
  require(amounts_.size() == 2 * rank, "Pad{}d: padding must be one number or a list of {}, but is {}", rank, 2 * rank,
          padding);
}

Tensor Pad::forward(Tensor input) { return pad(input, amounts_, options_); }

}  // namespace kiln::nn
