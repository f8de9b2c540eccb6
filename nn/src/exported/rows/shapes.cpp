// Views, copies and joining.

#include <kiln/autocast.h>

#include <algorithm>

#include "exported/table.h"
#include "shapes.h"

namespace kiln::nn::exported {
namespace {

Tensor sliced(X x, int64_t dim, int64_t start, int64_t end, int64_t step) { return x.slice(dim, start, end, step); }

Tensor squeezed(X x, const Shape& dims) {
  Shape shape;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    const auto is_named = [&](int64_t dim) { return wrap_axis("squeeze", dim, x.dim()) == axis; };
    if (x.size(axis) != 1 || std::ranges::none_of(dims, is_named)) shape.push_back(x.size(axis));
  }
  return x.view(shape);
}

Tensor reversed_axes(X x) {
  Shape order;
  while (order.size() < x.dim()) order.insert(0, order.size());
  return x.permute(order);
}

template <int Rank>
Tensor at_least(X x) {
  Tensor result = x.view(x.shape());
  while (result.dim() < Rank) result = result.unsqueeze(result.dim() == 2 ? 2 : 0);
  return result;
}

template <int Rank>
Tensors each_at_least(Tensors all) {
  std::ranges::transform(all, all.begin(), at_least<Rank>);
  return all;
}

/// Into that many equal parts, or at those indices.
Tensors cut(X x, const Value& places, int64_t dim) {
  const auto* held = std::get_if<Tensor>(&places);
  if (held != nullptr && held->dim() > 0) return tensor_split(x, held->to_vector<int64_t>(), dim);
  if (const auto* indices = std::get_if<Ints>(&places)) return tensor_split(x, *indices, dim);
  return tensor_split(x, convert<int64_t>(Value(places)), dim);
}

Tensors broadcast(Tensors all) {
  Shape shape;
  for (X x : all) shape = broadcast_shapes("broadcast_tensors", shape, x.shape());
  for (Tensor& x : all) x = x.expand(shape);
  return all;
}

/// PyTorch passes over a vector without elements, whatever the others' shapes.
Tensor joined(Tensors parts, int64_t dim) {
  const auto is_legacy = [](X x) { return x.shape() == Shape{0}; };
  if (std::ranges::all_of(parts, is_legacy)) return cat(parts);
  std::erase_if(parts, is_legacy);
  return cat(parts, dim);
}

/// A copy of `x`, with `source` in the view that `part` takes.
Tensor with_part(X x, X source, FunctionRef<Tensor(X)> part) {
  Tensor result = x.clone();
  part(result).copy_(source);
  return result;
}

Tensor rotated(X x, int64_t k, const Shape& given) {
  const Shape dims = given.empty() ? Shape{0, 1} : given;
  require(dims.size() == 2, "it needs two dimensions");
  Tensor result = x.clone();
  for (int64_t turns = ((k % 4) + 4) % 4; turns > 0; --turns)
    result = flip(result, dims[1]).transpose(dims[0], dims[1]);
  return result;
}

Tensor filled(X x, const Value& value) {
  return std::holds_alternative<Tensor>(value) ? std::get<Tensor>(value).type_as(x).expand_as(x).clone()
                                               : full_like(x, convert<Scalar>(Value(value)));
}

/// What is overwritten stays in the graph, with a gradient of zero.
Tensor overwritten(X x, X values) { return x.requires_grad() ? where(tensor(false), x, values) : values; }

/// What autocast narrowed was float32 at export. Masks and positions that take its type need all of that.
Tensor as_type_of(X x, X other) {
  const bool was_narrowed = is_autocast_enabled() && other.dtype() == DType::BFloat16 && x.dtype() != other.dtype();
  return x.to(was_narrowed ? DType::Float32 : other.dtype());
}

}  // namespace

