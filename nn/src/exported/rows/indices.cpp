// Reading and writing by index.

#include <algorithm>

#include "exported/table.h"
#include "shapes.h"

namespace kiln::nn::exported {
namespace {

/// None takes a whole dimension, and uint8 is an older form of mask.
indexing::Indices subscript(const Tensors& indices) {
  indexing::Indices items;
  for (X index : indices) {
    if (!index.defined()) {
      items.emplace_back(indexing::Slice());
    } else {
      items.emplace_back(index.dtype() == DType::UInt8 ? index != 0 : index);
    }
  }
  return items;
}

/// Unlike in a subscript, one without dimensions counts as an index tensor, which decides where the others' go.
Tensors as_lists(Tensors indices) {
  const auto has_dimensions = [](X index) { return index.defined() && index.dim() > 0; };
  if (std::ranges::none_of(indices, has_dimensions)) return indices;
  for (Tensor& index : indices) {
    if (index.defined() && index.dim() == 0 && index.dtype() == DType::Int64) index = index.unsqueeze(0);
  }
  return indices;
}

Tensor put_in_place(Tensor x, const Tensors& indices, X values, bool accumulate) {
  return index_put_(std::move(x), subscript(as_lists(indices)), values, {accumulate});
}

Tensor masked_scatter(X x, X mask, X source) {
  const Shape shape = broadcast_shapes("masked_scatter", x.shape(), mask.shape());
  const Tensor places = mask.expand(shape);
  return index_put(x.expand(shape).contiguous(), {places},
                   source.flatten().narrow(0, 0, count_nonzero(places).item<int64_t>()));
}

Tensor index_reduce(X x, int64_t dim, X index, X source, Text reduce, bool include_self) {
  Shape along = Shape::filled(std::max<int64_t>(source.dim(), 1), 1);
  along[wrap_axis("index_reduce", dim, source.dim())] = index.numel();
  return scatter_reduce(x, dim, index.view(along).expand_as(source), source, reduce, {include_self});
}

MaybeInt unless_negative(int64_t row) { return row < 0 ? MaybeInt() : row; }

Tensor bags(X weight, X indices, X offsets, int64_t mode, X factors, bool has_last, MaybeInt padding) {
  constexpr std::array kModes{"sum", "mean", "max"};
  return embedding_bag(indices, weight, offsets, {kModes[std::clamp<int64_t>(mode, 0, 2)], factors, has_last, padding});
}

}  // namespace

std::vector<Row> index_rows() {
  using enum Sharing;
  constexpr std::string_view kPut = "self indices values accumulate=false";
  return {
      {"index _unsafe_index", "self indices",
       [](X x, const Tensors& indices) { return index(x, subscript(as_lists(indices))); }},
      {"index_put_", kPut, put_in_place, InPlace},
      {"index_put _unsafe_index_put", kPut,
       [](X x, const Tensors& indices, X values, bool adds) { return put_in_place(x.clone(), indices, values, adds); }},
      {"index_select", "self dim index", index_select},
      {"gather", "self dim index ~sparse_grad", gather},
      {"take", "self index", [](X x, X indices) { return index(x.flatten(), {indices.flatten()}).view_as(indices); }},
      {"take_along_dim", "self indices dim=", take_along_dim},
      {"masked_select", "self mask", masked_select},
      {"masked_scatter", "self mask source", masked_scatter},
      {"nonzero argwhere", "self", nonzero},
      {"nonzero_numpy where", "self|condition",
       [](X x) { return unbind(nonzero(x.dim() == 0 ? x.unsqueeze(0) : x), 1); }},
      {"scatter", "self dim index src|value reduce=",
       [](Tensor x, int64_t dim, X index, Operand source, Text reduce) {
         return scatter(std::move(x), dim, index, std::move(source), {reduce});
       }},
      {"scatter_add", "self dim index src", scatter_add},
      {"scatter_reduce", "self dim index src reduce include_self=true",
       [](Tensor x, int64_t dim, X index, X source, Text reduce, bool include_self) {
         return scatter_reduce(std::move(x), dim, index, source, reduce, {include_self});
       }},
      {"index_add", "self dim index source alpha=1",
       [](Tensor x, int64_t dim, X index, X source, Scalar alpha) {
         return index_add(std::move(x), dim, index, source, {alpha});
       }},
      {"index_copy_", "self dim index source", index_copy_, InPlace},
      {"index_copy", "self dim index source", index_copy},
      {"index_fill", "self dim index value", index_fill},
      {"index_reduce", "self dim index source reduce include_self=true", index_reduce},
      {"one_hot", "self num_classes=-1", one_hot},
      // A sparse gradient has the same values as a dense one.
      {"embedding", "weight indices padding_idx=-1 scale_grad_by_freq==false ~sparse",
       [](X weight, X indices, int64_t padding) { return embedding(indices, weight, {unless_negative(padding)}); }},
      {"embedding_bag",
       "weight indices offsets mode=0 per_sample_weights= include_last_offset=false padding_idx= "
       "scale_grad_by_freq==false ~sparse",
       bags},
      {"_embedding_bag _embedding_bag_forward_only",
       "weight indices offsets mode=0 per_sample_weights= include_last_offset=false padding_idx=-1 "
       "scale_grad_by_freq==false ~sparse",
       [](X weight, X indices, X offsets, int64_t mode, X factors, bool has_last, int64_t padding) {
         return bags(weight, indices, offsets, mode, factors, has_last, unless_negative(padding));
       }},
  };
}

}  // namespace kiln::nn::exported
