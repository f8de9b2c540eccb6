#include "indexing/axis_map.h"

#include <algorithm>
#include <numeric>

#include "array_math.h"
#include "dispatch.h"
#include "parallel.h"
#include "recorder.h"

namespace kiln {

AxisMap AxisMap::for_gradient() const {
  AxisMap result(axis_, output_size());
  result.starts_.assign(input_size_ + 1, 0);
  for (const Term& term : terms_) result.starts_[term.source + 1] += term.source == withheld_ ? 0 : 1;
  std::partial_sum(result.starts_.begin(), result.starts_.end(), result.starts_.begin());
  result.terms_.resize(result.starts_.back());
  std::vector<int64_t> next = result.starts_;
  for (int64_t slice = 0; slice < output_size(); ++slice) {
    for (int64_t i = starts_[slice]; i < starts_[slice + 1]; ++i) {
      const auto [source, weight] = terms_[i];
      if (source != withheld_) result.terms_[next[source]++] = {slice, weight};
    }
  }
  return result;
}

/// The rows from `begin` to `end` of the result, which is [outer, output size, inner].
template <class T>
void AxisMap::mix(const T* in, T* out, int64_t inner, int64_t begin, int64_t end) const {
  int64_t slice = begin % output_size();
  in += begin / output_size() * input_size_ * inner;
  for (T* to = out + (begin * inner); to != out + (end * inner); to += inner) {
    const Term* term = terms_.data() + starts_[slice];
    const Term* last = terms_.data() + starts_[slice + 1];
    if (term == last) {
      std::fill_n(to, inner, T());
    } else if constexpr (!std::is_floating_point_v<T>) {
      std::copy_n(in + (term->source * inner), inner, to);
    } else if (inner == 1) {
      double total = term->weight * in[term->source];
      while (++term != last) total += term->weight * in[term->source];
      *to = static_cast<T>(total);
    } else {
      for (bool is_first = true; term != last; ++term, is_first = false) {
        const T* from = in + (term->source * inner);
        const auto weight = static_cast<T>(term->weight);
        if (is_first) {  // NOLINT(bugprone-branch-clone): the check does not look inside OpenMP's loops.
#pragma omp simd
          for (int64_t i = 0; i < inner; ++i) to[i] = weight * from[i];
        } else {
#pragma omp simd
          for (int64_t i = 0; i < inner; ++i) to[i] += weight * from[i];
        }
      }
    }
    if (++slice == output_size()) {
      slice = 0;
      in += input_size_ * inner;
    }
  }
}

Array AxisMap::apply(const profile::Label& label, const Array& array) const {
  const Array dense = to_dense(array);
  const Shape order = axes_by_stride(dense.shape, dense.strides);
  Shape shape = dense.shape;
  shape[axis_] = output_size();
  check_shape(label.op, shape);
  Array result = Array::strided(shape, strides_in_order(shape, order), dense.dtype);
  if (result.numel() == 0) return result;
  const int64_t inner = result.strides[axis_];
  dispatch(dense.dtype, [&]<class T> {
    const T* in = dense.read<T>();
    T* out = result.write<T>();
    const profile::Span span(label, shape);
    parallel_for(result.numel() / inner, kGrain / inner,
                 [&](int64_t begin, int64_t end) { mix(in, out, inner, begin, end); });
  });
  return result;
}

Array remapped(const char* op, const Array& array, const std::vector<AxisMap>& maps) {
  Array result = maps.empty() ? clone(array) : array;
  for (const AxisMap& map : maps) result = map.apply({op, "forward", "kiln"}, result);
  return result;
}

Tensor remap(const char* op, const Tensor& input, std::vector<AxisMap> maps, Array result) {
  if (!result.defined()) result = remapped(op, array_of(op, input), maps);
  return autograd::Recorder(op, {&input})
      .finish(std::move(result), [op, maps = std::move(maps)](autograd::Backward& pass) {
        Array gradient = std::move(pass.grad());
        for (auto map = maps.rbegin(); map != maps.rend(); ++map) {
          gradient = map->for_gradient().apply({op, "backward", "kiln"}, gradient);
        }
        pass.set(0, std::move(gradient));
      });
}

}  // namespace kiln
