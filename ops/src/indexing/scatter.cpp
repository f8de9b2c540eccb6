#include "indexing/scatter.h"

#include <kiln/autograd.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>

#include <map>

#include "indexing/places.h"
#include "kernels/arguments.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

using Each = Places::Each;

/// In indexing, a tensor without dimensions counts as a vector.
Tensor at_least_1d(const char* op, Tensor x) { return array_of(op, x).rank() == 0 ? x.unsqueeze(0) : x; }

template <class Put>
Tensor on_vector(const char* op, Tensor input, bool in_place, const Put& put_into) {
  if (array_of(op, input).rank() > 0) return put_into(std::move(input));
  const Tensor result = put_into(input.unsqueeze(0));
  return in_place ? input : result.squeeze();
}

Tensor put_elements(const char* op, Tensor input, int64_t dim, const Tensor& given_index, const Operand& given,
                    const PutOptions& options) {
  return on_vector(op, std::move(input), options.in_place, [&](Tensor whole) {
    const Places places{op, whole.shape(), wrap_axis(op, dim, whole.dim()), Each::Element};
    Tensor index = at_least_1d(op, given_index);
    if (index.numel() == 0) index = zeros(Shape::filled(whole.dim(), 0), {DType::Int64});
    Tensor src = as_tensor(op, given, whole.dtype());
    require_type_of(op, array_of(op, whole), "src", array_of(op, src));
    if (src.dim() == 0) src = src.expand(index.shape());
    bool fits = index.dim() == whole.dim() && src.dim() == whole.dim();
    for (int64_t i = 0; fits && i < whole.dim(); ++i)
      fits = index.size(i) <= src.size(i) && (i == places.axis || index.size(i) <= whole.size(i));
    require(fits,
            "{}: index must have the input's dimensions, and be no larger than src, or than the input outside "
            "dimension {}, but is {} for src {} and the input {}",
            op, dim, index.shape(), src.shape(), whole.shape());
    for (int64_t i = 0; i < whole.dim(); ++i) {
      if (src.size(i) > index.size(i)) src = src.narrow(i, 0, index.size(i));
    }
    return put(places, std::move(whole), index, src, options);
  });
}

Tensor scattered(const char* op, Tensor input, int64_t dim, const Tensor& index, const Operand& src,
                 const std::string& reduce, bool in_place) {
  require(reduce.empty() || reduce == "add" || reduce == "multiply",
          R"({}: reduce must be "add", "multiply" or empty, but is "{}")", op, reduce);
  const Merge merge = reduce == "add" ? Merge::Add : Merge::Multiply;
  return put_elements(op, std::move(input), dim, index, src, {reduce.empty() ? Merge::Assign : merge, in_place});
}

Tensor reduced(const char* op, Tensor input, int64_t dim, const Tensor& index, const Tensor& src,
               const std::string& reduce, bool include_self, bool in_place) {
  const std::map<std::string, Merge> merges{
      {"sum", Merge::Add}, {"mean", Merge::Add}, {"prod", Merge::Multiply}, {"amax", Merge::Max}, {"amin", Merge::Min}};
  require(merges.contains(reduce), R"({}: reduce must be "sum", "prod", "mean", "amax" or "amin", but is "{}")", op,
          reduce);
  const bool divides = reduce == "mean";
  require(!divides || array_of(op, input).dtype != DType::Bool, "{}: bools have no mean", op);
  Tensor result = put_elements(op, std::move(input), dim, index, src, {merges.at(reduce), in_place, include_self});
  if (!divides) return result;
  const Tensor counts = put_elements(op, ones_like(result, {DType::Int64}), dim, index, 1,
                                     {.merge = Merge::Add, .include_self = include_self});
  return div_(std::move(result), counts, {is_floating_point(src.dtype()) ? "" : "floor"});
}

