#include "exported/inputs.h"

#include <fmt/ranges.h>

#include <cmath>
#include <map>

#include "exported/records.h"
#include "json_object.h"

namespace kiln::nn::exported {
namespace {

constexpr size_t kMostNesting = 64;

/// Adds how Python reaches each leaf of a pytree, such as `['batch'][0]`.
void add_paths(const json& tree, const std::string& path, const json& module, std::vector<std::string>& paths) {
  if (tree.at("type").is_null()) return paths.push_back(path);
  const json& children = list_at(tree, "children_spec");
  const json& context = tree.at("context");
  const bool has_fields = context.is_string() && module.contains("treespec_namedtuple_fields") &&
                          module["treespec_namedtuple_fields"].contains(context);
  json keys;
  if (has_fields) {
    keys = module["treespec_namedtuple_fields"][context.get<std::string>()].at("field_names");
  } else if (context.is_string() && context.get<std::string>().starts_with('[')) {
    keys = parse_json_object(fmt::format(R"({{"keys": {}}})", context.get<std::string>()),
                             {"a key", kMostNesting})["keys"];
  }
  for (size_t i = 0; i < children.size(); ++i) {
    const json key = keys.size() == children.size() ? keys[i] : json(i);
    const std::string name = key.is_string() ? key.get<std::string>() : key.dump();
    const std::string step = has_fields ? '.' + name : fmt::format("[{0}{1}{0}]", key.is_string() ? "'" : "", name);
    add_paths(children[i], path + step.substr(0, UINT8_MAX), module, paths);
  }
}

/// The names that conditions may have for the flattened arguments.
std::map<std::string, size_t> sources_of(const json& module) {
  const json& signature = module.at("module_call_graph").at(0).at("signature");
  const json spec = parse_json_object(fmt::format(R"({{"spec": {}}})", signature.at("in_spec").get<std::string>()),
                                      {"its in_spec", kMostNesting});
  const json& groups = spec["spec"].at(1).at("children_spec");
  std::map<std::string, size_t> sources;
  size_t count = 0;
  const auto add = [&](const json& tree, const std::vector<std::string>& names) {
    std::vector<std::string> paths;
    add_paths(tree, "", module, paths);
    for (const std::string& path : paths) {
      for (const std::string& name : names) sources.emplace(fmt::format("L{:.255}{}", name, path), count);
      sources.emplace(fmt::format("L['flat_args'][{}]", count), count);
      ++count;
    }
  };
  for (size_t i = 0; const json& argument : list_at(groups.at(0), "children_spec")) {
    // The items of *args are named args_0, args_1 and so on.
    const auto name = signature.at("forward_arg_names").at(i++).get<std::string>();
    const size_t cut = std::min(name.rfind('_'), name.size());
    add(argument, {fmt::format("['{}']", name),
                   fmt::format("['{}'][{}]", name.substr(0, cut), name.substr(std::min(cut + 1, name.size())))});
  }
  add(groups.at(1), {"", "['kwargs']"});
  return sources;
}

}  // namespace

Inputs::Inputs(const json& program, FunctionRef<void(const std::string&)> refuse) {
  const json& module = program.at("graph_module");
  const json& graph = module.at("graph");
  std::map<std::string, size_t> variables;
  const auto variable = [&](const std::string& name) {
    return variables.emplace(name, variables.size()).first->second;
  };
  const auto size_of = [&](const json& size, size_t position, size_t axis) {
    const size_t own = variable(fmt::format("{} {}", position, axis));
    if (size.contains("as_int")) return Size{integer_of(size["as_int"]), {}, own};
    return Size{-1, SizeFormula(size.at("as_expr").at("expr_str").get<std::string>(), variable), own};
  };
  size_t position = 0;
  for (const json& spec : list_at(module.at("signature"), "input_specs")) {
    if (spec.contains("constant_input")) ++position;
    if (!spec.contains("user_input")) continue;
    const auto [kind, argument] = member_of(spec["user_input"].at("arg"));
    if (kind == "as_tensor") {
      const json& record = graph.at("tensor_values").at(argument.at("name").get<std::string>());
      Input& input = inputs_.emplace_back(argument["name"], Description(record).encoding->dtype, false);
      for (const json& size : record["sizes"]) input.sizes.push_back(size_of(size, position, input.sizes.size()));
    } else if (kind == "as_sym_int") {
      const std::string name = argument.at("as_name");
      inputs_.push_back({name, DType::Int64, true, {size_of(graph.at("sym_int_values").at(name), position, 0)}});
    }
    ++position;
  }
  for (const auto& [name, range] : program.at("range_constraints").items()) {
    if (!variables.contains(name)) continue;
    // A lower bound of 2 stands for none.
    const double least = range.at("min_val").is_null() ? 0 : range["min_val"].get<double>();
    ranges_.push_back({variables[name], least > 2 ? least : -HUGE_VAL,
                       range.at("max_val").is_null() ? HUGE_VAL : range["max_val"].get<double>()});
  }
  const json no_guards = json::array();
  const json& guards = program.contains("guards_code") ? list_at(program, "guards_code") : no_guards;
  const auto sources = guards.empty() ? std::map<std::string, size_t>() : sources_of(module);
  for (const json& guard : guards) {
    const auto text = guard.get<std::string>();
    // The order in memory decides no value.
    if (text.find(".stride()") != std::string::npos || text.find(".storage_offset()") != std::string::npos) continue;
    const auto source = [&](const std::string& name) {
      const size_t cut = name.rfind(".size()[");
      const auto input = sources.find(name.substr(0, cut));
      const auto found = input == sources.end()
                             ? variables.end()
                             : variables.find(fmt::format("{} {}", input->second, name.substr(cut + 8, 1)));
      require(found != variables.end(), "the condition on sizes {:.200?}", text);
      return found->second;
    };
    try {
      conditions_.emplace_back(SizeFormula(text, source), text);
    } catch (const Error& error) {
      refuse(error.what());
    }
  }
  variables_ = variables.size();
}

/// A symbol takes its value from the first size that is just that symbol or, failing one, a linear function of it.
std::vector<double> Inputs::solve(const Tensors& given) const {
  std::vector<double> values(variables_, NAN);
  for (const bool only_bare : {true, false}) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      for (int64_t axis = 0; const Size& size : inputs_[i].sizes) {
        const double actual = values[size.variable] =
            inputs_[i].is_number ? given[i].item<double>() : static_cast<double>(given[i].size(axis++));
        if (!size.formula || (only_bare && !size.formula->is_variable())) continue;
        for (const size_t symbol : size.formula->variables()) {
          if (!std::isnan(values[symbol])) continue;
          const auto at = [&](double value) { return values[symbol] = value, (*size.formula)(values); };
          const double start = at(0);
          values[symbol] = std::floor((actual - start) / (at(1) - start));
        }
      }
    }
  }
  return values;
}

