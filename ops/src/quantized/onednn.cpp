#include "array_math.h"
#include "convolution/descriptors.h"
#include "convolution/explicit_padding.h"
#include "derived.h"
#include "packed.h"
#include "primitive.h"
#include "quantized/kernels.h"

namespace kiln::quantized {
namespace {

using dnnl::algorithm;
using Type = dnnl::memory::data_type;

auto& primitives = cache::SignatureCache::create("convolution", "int8");

/// What follows the products. A residual is added in units of its own grid, which the sums are scaled to.
struct Tail {
  explicit Tail(const fusion::PostOps& post, std::optional<Quantization> wanted)
      : residual(post.residual), activation(post.activation), result(wanted) {
    if (const auto codes = fusion::codes_behind(residual)) {
      residual = codes->values;
      unit = codes->grid;
    }
  }

  void sign(cache::Signature& key) const {
    key.add(residual.defined()).add(residual.dtype).add(unit.scale).add(activation);
    key.add(result.has_value()).add(result.value_or(Quantization()));
  }

  dnnl::post_ops post_ops(const Shape& shape) const {
    dnnl::post_ops steps;
    if (residual.defined()) {
      const Type type = residual.dtype == DType::UInt8 ? Type::u8 : Type::f32;
      steps.append_binary(algorithm::binary_add, strided_desc(shape, channels_last_strides(shape), type));
    }
    if (unit.scale != 1) steps.append_eltwise(algorithm::eltwise_linear, unit.scale, 0);
    activation.append_to(steps, true);
    if (result) {
      steps.append_eltwise(algorithm::eltwise_linear, 1 / result->scale, static_cast<float>(result->zero_point));
    }
    return steps;
  }

  Array residual;
  Quantization unit;
  fusion::PostOp activation;
  std::optional<Quantization> result;
};

struct Entry {
  Primitive primitive;
  LayoutPtr weights;
  /// Without VNNI, two products are added in 16 bits, which only weights of half the size cannot saturate.
  bool halves_weights;
  dnnl::memory::desc scales;
  dnnl::memory::desc zero_point = strided_desc({1}, {1}, Type::s32);
};

Entry make_entry(const Problem& p, const Tail& tail) {
  const conv::Descriptors d(p.g, Type::u8, Type::s8, tail.result ? Type::u8 : Type::f32);
  const auto describe = [&](const dnnl::engine& engine, dnnl::primitive_attr attributes) {
    attributes.set_scales_mask(DNNL_ARG_WEIGHTS, p.g.groups > 1 ? 0b11 : 0b1);
    if (p.x.grid.zero_point != 0) attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);
    attributes.set_post_ops(tail.post_ops(p.g.output_shape()));
    return d.forward<conv::Convolution>(engine, attributes, contiguous_desc({p.g.out_channels}));
  };
  const Primitive primitive(primitives, describe, p.g.flops());
  const std::string_view kernel = primitive.kernel();
  return {primitive, Layout::make(primitive.desc(DNNL_ARG_WEIGHTS), d.plain_weights),
          kernel.find("vnni") == std::string_view::npos && kernel.find("amx") == std::string_view::npos,
          contiguous_desc({p.g.out_channels})};
}

Array packed_weights(const Array& weight, const Entry& entry) {
  if (!entry.halves_weights) return repacked(weight, *entry.weights);
  const Array halves = Array::empty(weight.shape, DType::Int8);
  copy(halves, weight);
  // Ties go to even, so the errors have no bias.
  for (int8_t& code : std::span(halves.write<int8_t>(), halves.numel()))
    code = static_cast<int8_t>((code + ((code >> 1) & 1)) >> 1);
  return repacked(halves, *entry.weights);
}

/// The factor and the offset that take each channel's sums to the tail's units.
struct Scaling {
  std::vector<float> factors;
  std::vector<float> offsets;
};

Scaling scaling_of(const Problem& p, const fusion::PostOps& post, Quantization unit, bool halved) {
  const auto at = [](const Array& array, int64_t c, double absent) -> double {
    return array.defined() ? array.read<float>()[c] : absent;
  };
  Scaling scaling;
  for (int64_t c = 0; c < p.g.out_channels; ++c) {
    const double norm = at(post.scale, c, 1);
    const double factor = at(p.weight_scale, c, 1) * (halved ? 2 : 1) * p.x.grid.scale * norm;
    const double offset = (at(p.bias, c, 0) * norm) + at(post.shift, c, 0);
    scaling.factors.push_back(static_cast<float>(factor / unit.scale));
    scaling.offsets.push_back(static_cast<float>((offset / unit.scale) - unit.zero_point));
  }
  return scaling;
}

/// On AVX-512, oneDNN's correction of the sums for padding under a zero point can be garbage, and so can the sum of a
/// window that holds more padding than image.
bool needs_explicit_padding(const Problem& p) {
  for (size_t axis = 0; axis < 3; ++axis) {
    const int64_t widest = std::max(p.g.padding[axis], p.g.padding_after(axis));
    const bool is_mostly_padding = 2 * widest > p.g.reach(axis) || p.g.in[axis] < p.g.reach(axis);
    if (widest > 0 && (p.x.grid.zero_point != 0 || is_mostly_padding)) return true;
  }
  return false;
}

/// On AVX-512, its correction for a zero point can also be wrong for groups of one input and more than 16 outputs.
bool miscorrects_groups(const Problem& p) {
  return p.x.grid.zero_point != 0 && p.g.groups > 1 && p.g.group_inputs() == 1 && p.g.group_outputs() > 16;
}

/// The same products for groups of one input, with a copy of that input for each output.
Problem as_depthwise(const Problem& p) {
  Problem spread = p;
  spread.g.groups = spread.g.in_channels = p.g.out_channels;
  spread.x.values = Array::channels_last(spread.g.input_shape(), DType::UInt8);
  const Array& x = p.x.values;
  const Shape copies{x.numel(), p.g.group_outputs()};
  copy(spread.x.values.as_strided(copies, contiguous_strides(copies), 0), x.as_strided(copies, {1, 0}, x.offset));
  return spread;
}

}  // namespace

