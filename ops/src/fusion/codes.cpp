#include "fusion/codes.h"

#include "elementwise.h"
#include "pending.h"
#include "profile.h"

namespace kiln::fusion {
namespace {

struct PendingDecode final : Pending {
  explicit PendingDecode(Codes given) : codes(std::move(given)) {}

  std::vector<const Array*> inputs() const override { return {&codes.values}; }
  Array run(bool /*last_use*/) const override { return decode(codes); }

  Codes codes;
};

}  // namespace

Codes encode(const Array& x, Grid grid) {
  x.materialize();
  const profile::Span span({"quantize", "", "kiln"}, x.shape);
  const Array values = Array::strided(x.shape, x.strides, DType::UInt8);
  const float inverse = 1 / grid.scale;
  const float offset = static_cast<float>(grid.zero_point) + 0.5F;
  map<uint8_t, float>(
      values,
      [=](float value) {
        const float position = (value * inverse) + offset;
        const float raised = position > 0 ? position : 0;
        return static_cast<uint8_t>(static_cast<int32_t>(raised < 255 ? raised : 255));
      },
      x);
  return {values, grid};
}

Array decode(const Codes& codes) {
  const profile::Span span({"dequantize", "", "kiln"}, codes.values.shape);
  Array x = Array::strided(codes.values.shape, codes.values.strides, DType::Float32);
  map<float, uint8_t>(
      x, [grid = codes.grid](uint8_t code) { return grid.scale * static_cast<float>(code - grid.zero_point); },
      codes.values);
  return x;
}

void restate(const Array& x, Codes codes) { x.storage->restate(std::make_shared<PendingDecode>(std::move(codes))); }

std::optional<Codes> codes_behind(const Array& x) {
  const auto pending = x.defined() ? pending_as<PendingDecode>(x) : nullptr;
  if (!pending || x.shape != pending->codes.values.shape || !x.has_strides(pending->codes.values.strides)) return {};
  return pending->codes;
}

}  // namespace kiln::fusion
