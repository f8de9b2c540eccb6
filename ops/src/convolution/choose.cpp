#include "convolution/kernels.h"

namespace kiln::conv {

const Kernel& choose(const ConvGeometry& geometry, const Array& x) {
  if (!is_accelerated(x) || geometry.out_channels == 0) return kReference;
  return kOneDnn;
}

}  // namespace kiln::conv
