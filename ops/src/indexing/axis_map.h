#pragma once

#include <kiln/tensor.h>

#include <optional>
#include <vector>

#include "array.h"
#include "profile.h"

namespace kiln {

/// Makes each slice along one axis a weighted sum of the input's slices. That is a sparse matrix, whose transpose gives
/// the gradient. Lookup, flipping, padding and interpolation are all of this kind.
class AxisMap {
 public:
  AxisMap(int64_t axis, int64_t input_size) : axis_(axis), input_size_(input_size) {}

  /// Adds a term to the slice that is being built.
  void add(int64_t source, double weight) { terms_.push_back({source, weight}); }
  void end_slice() { starts_.push_back(std::ssize(terms_)); }
  /// A whole slice that is a copy. Only maps of these take arrays that are not floating-point.
  void pick(int64_t source) {
    add(source, 1);
    end_slice();
  }
  void withhold_gradient_from(int64_t source) { withheld_ = source; }

  AxisMap for_gradient() const;
  /// The result keeps the order of the axes in memory.
  Array apply(const profile::Label& label, const Array& array) const;

 private:
  struct Term {
    int64_t source;
    double weight;
  };

  int64_t output_size() const { return std::ssize(starts_) - 1; }
  template <class T>
  void mix(const T* in, T* out, int64_t inner, int64_t begin, int64_t end) const;

  int64_t axis_;
  int64_t input_size_;
  std::vector<int64_t> starts_{0};
  std::vector<Term> terms_;
  std::optional<int64_t> withheld_;
};

/// Applies the maps in turn, as one operator in the graph. `result` is theirs, if a faster kernel has computed it.
Tensor remap(const char* op, const Tensor& input, std::vector<AxisMap> maps, Array result = {});
/// The same, outside the graph. The result is always a new array.
Array remapped(const char* op, const Array& array, const std::vector<AxisMap>& maps);

}  // namespace kiln
