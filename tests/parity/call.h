#pragma once

#include <kiln/nn/module.h>
#include <kiln/ops/arithmetic.h>
#include <kiln/ops/convolution.h>
#include <kiln/ops/resize.h>
#include <kiln/serialize.h>

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>

namespace kiln::parity {

/// The arguments of one call. It remembers which ones were asked for, so that none is silently ignored.
class Call {
 public:
  Call(StateDict tensors, const nlohmann::json& attributes) : tensors_(std::move(tensors)), attributes_(&attributes) {}

  Tensor input() { return tensor("input"); }
  Tensor tensor(const std::string& name);
  /// Undefined if the case has none.
  Tensor optional(const std::string& name);

  /// A tensor, or a number among the attributes.
  std::optional<Operand> optional_operand(const std::string& name);
  Operand operand(const std::string& name);
  /// The tensors NAME0, NAME1, and so on.
  std::vector<Tensor> list(const std::string& name);

  /// These leave `value` as it is if the attribute is absent or null. They return whether it is given.
  bool read(const std::string& name, bool& value);
  bool read(const std::string& name, int64_t& value);
  bool read(const std::string& name, double& value);
  bool read(const std::string& name, std::string& value);
  bool read(const std::string& name, IntOrList& value);
  bool read(const std::string& name, Padding& value);
  bool read(const std::string& name, FloatOrList& value);
  bool read(const std::string& name, Scalar& value);
  bool read(const std::string& name, DType& value);
  /// A tensor argument, in place of an attribute.
  bool read(const std::string& name, Tensor& value) { return (value = optional(name)).defined(); }
  template <class T>
  bool read(const std::string& name, std::optional<T>& value) {
    T given{};
    return read(name, given) && (value = given).has_value();
  }

  template <class T>
  T get(const std::string& name, T fallback) {
    read(name, fallback);
    return fallback;
  }
  template <class T>
  T get(const std::string& name) {
    T value{};
    if (!read(name, value)) missing("attribute " + name);
    return value;
  }

  /// Throws if the case has an argument that nothing asked for.
  void check_all_known() const;

 private:
  [[noreturn]] static void missing(const std::string& what);
  const nlohmann::json* attribute(const std::string& name);

  StateDict tensors_;
  const nlohmann::json* attributes_;
  std::set<std::string> known_tensors_;
  std::set<std::string> known_attributes_;
};

/// A module's case holds its parameters and buffers as arguments, under their names. This puts them in the place of all
/// of the model's own, so that they get the gradients and the updates.
void read_state(Call& call, nn::Module& model);

/// In a function that fills `result` from `call`: reads the attribute that is named as this field is, if it has one.
#define KILN_FIELD(name) \
  if constexpr (requires { result.name; }) call.read(#name, result.name)

struct Results : std::vector<Tensor> {
  using vector::vector;
  Results(Tensor only) : vector{std::move(only)} {}
  Results(std::vector<Tensor> all) : vector(std::move(all)) {}
};

using Operator = std::function<Results(Call&)>;

/// By PyTorch's names.
std::map<std::string, Operator>& operators();

/// A static one adds its rows to `operators()`.
struct Table {
  Table(std::initializer_list<std::pair<const std::string, Operator>> rows);
};

}  // namespace kiln::parity
