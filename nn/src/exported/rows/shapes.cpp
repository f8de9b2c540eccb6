// Views, copies, joining, and new tensors.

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

}  // namespace

std::vector<Row> shape_rows() {
  using enum Sharing;
  constexpr std::string_view kLike = "self dtype=";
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
      {"to type_as", "self other copy==false", [](X x, X other) { return x.type_as(other); }, MaybeView},
      {"to", "self other ~copy", [](X x, X other) { return x.type_as(other).clone(); }},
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

      // What PyTorch leaves uninitialized is zero here, so that a run repeats.
      {"zeros empty empty_strided empty_permuted", "size dtype= ~stride ~physical_layout",
       [](const Shape& size, Type dtype) { return zeros(size, {dtype}); }},
      {"ones", "size dtype=", [](const Shape& size, Type dtype) { return ones(size, {dtype}); }},
      {"full scalar_tensor", "size= fill_value|s dtype=",
       [](const Shape& size, Scalar value, Type dtype) { return full(size, value, {dtype}); }},
      {"zeros_like empty_like", kLike, [](X x, Type dtype) { return zeros_like(x, {dtype}); }},
      {"ones_like", kLike, [](X x, Type dtype) { return ones_like(x, {dtype}); }},
      {"full_like",
       "self fill_value dtype=", [](X x, Scalar value, Type dtype) { return full_like(x, value, {dtype}); }},
      {"new_zeros new_empty",
       "self size dtype=", [](X x, const Shape& size, Type dtype) { return x.new_zeros(size, {dtype}); }},
      {"new_ones", "self size dtype=", [](X x, const Shape& size, Type dtype) { return x.new_ones(size, {dtype}); }},
      {"new_full", "self size fill_value dtype=",
       [](X x, const Shape& size, Scalar value, Type dtype) { return x.new_full(size, value, {dtype}); }},
      {"arange", "start=0 end step=1 dtype=",
       [](Scalar start, Scalar end, Scalar step, Type dtype) { return arange(start, end, step, {dtype}); }},
      {"linspace", "start end steps dtype=",
       [](X start, X end, int64_t steps, Type dtype) {
         return linspace(start.item<double>(), end.item<double>(), steps, {dtype});
       }},
      {"logspace", "start end steps base=10 dtype=",
       [](double start, double end, int64_t steps, double base, Type dtype) {
         return logspace(start, end, steps, base, {dtype});
       }},
      {"eye", "n m= dtype=", [](int64_t n, MaybeInt m, Type dtype) { return eye(n, m.value_or(n), {dtype}); }},
      {"tril_indices", "row col offset=0 ~dtype",
       [](int64_t rows, int64_t columns, int64_t offset) { return nonzero(tril(ones({rows, columns}), offset)).t(); }},
      {"triu_indices", "row col offset=0 ~dtype",
       [](int64_t rows, int64_t columns, int64_t offset) { return nonzero(triu(ones({rows, columns}), offset)).t(); }},

      {"rand", "size dtype=", [](const Shape& size, Type dtype) { return rand(size, {dtype}); }},
      {"randn", "size dtype=", [](const Shape& size, Type dtype) { return randn(size, {dtype}); }},
      {"rand_like", kLike, [](X x, Type dtype) { return rand_like(x, {dtype}); }},
      {"randn_like", kLike, [](X x, Type dtype) { return randn_like(x, {dtype}); }},
      {"randint", "low=0 high size dtype=",
       [](int64_t low, int64_t high, const Shape& size, Type dtype) { return randint(low, high, size, {dtype}); }},
      {"randint_like", "self low=0 high ~dtype",
       [](X x, int64_t low, int64_t high) { return randint(low, high, x.shape()); }},
      {"randperm", "n dtype=", [](int64_t n, Type dtype) { return randperm(n, {dtype}); }},
      {"bernoulli_", "self p=0.5", [](X x, X p) { return x.copy_(bernoulli(p.expand_as(x))); }, InPlace},
      {"bernoulli", "self", bernoulli},
      {"bernoulli", "self p", [](X x, X p) { return bernoulli(p.expand_as(x)).type_as(x); }},
      {"uniform", "self from=0 to=1", [](X x, double from, double to) { return empty_like(x).uniform_(from, to); }},
      {"exponential", "self lambd=1", [](X x, double rate) { return log1p(-rand_like(x)) / -rate; }},
      {"normal normal_functional", "self mean=0 std=1",
       [](X x, double mean, double deviation) { return empty_like(x).normal_(mean, deviation); }},
      {"normal", "mean std=1",
       [](Operand mean, Operand deviation) { return normal(std::move(mean), std::move(deviation)); }},
      {"normal", "mean std size dtype=",
       [](double mean, double deviation, const Shape& size, Type dtype) {
         return normal(mean, deviation, size, {dtype});
       }},
      {"multinomial", "self num_samples replacement=false",
       [](X x, int64_t count, bool replaces) { return multinomial(x, count, {replaces}); }},
  };
}

}  // namespace kiln::nn::exported
