#include <fmt/ranges.h>
#include <kiln/nn/module.h>

#include <unordered_set>

#include "array_math.h"
#include "int8_layer.h"
#include "tensor_arrays.h"

namespace kiln::nn {
namespace {

constexpr std::string_view kOp = "load_state_dict";

std::string listing(std::string_view heading, const std::vector<std::string>& names) {
  return names.empty() ? "" : fmt::format("\n  {}: {}", heading, fmt::join(names, ", "));
}

/// Many published weights are older than this counter of batch norm's, and PyTorch loads them.
bool may_be_absent(const std::string& name) { return ("." + name).ends_with(".num_batches_tracked"); }

}  // namespace

StateDict Module::state_dict() const {
  StateDict state;
  visit_slots("", [&](const std::string& name, const Slot& slot) {
    if (slot.is_persistent) state.emplace(name, slot.tensor->detach());
  });
  return state;
}

IncompatibleKeys Module::load_state_dict(const StateDict& state, const LoadOptions& options) {
  const StateDict own = state_dict();
  std::unordered_set<const Storage*> own_storages;
  for (const auto& [name, tensor] : own) own_storages.insert(array_of(kOp, tensor).storage.get());

  IncompatibleKeys keys;
  std::vector<std::string> wrong_shapes;
  std::vector<std::string> wrong_types;
  std::vector<std::pair<Array, Array>> copies;
  StateDict fitting;
  for (const auto& [name, tensor] : own) {
    const auto given = state.find(name);
    if (given == state.end() || !given->second.defined()) {
      if (!may_be_absent(name)) keys.missing_keys.push_back(name);
    } else if (given->second.shape() != tensor.shape()) {
      keys.mismatched_keys.push_back(name);
      wrong_shapes.push_back(fmt::format("{} is {} but must be {}", name, given->second.shape(), tensor.shape()));
    } else if ((given->second.dtype() == DType::Int8) != (tensor.dtype() == DType::Int8)) {
      keys.mismatched_keys.push_back(name);
      wrong_types.push_back(fmt::format("{} is {} but must be {}", name, given->second.dtype(), tensor.dtype()));
    } else {
      require(!array_of(kOp, tensor).has_repeats(),
              "{}: the model's \"{}\" is expanded, so its elements share memory; add a clone() of it", kOp, name);
      // A source that is part of this model could be overwritten before its turn.
      const Array& source = array_of(kOp, given->second);
      const auto overlaps = [&](const Storage* storage) { return storage->overlaps(*source.storage); };
      const bool is_own = own_storages.contains(source.storage.get()) ||
                          (source.storage->pinned() && std::ranges::any_of(own_storages, overlaps));
      copies.emplace_back(array_of(kOp, tensor), is_own ? clone(source) : source);
      fitting.insert(*given);
    }
  }
  for (const auto& [name, tensor] : state) {
    if (!own.contains(name)) keys.unexpected_keys.push_back(name);
  }

  const std::string faults = listing("missing", keys.missing_keys) + listing("unexpected", keys.unexpected_keys) +
                             listing("wrong shape", wrong_shapes) +
                             listing("wrong type (nn::load_quantized loads int8 weights)", wrong_types);
  require(!options.strict || faults.empty(),
          "{}: the state does not fit the model, which is unchanged. {{.strict = false}} loads the part that fits.{}",
          kOp, faults);
  check_int8_state(*this, fitting);
  for (const auto& [to, from] : copies) copy(to, from);
  return keys;
}

}  // namespace kiln::nn
