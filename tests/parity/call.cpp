#include "call.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "require.h"

namespace kiln::parity {
namespace {

using nlohmann::json;

template <class T>
bool convert(const std::string& name, const json* given, bool (json::*has_type)() const, const char* type, T& value) {
  if (given == nullptr) return false;
  require((given->*has_type)(), "the attribute {} must be {}, but is {}", name, type, given->dump());
  given->get_to(value);
  return true;
}

}  // namespace

std::map<std::string, Operator>& operators() {
  static std::map<std::string, Operator> all;
  return all;
}

Table::Table(std::initializer_list<std::pair<const std::string, Operator>> rows) {
  for (const auto& row : rows) require(operators().insert(row).second, "there are two rows for {}", row.first);
}

void Call::missing(const std::string& what) { fail("the {} is missing", what); }

const json* Call::attribute(const std::string& name) {
  known_attributes_.insert(name);
  const auto found = attributes_->find(name);
  return found == attributes_->end() || found->is_null() ? nullptr : &*found;
}

Tensor Call::tensor(const std::string& name) {
  if (!tensors_.contains(name)) missing("tensor input." + name);
  return optional(name);
}

Tensor Call::optional(const std::string& name) {
  require(attribute(name) == nullptr, "{} must be a tensor or null, but is an attribute", name);
  known_tensors_.insert(name);
  return tensors_.contains(name) ? tensors_[name] : Tensor();
}

bool Call::read(const std::string& name, bool& value) {
  return convert(name, attribute(name), &json::is_boolean, "true or false", value);
}

bool Call::read(const std::string& name, int64_t& value) {
  return convert(name, attribute(name), &json::is_number_integer, "a whole number", value);
}

bool Call::read(const std::string& name, double& value) {
  // JSON has no infinity.
  if (const json* given = attribute(name); given != nullptr && *given == "inf") return (value = INFINITY) > 0;
  return convert(name, attribute(name), &json::is_number, "a number", value);
}

bool Call::read(const std::string& name, std::string& value) {
  return convert(name, attribute(name), &json::is_string, "a string", value);
}

bool Call::read(const std::string& name, IntOrList& value) {
  const json* given = attribute(name);
  if (given == nullptr) return false;
  const json list = given->is_array() ? *given : json::array({*given});
  require(std::all_of(list.begin(), list.end(), std::mem_fn(&json::is_number_integer)),
          "the attribute {} must be a whole number or a list of them, but is {}", name, given->dump());
  value = Shape(list.get<std::vector<int64_t>>());
  return true;
}

bool Call::read(const std::string& name, Padding& value) {
  const json* given = attribute(name);
  if (given == nullptr) return false;
  value = given->is_string() ? Padding(get<std::string>(name).c_str()) : Padding(get<IntOrList>(name));
  return true;
}

bool Call::read(const std::string& name, FloatOrList& value) {
  const json* given = attribute(name);
  if (given == nullptr) return false;
  value.values = given->is_array() ? given->get<std::vector<double>>() : std::vector{get<double>(name)};
  return true;
}

bool Call::read(const std::string& name, Scalar& value) {
  const json* given = attribute(name);
  if (given == nullptr) return false;
  value = given->is_number_integer() ? Scalar(get<int64_t>(name)) : Scalar(get<double>(name));
  return true;
}

bool Call::read(const std::string& name, DType& value) {
  std::string given;
  if (!read(name, given)) return false;
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Int64, DType::UInt8, DType::Int8, DType::Bool}) {
    value = dtype;
    if (to_string(dtype) == given) return true;
  }
  fail("the attribute {} must name a type, but is {}", name, given);
}

std::optional<Operand> Call::optional_operand(const std::string& name) {
  if (tensors_.contains(name)) return tensor(name);
  Scalar number = 0;
  return read(name, number) ? std::optional<Operand>(number) : std::nullopt;
}

Operand Call::operand(const std::string& name) {
  std::optional<Operand> given = optional_operand(name);
  if (!given) missing("argument " + name);
  return *given;
}

std::vector<Tensor> Call::list(const std::string& name) {
  std::vector<Tensor> found;
  while (tensors_.contains(name + std::to_string(found.size())))
    found.push_back(tensor(name + std::to_string(found.size())));
  return found;
}

void Call::check_all_known() const {
  for (const auto& [name, tensor] : tensors_) require(known_tensors_.contains(name), "unknown tensor input.{}", name);
  for (const auto& [name, value] : attributes_->items()) {
    require(known_attributes_.contains(name), "unknown attribute {}", name);
  }
}

void read_state(Call& call, nn::Module& model) {
  struct Inside : nn::Module {
    using Module::own_tensor;
  };
  for (const auto& [path, module] : model.named_modules()) {
    for (const auto& [name, tensor] : module->state_dict()) {
      if (name.find('.') != std::string::npos) continue;
      (module->*&Inside::own_tensor)(name) = call.tensor((path.empty() ? "" : path + ".").append(name));
    }
  }
}

}  // namespace kiln::parity
