#include "quantized/activations.h"

#include <algorithm>

#include "fusion/chain.h"

namespace kiln::quantized {
namespace {

/// A layer that is also called on much larger values has too coarse a grid for other readers of these.
bool resolves_its_values(const Array& codes) {
  constexpr int kFewestSteps = 32;
  uint8_t least = UINT8_MAX;
  uint8_t most = 0;
  return std::ranges::any_of(std::span(codes.read<uint8_t>(), codes.numel()), [&](uint8_t code) {
    least = std::min(least, code);
    most = std::max(most, code);
    return most - least >= kFewestSteps;
  });
}

}  // namespace

fusion::QuantizedArray codes_of(const Array& x, Quantization grid) {
  if (const auto codes = fusion::codes_behind(x)) return *codes;
  const Array result =
      fusion::origin_of(x) == fusion::Origin::Float ? Array() : fusion::run_pending(x, {.codes = grid});
  if (result.dtype == DType::UInt8) {
    if (resolves_its_values(result)) fusion::adopt_codes(x, {result, grid});
    return {result, grid};
  }
  if (result.defined()) x.storage->resolve(*result.storage);
  return fusion::encode(x, grid);
}

}  // namespace kiln::quantized
