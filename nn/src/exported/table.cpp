#include "exported/table.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

#include "require.h"

namespace kiln::nn::exported {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> words;
  for (const auto word : std::views::split(text, separator)) words.emplace_back(word.begin(), word.end());
  return words;
}

/// Never destroyed, since a model may be loaded or run at exit.
const std::multimap<std::string_view, Row>& all_rows() {
  static const auto* const table = [] {
    auto* rows = new std::multimap<std::string_view, Row>;
    for (const auto family : {number_rows, math_rows, reduction_rows, shape_rows, index_rows, layer_rows,
                              activation_rows, product_rows, creation_rows, loss_rows, formula_rows}) {
      for (const Row& row : family()) {
        for (const std::string_view name : split(row.names, ' ')) rows->emplace(name, row);
      }
    }
    return rows;
  }();
  return *table;
}

template <class T>
std::optional<T> number_in(std::string_view text) {
  T number{};
  return std::from_chars(text.begin(), text.end(), number).ptr == text.end() ? std::optional(number) : std::nullopt;
}

Value value_of(std::string_view text) {
  if (text.empty()) return {};
  if (text == "true" || text == "false") return text == "true";
  if (const auto whole = number_in<int64_t>(text)) return *whole;
  if (const auto real = number_in<double>(text)) return *real;
  return std::string(text);
}

bool is_constant(const Argument& argument, const Value& wanted) {
  const auto equals = [&]<class T>(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return (argument.kind & kNumbers) != 0 && convert<double>(Value(argument.constant)) == static_cast<double>(value);
    }
    return argument.constant.index() == 0 && wanted.index() == 0;
  };
  return argument.slot == kNoSlot && argument.items.empty() && std::visit(equals, wanted);
}

bool is_named(std::string_view names, std::string_view name) {
  const auto same = [](std::string_view one) { return one == "input" ? "self" : one; };
  return std::ranges::any_of(split(names, '|'), [&](std::string_view one) { return same(one) == same(name); });
}

Match match_row(const Row& row, const std::vector<NamedArgument>& given) {
  Match result;
  std::vector<bool> is_used(given.size());
  for (const std::string_view parameter : split(row.parameters, ' ')) {
    const size_t equals = parameter.find('=');
    const std::string_view names = parameter.substr(parameter.starts_with('~') ? 1 : 0, equals);
    const size_t position = result.arguments.size();
    const auto found =
        position < given.size() && given[position].name.empty()
            ? given.begin() + static_cast<ptrdiff_t>(position)
            : std::ranges::find_if(given, [&](const NamedArgument& one) { return is_named(names, one.name); });
    const bool is_given = found != given.end();
    if (is_given) is_used[found - given.begin()] = true;
    if (parameter.starts_with('~')) continue;
    if (parameter.find("==") != std::string_view::npos) {
      if (!is_given || is_constant(found->argument, value_of(parameter.substr(equals + 2)))) continue;
      return {.fault = fmt::format("this value of the argument {}", found->name)};
    }
    const bool has_default = equals != std::string_view::npos;
    if (is_given && (found->argument.kind & row.accepted[position]) != 0) {
      result.arguments.push_back(found->argument);
    } else if (has_default && (!is_given || found->argument.kind == kKinds<std::monostate>)) {
      result.arguments.push_back(Argument::of(value_of(parameter.substr(equals + 1))));
    } else {
      return {.fault = is_given ? fmt::format("this kind of value for the argument {}", names)
                                : fmt::format("a call without the argument {}", names)};
    }
  }
  if (const auto unused = std::ranges::find(is_used, false); unused != is_used.end()) {
    return {.fault = fmt::format("the argument {:.100}", given[unused - is_used.begin()].name)};
  }
  require(result.arguments.size() == row.accepted.size(), "the row of {} lacks parameters", row.names);
  result.row = &row;
  return result;
}

}  // namespace

Match match(std::string_view name, const std::vector<NamedArgument>& given) {
  Match closest;
  for (auto [next, end] = all_rows().equal_range(name); next != end; ++next) {
    Match tried = match_row(next->second, given);
    if (tried.row != nullptr) return tried;
    if (closest.fault.empty() || closest.fault.starts_with("a call without")) closest = std::move(tried);
  }
  return closest;
}

}  // namespace kiln::nn::exported
