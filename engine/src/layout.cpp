#include "layout.h"

#include "fork_and_exit.h"
#include "primitive.h"

namespace kiln {
namespace {

using dnnl::memory;

auto& reorders = cache::SignatureCache::create("reorder", "");

Primitive make_reorder(const memory::desc& from, const memory::desc& to) {
  return {reorders, [&](const dnnl::engine& engine, const dnnl::primitive_attr& attributes) {
            return dnnl::reorder::primitive_desc(engine, from, engine, to, attributes);
          }};
}

/// Where each index of one axis puts an element. The offsets of the axes add up.
std::vector<int64_t> offsets_along(const memory::desc& desc, size_t axis) {
  const memory::dims blocks = desc.get_inner_blks();
  const memory::dims owners = desc.get_inner_idxs();
  const int64_t stride = desc.get_strides()[axis];
  std::vector<int64_t> offsets(desc.get_dims()[axis]);
  for (int64_t index = 0; index < std::ssize(offsets); ++index) {
    int64_t rest = index;
    int64_t step = 1;
    for (size_t block = blocks.size(); block-- > 0; step *= blocks[block]) {
      if (std::cmp_not_equal(owners[block], axis)) continue;
      offsets[index] += rest % blocks[block] * step;
      rest /= blocks[block];
    }
    offsets[index] += rest * stride;
  }
  return offsets;
}

}  // namespace

void reorder_without_onednn(const Layout& from, const float* source, const Layout& to, float* target) {
  std::vector<std::array<std::vector<int64_t>, 2>> axes(from.desc().get_ndims());
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    axes[axis] = {offsets_along(from.desc(), axis), offsets_along(to.desc(), axis)};
  }
  const auto copy = [&](const auto& deeper, size_t axis, const float* in, float* out) -> void {
    if (axis == axes.size()) {
      *out = *in;
      return;
    }
    const auto& [read, written] = axes[axis];
    for (size_t i = 0; i < read.size(); ++i) deeper(deeper, axis + 1, in + read[i], out + written[i]);
  };
  if (to.is_padded()) std::fill_n(target, to.bytes() / sizeof(float), 0);
  copy(copy, 0, source, target);
}

Layout::Layout(memory::desc desc, LayoutPtr plain)
    : desc_(std::move(desc)), plain_(std::move(plain)), bytes_(desc_.get_size()) {
  words_ = {static_cast<int64_t>(desc_.get_data_type()), static_cast<int64_t>(bytes_), desc_.get_ndims()};
  for (const auto& list : {desc_.get_dims(), desc_.get_strides(), desc_.get_inner_blks(), desc_.get_inner_idxs()}) {
    words_.insert(words_.end(), list.begin(), list.end());
  }
}

LayoutPtr Layout::make(const memory::desc& packed, const memory::desc& plain) {
  auto plain_layout = std::make_shared<const Layout>(plain, nullptr);
  return packed == plain ? plain_layout : std::make_shared<const Layout>(packed, plain_layout);
}

LayoutPtr Layout::permuted(const Shape& shape, const Shape& axes) {
  return make(strided_desc(shape, strides_in_order(shape, axes)), contiguous_desc(shape));
}

memory::data_type onednn_type(DType dtype) {
  return dtype == DType::BFloat16 ? memory::data_type::bf16 : memory::data_type::f32;
}

memory::dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

memory::desc strided_desc(const Shape& shape, const Shape& strides, memory::data_type type) {
  return {to_dims(shape), type, to_dims(strides)};
}

memory::desc contiguous_desc(const Shape& shape) { return strided_desc(shape, contiguous_strides(shape)); }
memory::desc channels_last_desc(const Shape& shape) { return strided_desc(shape, channels_last_strides(shape)); }
memory::desc any_desc(const Shape& shape) { return {to_dims(shape), memory::data_type::f32, memory::format_tag::any}; }

void reorder(const Layout& from, const void* source, const Layout& to, void* target) {
  const auto is_float = [](const Layout& layout) { return layout.desc().get_data_type() == memory::data_type::f32; };
  if (process::is_exiting() && is_float(from) && is_float(to)) {
    reorder_without_onednn(from, static_cast<const float*>(source), to, static_cast<float*>(target));
    return;
  }
  cached(reorders, cache::Signature(0, from, to), [&] {
    return make_reorder(from.desc(), to.desc());
  })->run({{DNNL_ARG_FROM, source}, {DNNL_ARG_TO, target}});
}

void reorder(const Shape& shape, const Shape& from, const void* source, const Shape& to, void* target) {
  const auto make = [&] { return make_reorder(strided_desc(shape, from), strided_desc(shape, to)); };
  cached(reorders, cache::Signature(1, shape, from, to), make)->run({{DNNL_ARG_FROM, source}, {DNNL_ARG_TO, target}});
}

}  // namespace kiln
