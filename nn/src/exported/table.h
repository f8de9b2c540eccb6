#pragma once

#include <array>
#include <utility>

#include "exported/values.h"
#include "require.h"

/// PyTorch's operators by their ATen names, as rows that call Kiln's.
namespace kiln::nn::exported {

/// A row that follows its module's mode takes this first.
struct Context {
  bool training;
  SumOverRanks sum_over_ranks;
  DType real;  ///< What float32 has become. Module::to can make it float64.
};

/// How a result relates to the first argument in PyTorch.
enum class Sharing : uint8_t {
  Fresh,
  View,
  MaybeView,  ///< If the strides and types in the file allow it.
  EachView,   ///< Each result may be a view of its own item of a list. Writes that would show in both are refused.
  InPlace,    ///< The row writes to that argument itself. Any other row serves its name with an underscore too.
};

/// A node takes the first row of its name that has all of its arguments.
///
/// `names` and `parameters` are separated by spaces. A parameter is `name` or `name=default`, where `a|b` gives it two
/// names, and "input" is the same as "self". Two more forms pass nothing to the function: `name==value` must have that
/// value if it is given, and `~name` cannot change a result.
class Row {
 public:
  template <class Function>
  Row(std::string_view its_names, std::string_view its_parameters, Function function,
      Sharing its_sharing = Sharing::Fresh)
      : names(its_names), parameters(its_parameters), sharing(its_sharing) {
    bind(+function);
  }

  /// Several results come as Tensors.
  Value run(const Context& context, const std::vector<Argument>& arguments, Frame& frame) const {
    return invoke_(function_, context, arguments, frame);
  }

  std::string_view names;
  std::string_view parameters;
  Sharing sharing;
  std::span<const Kinds> accepted;
  /// Where this is 1, PyTorch's further results are by-products that no node may use.
  size_t most_results = 1;

 private:
  template <class T>
  static constexpr bool kIsOptional = requires(T value) { value.has_value(); };

  template <class T>
  static T read(const Argument& argument, Frame& frame) {
    if constexpr (kIsOptional<T>) {
      Value value = argument.read(frame);
      return value.index() == 0 ? T() : T(convert<typename T::value_type>(std::move(value)));
    } else {
      return convert<T>(argument.read(frame));
    }
  }

  static Value as_value(ValuesAndIndices pair) { return Tensors{std::move(pair.values), std::move(pair.indices)}; }
  static Value as_value(Value value) { return value; }

  template <class Result, class... Parameters>
  void bind(Result (*function)(Parameters...)) {
    bind_all<Result, false, Parameters...>(function);
  }
  template <class Result, class... Parameters>
  void bind(Result (*function)(Context, Parameters...)) {
    bind_all<Result, true, Parameters...>(function);
  }

  template <class Result, bool HasContext, class... Parameters, class Pointer>
  void bind_all(Pointer function) {
    static constexpr std::array<Kinds, sizeof...(Parameters)> kEach{kAccepted<std::decay_t<Parameters>>...};
    accepted = kEach;
    if constexpr (std::is_same_v<Result, Tensors> || std::is_same_v<Result, ValuesAndIndices>) most_results = SIZE_MAX;
    function_ = reinterpret_cast<Erased>(function);
    invoke_ = [](Erased erased, const Context& context, const std::vector<Argument>& arguments, Frame& frame) {
      return [&]<size_t... I>(std::index_sequence<I...>) {
        const auto call = reinterpret_cast<Pointer>(erased);
        if constexpr (HasContext) {
          return as_value(call(context, read<std::decay_t<Parameters>>(arguments[I], frame)...));
        } else {
          return as_value(call(read<std::decay_t<Parameters>>(arguments[I], frame)...));
        }
      }(std::index_sequence_for<Parameters...>());
    };
  }

  using Erased = void (*)();
  Erased function_ = nullptr;
  Value (*invoke_)(Erased, const Context&, const std::vector<Argument>&, Frame&) = nullptr;
};

// For the rows' parameters.
using X = const Tensor&;
using Dims = const IntOrList&;
using Text = const std::string&;
using Type = std::optional<DType>;
using MaybeInt = std::optional<int64_t>;
using MaybeReal = std::optional<double>;

/// For an option that ATen passes as a number.
template <class T, size_t Count>
T chosen(const std::array<T, Count>& options, int64_t index) {
  require(index >= 0 && std::cmp_less(index, Count), "an option is {}, but must be below {}", index, Count);
  return options[index];
}

std::vector<Row> number_rows();
std::vector<Row> math_rows();
std::vector<Row> reduction_rows();
std::vector<Row> shape_rows();
std::vector<Row> index_rows();
std::vector<Row> layer_rows();
std::vector<Row> activation_rows();
std::vector<Row> product_rows();
std::vector<Row> creation_rows();
std::vector<Row> loss_rows();
std::vector<Row> formula_rows();

/// A node's argument. One without a name goes by its position.
struct NamedArgument {
  std::string name;
  Argument argument;
};

struct Match {
  const Row* row = nullptr;  ///< Null if there is none.
  std::vector<Argument> arguments;
  std::string fault;  ///< What is wrong with the arguments, if the name is known.
};

Match match(std::string_view name, const std::vector<NamedArgument>& given);

}  // namespace kiln::nn::exported
