#pragma once

#include <kiln/nn/activation.h>
#include <kiln/ops/resize.h>

namespace kiln::nn {

struct Upsample : Lambda {
  explicit Upsample(const InterpolateOptions& options);
};

struct PixelShuffle : Lambda {
  explicit PixelShuffle(int64_t upscale_factor);
};
struct PixelUnshuffle : Lambda {
  explicit PixelUnshuffle(int64_t downscale_factor);
};

/// `padding` is one amount for every side, or pairs from the last dimension backwards.
class Pad : public Module {
 public:
  Tensor forward(Tensor input) override;

 protected:
  Pad(int64_t rank, const IntOrList& padding, PadOptions options);

 private:
  Shape amounts_;
  PadOptions options_;
};

template <int Rank>
struct ZeroPad : Pad {
  explicit ZeroPad(const IntOrList& padding) : Pad(Rank, padding, {}) { cloneable<ZeroPad>(padding); }
};
template <int Rank>
struct ConstantPad : Pad {
  ConstantPad(const IntOrList& padding, double value) : Pad(Rank, padding, {.value = value}) {
    cloneable<ConstantPad>(padding, value);
  }
};
template <int Rank>
struct ReflectionPad : Pad {
  explicit ReflectionPad(const IntOrList& padding) : Pad(Rank, padding, {.mode = "reflect"}) {
    cloneable<ReflectionPad>(padding);
  }
};
template <int Rank>
struct ReplicationPad : Pad {
  explicit ReplicationPad(const IntOrList& padding) : Pad(Rank, padding, {.mode = "replicate"}) {
    cloneable<ReplicationPad>(padding);
  }
};
template <int Rank>
struct CircularPad : Pad {
  explicit CircularPad(const IntOrList& padding) : Pad(Rank, padding, {.mode = "circular"}) {
    cloneable<CircularPad>(padding);
  }
};

using ZeroPad1d = ZeroPad<1>;
using ZeroPad2d = ZeroPad<2>;
using ZeroPad3d = ZeroPad<3>;
using ConstantPad1d = ConstantPad<1>;
using ConstantPad2d = ConstantPad<2>;
using ConstantPad3d = ConstantPad<3>;
using ReflectionPad1d = ReflectionPad<1>;
using ReflectionPad2d = ReflectionPad<2>;
using ReflectionPad3d = ReflectionPad<3>;
using ReplicationPad1d = ReplicationPad<1>;
using ReplicationPad2d = ReplicationPad<2>;
using ReplicationPad3d = ReplicationPad<3>;
using CircularPad1d = CircularPad<1>;
using CircularPad2d = CircularPad<2>;
using CircularPad3d = CircularPad<3>;

}  // namespace kiln::nn