/// `source` has a slice for each index or, where `fills`, is one value for all.
Tensor put_slices(const char* op, Tensor input, int64_t dim, const Tensor& index, const Tensor& source,
                  const PutOptions& options, bool fills = false) {
  return on_vector(op, std::move(input), options.in_place, [&](Tensor whole) {
    const Places places{op, whole.shape(), wrap_axis(op, dim, whole.dim()), Each::Slice};
    require(array_of(op, index).rank() <= 1, "{}: index must be a vector, but has shape {}", op, index.shape());
    require_type_of(op, array_of(op, whole), "source", array_of(op, source));
    Shape part = places.whole;
    part[places.axis] = index.numel();
    require(fills ? source.dim() == 0 : at_least_1d(op, source).shape() == part,
            "{}: the source must have shape {}, but has {}", op, fills ? Shape() : part, source.shape());
    const Tensor checked = fills ? wrapped_indices(op, index, places.whole, places.axis) : index;
    // A place that is named twice holds the value once, and counts once in its gradient.
    return put(places, std::move(whole),
               fills && source.requires_grad() && is_grad_enabled() ? unique(checked).values : checked, source,
               options);
  });
}

Tensor slices_added(const char* op, Tensor input, int64_t dim, const Tensor& index, const Tensor& source, Scalar alpha,
                    bool in_place) {
  const Tensor terms = alpha.as<double>() == 1 ? source : source * as_tensor(op, alpha, array_of(op, source).dtype);
  return put_slices(op, std::move(input), dim, index, terms, {Merge::Add, in_place});
}

Tensor slices_filled(const char* op, Tensor input, int64_t dim, const Tensor& index, const Operand& value,
                     bool in_place) {
  const DType dtype = array_of(op, input).dtype;
  return put_slices(op, std::move(input), dim, index, as_tensor(op, value, dtype).to(dtype), {Merge::Assign, in_place},
                    /*fills=*/true);
}

}  // namespace

Tensor scatter(Tensor input, int64_t dim, const Tensor& index, Operand src, const ScatterOptions& options) {
  return scattered("scatter", std::move(input), dim, index, src, options.reduce, false);
}
Tensor scatter_(Tensor self, int64_t dim, const Tensor& index, Operand src, const ScatterOptions& options) {
  return scattered("scatter_", std::move(self), dim, index, src, options.reduce, true);
}

Tensor scatter_add(Tensor input, int64_t dim, const Tensor& index, const Tensor& src) {
  return put_elements("scatter_add", std::move(input), dim, index, src, {Merge::Add, false});
}
Tensor scatter_add_(Tensor self, int64_t dim, const Tensor& index, const Tensor& src) {
  return put_elements("scatter_add_", std::move(self), dim, index, src, {Merge::Add, true});
}

Tensor scatter_reduce(Tensor input, int64_t dim, const Tensor& index, const Tensor& src, const std::string& reduce,
                      const ScatterReduceOptions& options) {
  return reduced("scatter_reduce", std::move(input), dim, index, src, reduce, options.include_self, false);
}
Tensor scatter_reduce_(Tensor self, int64_t dim, const Tensor& index, const Tensor& src, const std::string& reduce,
                       const ScatterReduceOptions& options) {
  return reduced("scatter_reduce_", std::move(self), dim, index, src, reduce, options.include_self, true);
}

Tensor index_add(Tensor input, int64_t dim, const Tensor& index, const Tensor& source, const AlphaOptions& options) {
  return slices_added("index_add", std::move(input), dim, index, source, options.alpha, false);
}
Tensor index_add_(Tensor self, int64_t dim, const Tensor& index, const Tensor& source, const AlphaOptions& options) {
  return slices_added("index_add_", std::move(self), dim, index, source, options.alpha, true);
}

Tensor index_copy(Tensor input, int64_t dim, const Tensor& index, const Tensor& source) {
  return put_slices("index_copy", std::move(input), dim, index, source, {Merge::Assign, false});
}
Tensor index_copy_(Tensor self, int64_t dim, const Tensor& index, const Tensor& source) {
  return put_slices("index_copy_", std::move(self), dim, index, source, {Merge::Assign, true});
}

Tensor index_fill(Tensor input, int64_t dim, const Tensor& index, Operand value) {
  return slices_filled("index_fill", std::move(input), dim, index, value, false);
}
Tensor index_fill_(Tensor self, int64_t dim, const Tensor& index, Operand value) {
  return slices_filled("index_fill_", std::move(self), dim, index, value, true);
}

Tensor scatter_into_zeros(const Tensor& values, int64_t axis, const Tensor& index, const Shape& shape) {
  return scatter_add(values.new_zeros(shape), axis, index, values);
}

}  // namespace kiln
