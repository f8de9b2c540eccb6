#include <kiln/settings.h>

#include "convolution/kernels.h"

#include "convolution/explicit_padding.h"
#include "convolution/scatter.h"
#include "kernels/choice.h"
#include "kernels/gemm.h"
#include "kernels/pairs.h"
#include "linear/product.h"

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

/// Winograd saves about as much as AVX512-BF16 does, and far less than AMX. In inference on few pixels, it also has
/// eight times the bytes of weights to read.
bool narrow_beats_winograd(const ConvGeometry& g) {
  constexpr int64_t kManyPixels = 32768;
  return g.narrows &&
         (!gemm::has_fast_pairs() || (g.inference && g.groups == 1 && g.batch * volume(g.out) < kManyPixels));
}

/// oneDNN gives each group whole vectors.
bool depthwise_wins(const ConvGeometry& g) {
  const int64_t members = g.group_inputs();
  if (g.rank == 3 || g.transposed || g.in_channels != g.out_channels) return false;
  // Its forward pass over images is as fast as ours, as long as a kernel row is short enough to be unrolled.
  if (members == 1) return !g.inference || g.rank == 1 || g.kernel[2] > 7;
  return members < gemm::lanes() && gemm::lanes() % members == 0 && g.kernel[2] % 3 == 0 && g.stride[2] <= 2;
}

bool direct_wins(const ConvGeometry& g) {
  // It shares out whole rows, and a signal is one row.
  if (g.rank == 1) return suits_scatter(g);
  // oneDNN's kernels step through the channels of one tap, which is slow for so few.
  if (g.transposed ? g.out_channels < 16 : g.in_channels < (g.rank == 2 ? 16 : 4)) return true;
  constexpr int64_t kMostCachedWeights = 196608;
  const int64_t weights = g.weight_shape().numel();
  if (g.narrows && !gemm::has_fast_pairs()) return false;
  // Where float32 takes Winograd, a new shape must not cost a primitive either.
  if (volume(g.stride) == 1)
    return g.narrows && g.rank == 2 && !g.transposed && weights <= kMostCachedWeights && winograd_wins(g);
  if (weights > (g.narrows ? 2 : 1) * kMostCachedWeights) return false;
  // Creating a deconvolution's primitives takes as long as running them on this much, and comes again with each shape.
  constexpr double kFlopsOfACreation = 4e8;
  if (g.transposed && g.flops() <= kFlopsOfACreation) return true;
  // oneDNN's gradients are slow under a stride. Ours start by laying out the weights, which the pixels must repay.
  constexpr int64_t kFewestPixels = 1024;
  constexpr int64_t kWeightsThatAPixelRepays = 96;
  return (g.transposed || !g.inference) &&
         g.batch * volume(g.transposed ? g.in : g.out) >=
             std::max(kFewestPixels, weights / kWeightsThatAPixelRepays / (g.narrows ? 2 : 1));
}

}  // namespace

const Kernel& choose(const ConvGeometry& g, const Array& x) {
  if (!is_accelerated(x) || g.out_channels == 0) return kReference;
  if (prefers_onednn() || g.dilation != Triple{1, 1, 1}) return kOneDnn;

  if (g.rank == 2 && !g.transposed && winograd_wins(g) && !narrow_beats_winograd(g)) return kWinograd;
  // The kernels below read from padded copies.
  if (!fusion_enabled() || !can_pad(g.transposed ? g.adjoint() : g)) return kOneDnn;
  if (g.groups > 1) return depthwise_wins(g) ? kDepthwise : kOneDnn;
  if (g.taps() == 1 && g.in == g.out && g.padding == Triple{} && g.stride == Triple{1, 1, 1} && !g.transposed) {
    return kPointwise;
  }
  return direct_wins(g) ? kDirect : kOneDnn;
}

bool gains_from_bfloat16(const ConvGeometry& g) {
  constexpr double kFewestFlops = 5e7;
  if (g.flops() < kFewestFlops) return false;
  // One that computes in float32 anyway, or little for each value, gains only where its result outgrows the cache.
  constexpr int64_t kManyValues = int64_t{1} << 19;
  const bool multiplies = g.groups == 1 && product::is_worth_rounding(g.in_channels * g.taps(), g.out_channels) &&
                          !(gemm::has_fast_pairs() && g.rank == 2 && !g.transposed && winograd_wins(g));
  return multiplies || g.output_shape().numel() >= kManyValues;
}

}  // namespace kiln::conv