Array onednn(const Problem& p, const fusion::Epilogue& epilogue) {
  if (needs_explicit_padding(p)) {
    Problem inside = p;
    inside.x.values = conv::padded(p.g, p.x.values, p.x.grid.zero_point);
    inside.g = conv::without_padding(p.g);
    return onednn(inside, epilogue);
  }
  if (miscorrects_groups(p)) return onednn(as_depthwise(p), epilogue);
  const fusion::PostOps post(epilogue, p.g.out_channels, true);
  const Tail tail(post, post.rest.last_stage() == fusion::Stage::Source ? epilogue.codes : std::nullopt);
  const bool has_zero_point = p.x.grid.zero_point != 0;
  const auto entry =
      cached(primitives, cache::Signature(p.g, has_zero_point, tail), [&] { return make_entry(p, tail); });
  const bool halved = entry->halves_weights;
  const auto weights = derived::get({p.weight}, cache::Signature(*entry->weights, halved),
                                    [&] { return packed_weights(p.weight, *entry); });
  const auto scaling =
      derived::get({p.weight_scale, p.bias, post.scale, post.shift}, cache::Signature(p.x.grid, tail.unit, halved),
                   [&] { return scaling_of(p, post, tail.unit, halved); });

  Array y = Array::strided(p.shape, p.strides, tail.result ? DType::UInt8 : DType::Float32);
  entry->primitive.run(
      {{DNNL_ARG_SRC, p.x.values.read_bytes()},
       {DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC, has_zero_point ? &p.x.grid.zero_point : nullptr, &entry->zero_point},
       {DNNL_ARG_WEIGHTS, weights->read_bytes()},
       {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, scaling->factors.data(), &entry->scales},
       {DNNL_ARG_BIAS, scaling->offsets.data()},
       {fusion::PostOps::kResidualArgument, tail.residual.read_bytes()},
       {DNNL_ARG_DST, y.write_bytes()}});
  return fusion::apply(post.rest, std::move(y));
}

}  // namespace kiln::quantized
