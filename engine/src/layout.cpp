#include "layout.h"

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

}  // namespace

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

memory::dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

memory::desc strided_desc(const Shape& shape, const Shape& strides, memory::data_type type) {
  return {to_dims(shape), type, to_dims(strides)};
}

memory::desc contiguous_desc(const Shape& shape) { return strided_desc(shape, contiguous_strides(shape)); }
memory::desc channels_last_desc(const Shape& shape) { return strided_desc(shape, channels_last_strides(shape)); }
memory::desc any_desc(const Shape& shape) { return {to_dims(shape), memory::data_type::f32, memory::format_tag::any}; }

void reorder(const Layout& from, const void* source, const Layout& to, void* target) {
  cached(reorders, cache::Signature(0, from, to), [&] {
    return make_reorder(from.desc(), to.desc());
  })->run({{DNNL_ARG_FROM, source}, {DNNL_ARG_TO, target}});
}

void reorder(const Shape& shape, const Shape& from, const void* source, const Shape& to, void* target) {
  const auto make = [&] { return make_reorder(strided_desc(shape, from), strided_desc(shape, to)); };
  cached(reorders, cache::Signature(1, shape, from, to), make)->run({{DNNL_ARG_FROM, source}, {DNNL_ARG_TO, target}});
}

}  // namespace kiln
