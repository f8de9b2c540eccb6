#pragma once

#include <kiln/serialize.h>

#include <string>

#include "array_math.h"
#include "tensor_arrays.h"

namespace kiln {

/// A single number as an entry of a StateDict.
template <Element T>
Tensor number_entry(T value) {
  return wrap(filled({}, value, dtype_of<T>()));
}

/// Takes the entries out of a saved state, with errors that name the owner and the entry.
class StateReader {
 public:
  StateReader(std::string owner, StateDict state) : owner_(std::move(owner)), rest_(std::move(state)) {}

  bool contains(const std::string& name) const { return rest_.contains(name); }
  Tensor take(const std::string& name, const Shape& shape);
  int64_t integer(const std::string& name);
  /// An integer that is at least 0, and far from overflowing.
  int64_t count(const std::string& name);
  double real(const std::string& name) { return take(name, {}).item<double>(); }
  /// For an entry that describes the owner, and so must be the same now.
  void expect(const std::string& name, int64_t value);
  /// Throws if any entry was not taken.
  void finish() const;

 private:
  std::string owner_;
  StateDict rest_;
};

}  // namespace kiln