void Inputs::check(const Tensors& given) const {
  require(given.size() == inputs_.size(), "the model takes {} inputs, but got {}", inputs_.size(), given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const Input& input = inputs_[i];
    require(given[i].defined(), "input {} ({}) is undefined", i, input.name);
    // Module::to may have given the model another floating-point type.
    require(given[i].dtype() == input.dtype || (is_floating_point(given[i].dtype()) && is_floating_point(input.dtype)),
            "input {} ({}) must be {}, but is {}", i, input.name, input.dtype, given[i].dtype());
    if (given[i].dim() != (input.is_number ? 0 : std::ssize(input.sizes))) refuse(i, given[i], {});
  }
  const std::vector<double> values = solve(given);
  for (size_t i = 0; i < given.size(); ++i) {
    for (const Size& size : inputs_[i].sizes) {
      if (values[size.variable] != (size.formula ? (*size.formula)(values) : static_cast<double>(size.fixed)))
        refuse(i, given[i], values);
      for (const auto& [symbol, least, most] : ranges_) {
        if (!size.formula || std::ranges::count(size.formula->variables(), symbol) == 0 ||
            (values[symbol] >= least && values[symbol] <= most))
          continue;
        std::vector<double> limits = values;
        limits[symbol] = std::clamp(values[symbol], std::min(least, most), most);
        fail("input {} ({}) has shape {}, but the model was exported for a size of at {} {} in place of {}", i,
             inputs_[i].name, given[i].shape(), values[symbol] < least ? "least" : "most", (*size.formula)(limits),
             values[size.variable]);
      }
    }
  }
  for (const auto& [holds, text] : conditions_) {
    if (holds(values) != 0) continue;
    std::vector<std::string> shapes;
    for (const Tensor& input : given) shapes.push_back(to_string(input.shape()));
    fail("the model was exported for inputs where {}, but their shapes are {}", text,
         fmt::to_string(fmt::join(shapes, ", ")));
  }
}

void Inputs::refuse(size_t index, const Tensor& given, const std::vector<double>& values) const {
  const Input& input = inputs_[index];
  std::vector<std::string> sizes;
  for (const Size& size : input.sizes) {
    if (input.is_number) break;
    sizes.push_back(!size.formula    ? std::to_string(size.fixed)
                    : values.empty() ? "*"
                                     : fmt::format("{}", (*size.formula)(values)));
  }
  const bool is_static = std::ranges::none_of(input.sizes, [](const Size& size) { return size.formula.has_value(); });
  fail("input {} ({}) must have shape [{}], but has {}{}", index, input.name, fmt::to_string(fmt::join(sizes, ", ")),
       given.shape(), is_static && !sizes.empty() ? ". For other sizes, export the model with dynamic_shapes" : "");
}

}  // namespace kiln::nn::exported
