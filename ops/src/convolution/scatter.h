#pragma once

#include "convolution/geometry.h"
#include "fusion/pixel_reader.h"

namespace kiln::conv {

/// Whether it is a deconvolution whose few output channels would fill no vector.
bool suits_scatter(const ConvGeometry& g);
/// The input gradient of a convolution. Each pixel of `dy` adds to its patch of a padded image, a kernel row at a time.
void scatter(const ConvGeometry& g, const fusion::PixelReader& dy, const Array& weight, const fusion::PixelWriter& dx);

}  // namespace kiln::conv
