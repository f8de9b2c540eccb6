#include <kiln/nn/sequential.h>

#include "require.h"

namespace kiln::nn {

void Sequential::extend(Sequential other) {
  for (const Child& child : other.child_slots()) push_back(child.module);
}

Module& Sequential::operator[](int64_t index) const {
  require(index >= -size() && index < size(), "Sequential: index {} is out of range for {} layers", index, size());
  return *child_slots()[static_cast<size_t>(index < 0 ? index + size() : index)].module;
}

void Sequential::throw_wrong_type(int64_t index) {
  fail("Sequential: layer {} is not of the type that was asked for", index);
}

Tensor Sequential::forward(Tensor input) {
  for (const Child& child : child_slots()) input = (*child.module)(std::move(input));
  return input;
}

Sequential operator+(Sequential front, Sequential back) {
  front.extend(std::move(back));
  return front;
}

}  // namespace kiln::nn
