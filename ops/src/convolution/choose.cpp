#include <kiln/settings.h>

#include "convolution/kernels.h"

#include "kernels/choice.h"
#include "kernels/gemm.h"

namespace kiln::conv {
namespace {

bool winograd_wins(const ConvGeometry& g) {
  const int64_t size = g.kernel[1];
  if (!winograd_enabled() || (size != 3 && size != 5) || g.kernel[2] != size || g.stride != Triple{1, 1, 1} ||
      g.padding[1] >= size || g.padding[2] >= size) {
    return false;
  }
  const int64_t unit = std::max<int64_t>(gemm::lanes(), 16);
  if (g.group_inputs() % unit != 0 || g.group_outputs() % unit != 0) return false;
  // The weights' transform is paid back over the tiles, and tiles that hang over the edge are wasted work.
  const int64_t side = 7 - size;
  const int64_t tiles = ceil_div(g.out[1], side) * ceil_div(g.out[2], side);
  return g.batch * tiles >= 16 && 3 * 36 * tiles <= 2 * volume(g.out) * g.taps();
}

}  // namespace

const Kernel& choose(const ConvGeometry& g, const Array& x) {
  if (!is_accelerated(x) || g.out_channels == 0) return kReference;
  if (prefers_onednn() || g.rank != 2 || g.dilation != Triple{1, 1, 1}) return kOneDnn;

  if (!g.transposed && winograd_wins(g)) return kWinograd;
  if (!fusion_enabled()) return kOneDnn;
  if (g.groups > 1) {
    const bool depthwise = g.groups == g.in_channels && g.groups == g.out_channels && !g.transposed;
    return depthwise ? kDepthwise : kOneDnn;
  }
  if (g.taps() == 1 && g.in == g.out && g.padding == Triple{} && g.stride == Triple{1, 1, 1} && !g.transposed) {
    return kPointwise;
  }
  return (g.transposed ? g.out_channels : g.in_channels) < 16 ? kThin : kOneDnn;
}

}  // namespace kiln::conv
