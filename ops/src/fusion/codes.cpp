#include "fusion/codes.h"

#include "elementwise/program.h"
#include "pending.h"
#include "profile.h"

namespace kiln::fusion {
namespace {

using elementwise::X;

struct PendingDecode final : Pending {
  explicit PendingDecode(QuantizedArray given) : codes(std::move(given)) {}

  std::vector<const Array*> inputs() const override { return {&codes.values}; }
  Array run(bool /*last_use*/) const override { return decode(codes); }

  QuantizedArray codes;
};

}  // namespace

QuantizedArray encode(const Array& x, Quantization grid) {
  x.materialize();
  const profile::Span span({"quantize", "", "kiln"}, x.shape);
  const Array values = Array::strided(x.shape, x.strides, DType::UInt8);
  const std::array<elementwise::Argument, 3> inputs{x, 1 / grid.scale, grid.zero_point + 0.5};
  elementwise::compiled([](X value, X inverse, X offset) {
    const auto position = (value * inverse) + offset;
    return where(position > 0, min(position, 255), 0);
  }).run(DType::Float32, values, inputs);
  return {values, grid};
}

Array decode(const QuantizedArray& codes) {
  const profile::Span span({"dequantize", "", "kiln"}, codes.values.shape);
  Array x = Array::strided(codes.values.shape, codes.values.strides, DType::Float32);
  elementwise::compiled([](X code, X scale, X zero) {
    return scale * (code - zero);
  }).run(x, {codes.values, codes.grid.scale, Scalar(codes.grid.zero_point)});
  return x;
}

void adopt_codes(const Array& x, QuantizedArray codes) {
  x.storage->replace_pending(std::make_shared<PendingDecode>(std::move(codes)));
}

std::optional<QuantizedArray> codes_behind(const Array& x) {
  const auto pending = x.defined() ? pending_as<PendingDecode>(x) : nullptr;
  if (!pending || x.shape != pending->codes.values.shape || !x.has_strides(pending->codes.values.strides)) return {};
  return pending->codes;
}

}  // namespace kiln::fusion