std::vector<Row> shape_rows() {
  using enum Sharing;
  return {
      {"view _unsafe_view", "self size", [](X x, const Shape& size) { return x.view(size); }, View},
      {"reshape", "self shape", [](X x, const Shape& shape) { return x.reshape(shape); }, MaybeView},
      {"view_as reshape_as", "self other", [](X x, X other) { return x.reshape_as(other); }, MaybeView},
      {"flatten ravel", "self start_dim=0 end_dim=-1",
       [](X x, int64_t start, int64_t end) { return x.flatten(start, end); }, MaybeView},
      {"unflatten", "self dim sizes", unflatten, View},
      {"permute", "self dims", [](X x, const Shape& dims) { return x.permute(dims); }, View},
      {"transpose swapaxes swapdims", "self dim0|axis0 dim1|axis1", swapaxes, View},
      {"t numpy_T matrix_H", "self", reversed_axes, View},
      {"mT mH adjoint", "self", [](X x) { return x.mT(); }, View},
      {"movedim moveaxis", "self source destination", movedim, View},
      {"squeeze", "self", [](X x) { return x.squeeze(); }, View},
      {"squeeze", "self dim", squeezed, View},
      {"unsqueeze", "self dim", [](X x, int64_t dim) { return x.unsqueeze(dim); }, View},
      {"atleast_1d", "self", at_least<1>, View},
      {"atleast_2d", "self", at_least<2>, View},
      {"atleast_3d", "self", at_least<3>, View},
      {"atleast_1d", "tensors", each_at_least<1>, EachView},
      {"atleast_2d", "tensors", each_at_least<2>, EachView},
      {"atleast_3d", "tensors", each_at_least<3>, EachView},
      {"expand broadcast_to", "self size ~implicit", [](X x, const Shape& size) { return x.expand(size); }, View},
      {"expand_as", "self other", [](X x, X other) { return x.expand_as(other); }, View},
      {"slice", "self dim=0 start=0 end=9223372036854775807 step=1", sliced, View},
      {"narrow", "self dim start length",
       [](X x, int64_t dim, int64_t start, int64_t length) { return x.narrow(dim, start, length); }, View},
      {"select", "self dim index", [](X x, int64_t dim, int64_t index) { return x.select(dim, index); }, View},
      {"diagonal", "self offset=0 dim1=0 dim2=1", diagonal, View},
      {"linalg_diagonal", "A offset=0 dim1=-2 dim2=-1", diagonal, View},
      {"unfold", "self dimension size step",
       [](X x, int64_t dim, int64_t size, int64_t step) { return x.unfold(dim, size, step); }, View},
      {"split unsafe_split", "self split_size dim=0",
       [](X x, int64_t size, int64_t dim) { return split(x, size, dim); }, View},
      {"split split_with_sizes unsafe_split_with_sizes", "self split_size|split_sizes dim=0",
       [](X x, const Ints& sizes, int64_t dim) { return split(x, sizes, dim); }, View},
      {"chunk unsafe_chunk", "self chunks dim=0", chunk, View},
      {"tensor_split vsplit", "self sections|indices|tensor_indices_or_sections dim=0", cut, View},
      {"hsplit", "self sections|indices", [](X x, const Value& places) { return cut(x, places, x.dim() == 1 ? 0 : 1); },
       View},
      {"dsplit", "self sections|indices dim=2", cut, View},
      {"unbind", "self dim=0", unbind, View},
      {"detach", "self", [](X x) { return x.detach(); }, View},
      {"alias lift_fresh positive resolve_conj resolve_neg conj real", "self", [](Tensor x) { return x; }, View},
      {"requires_grad", "self requires_grad=true",
       [](X x, bool wanted) { return wanted && x.requires_grad() ? x : x.detach().requires_grad_(wanted); }, View},
      // Kiln's operators take any strides.
      {"contiguous", "self", [](Tensor x) { return x; }, MaybeView},
      {"to", "self dtype= copy==false",
       [](Tensor x, Type dtype) { return !dtype || x.dtype() == dtype ? std::move(x) : x.to(*dtype); }, MaybeView},
      {"to type_as", "self other copy==false", as_type_of, MaybeView},
      {"to", "self other ~copy", [](X x, X other) { return as_type_of(x, other).clone(); }},
      {"to _to_copy clone lift_fresh_copy", "self dtype= ~copy",
       [](X x, Type dtype) { return dtype && x.dtype() != dtype ? x.to(*dtype) : x.clone(); }},
      {"copy_", "self src", [](X x, X source) { return x.copy_(source); }, InPlace},
      {"copy", "self src", [](X x, X source) { return overwritten(x, source.type_as(x).expand_as(x).clone()); }},
      {"fill", "self value", [](X x, const Value& value) { return overwritten(x, filled(x, value)); }},
      {"zero", "self", [](X x) { return overwritten(x, zeros_like(x)); }},
      {"fill_diagonal", "self fill_value wrap==false",
       [](X x, Scalar value) {
         require(x.dim() == 2, "it needs a matrix");
         return with_part(x, x.new_full({}, value), [](X all) { return all.diagonal(); });
       }},
      {"slice_scatter", "self src dim=0 start=0 end=9223372036854775807 step=1",
       [](X x, X source, int64_t dim, int64_t start, int64_t end, int64_t step) {
         return with_part(x, source, [&](X all) { return all.slice(dim, start, end, step); });
       }},
      {"select_scatter", "self src dim index",
       [](X x, X source, int64_t dim, int64_t index) {
         return with_part(x, source, [&](X all) { return all.select(dim, index); });
       }},
      {"diagonal_scatter", "self src offset=0 dim1=0 dim2=1",
       [](X x, X source, int64_t offset, int64_t dim1, int64_t dim2) {
         return with_part(x, source, [&](X all) { return all.diagonal(offset, dim1, dim2); });
       }},

      {"broadcast_tensors", "tensors", broadcast, EachView},
      {"meshgrid", "tensors indexing=ij",
       [](const Tensors& lines, Text indexing) { return meshgrid(lines, {indexing}); }, EachView},
      {"cat concat concatenate", "tensors dim=0", joined},
      {"stack", "tensors dim=0", stack},
      {"hstack", "tensors", hstack},
      {"vstack row_stack", "tensors", vstack},
      {"dstack", "tensors", [](const Tensors& all) { return cat(each_at_least<3>(all), 2); }},
      {"column_stack", "tensors",
       [](Tensors all) {
         for (Tensor& x : all) x = x.dim() < 2 ? x.reshape({x.numel(), 1}) : x;
         return cat(all, 1);
       }},
      {"repeat", "self repeats", repeat},
      {"tile", "self dims", tile},
      {"repeat_interleave", "repeats ~output_size", [](X repeats) { return repeat_interleave(repeats); }},
      {"repeat_interleave", "self repeats dim= ~output_size",
       [](X x, Operand repeats, MaybeInt dim) { return repeat_interleave(x, std::move(repeats), dim); }},
      {"roll", "self shifts dims=", roll},
      {"flip", "self dims", flip},
      {"flipud", "self dims=0", flip},
      {"fliplr", "self dims=1", flip},
      {"rot90", "self k=1 dims=", rotated},
      {"diag", "self diagonal=0", diag},
      {"diag_embed", "self offset=0 dim1=-2 dim2=-1", diag_embed},
  };
}

}  // namespace kiln::nn::exported
