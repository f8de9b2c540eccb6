#include <kiln/nn/containers.h>

#include "inspection.h"
#include "require.h"

namespace kiln::nn {

ModuleList::ModuleList() { cloneable<ModuleList>(); }
Sequential::Sequential() { cloneable<Sequential>(); }
ModuleDict::ModuleDict() { cloneable<ModuleDict>(); }

void ModuleList::extend(ModuleList&& other) {
  // A copy, since `other` may be this list.
  for (const Child& child : std::vector(other.child_slots())) push_back(child.module);
}

const Module::Child& ModuleList::slot(int64_t index) const {
  if (index < -size() || index >= size()) {
    fail("{}: index {} is out of range for {} layers", type_name(*this), index, size());
  }
  return child_slots()[static_cast<size_t>(index < 0 ? index + size() : index)];
}

Tensor Sequential::forward(Tensor input) {
  for (Module& layer : *this) input = layer(std::move(input));
  return input;
}

Sequential operator+(Sequential front, Sequential back) {
  front.extend(std::move(back));
  return front;
}

bool ModuleDict::contains(const std::string& name) const { return has_child(name); }

std::vector<std::string> ModuleDict::keys() const {
  std::vector<std::string> names;
  for (const Child& child : child_slots()) names.push_back(child.name);
  return names;
}

}  // namespace kiln::nn
