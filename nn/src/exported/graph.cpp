#include "exported/graph.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

namespace kiln::nn::exported {
namespace {

constexpr size_t kMostNodes = 200'000;
constexpr size_t kMostDots = 64;
constexpr size_t kLongestName = 1024;

/// These say where and how a tensor is stored, or which library runs on a GPU.
bool decides_no_value(const std::string& name) {
  constexpr std::array kNames{"device",       "layout",       "pin_memory",   "memory_format",
                              "non_blocking", "cudnn_enable", "cudnn_enabled"};
  return std::ranges::find(kNames, name) != kNames.end();
}

template <class T>
Argument list_of(std::vector<Argument> items) {
  if (items.empty()) return Argument::of(std::vector<T>());
  return {.kind = kKinds<std::vector<T>>, .items = std::move(items)};
}

/// The names of a node's results, which are empty for None.
std::vector<std::pair<std::string, bool>> outputs_of(const json& node) {
  std::vector<std::pair<std::string, bool>> names;
  for (const json& output : list_at(node, "outputs")) {
    const auto [kind, value] = member_of(output);
    if (kind == "as_tensors") {
      for (const json& item : value) names.emplace_back(item.at("name"), true);
    } else {
      names.emplace_back(kind == "as_tensor"         ? value.at("name")
                         : value.contains("as_name") ? value["as_name"]
                                                     : json(""),
                         kind == "as_tensor");
    }
  }
  return names;
}

}  // namespace

GraphReader::GraphReader(Program& program) : program_(program), parts_{{"", 0}} {
  program_.parts.emplace_back();
  program_.real_slot = new_number().slot;
}

size_t GraphReader::part_at(const std::string& path) {
  if (const auto found = parts_.find(path); found != parts_.end()) return found->second;
  require(path.size() <= kLongestName && std::cmp_less(std::ranges::count(path, '.'), kMostDots) &&
              parts_.size() < kMostNodes,
          "it is past the limit of {} modules, nested {} deep, with names of {} bytes", kMostNodes, kMostDots,
          kLongestName);
  const size_t dot = path.rfind('.');
  const size_t parent = dot == std::string::npos ? 0 : part_at(path.substr(0, dot));
  program_.parts.push_back({parent, path});
  return parts_[path] = program_.parts.size() - 1;
}

Argument GraphReader::new_number() {
  descriptions_.emplace_back();
  return {.kind = kNumbers, .slot = static_cast<int32_t>(program_.slots++)};
}

Argument GraphReader::new_tensor(const json& graph, const std::string& name) {
  const Description description(graph.at("tensor_values").at(name));
  descriptions_.emplace_back(description);
  return {.kind = kKinds<Tensor>, .slot = static_cast<int32_t>(program_.slots++)};
}

Argument GraphReader::argument_of(const json& record, const Names& names) {
  const auto [kind, value] = member_of(record);
  const auto named = [&](const json& name) {
    const auto found = names.find(name);
    if (found == names.end()) throw std::out_of_range("a value is used before it is made");
    return found->second;
  };
  const auto each = [&](const auto& read) {
    std::vector<Argument> items;
    for (const json& item : list_at(record, kind.c_str())) items.push_back(read(item));
    return items;
  };
  const auto nested = [&](const json& item) { return argument_of(item, names); };
  if (kind == "as_none") return {};
  if (kind == "as_tensor") return named(value.at("name"));
  if (kind == "as_name") return named(value);
  if (kind == "as_int") return Argument::of(integer_of(value));
  if (kind == "as_float") return Argument::of(real_of(value));
  if (kind == "as_bool") return Argument::of(value.get<bool>());
  if (kind == "as_string") return Argument::of(value.get<std::string>());
  if (kind == "as_sym_int" || kind == "as_sym_float" || kind == "as_sym_bool" || kind == "as_optional_tensor")
    return nested(value);
  if (kind == "as_tensors") return list_of<Tensor>(each([&](const json& item) { return named(item.at("name")); }));
  if (kind == "as_optional_tensors") return list_of<Tensor>(each(nested));
  if (kind == "as_ints") return list_of<int64_t>(each([](const json& item) { return Argument::of(integer_of(item)); }));
  if (kind == "as_sym_ints") return list_of<int64_t>(each(nested));
  if (kind == "as_floats") return list_of<double>(each([](const json& item) { return Argument::of(real_of(item)); }));
  if (kind == "as_sym_floats") return list_of<double>(each(nested));
  const Encoding* encoding = kind == "as_scalar_type" ? encoding_of(value) : nullptr;
  require(encoding != nullptr, "an argument of the kind {:.100}", kind == "as_scalar_type" ? "complex" : kind);
  if (encoding->dtype == DType::Float32) return {.kind = kKinds<DType>, .slot = program_.real_slot};
  return Argument::of(encoding->dtype);
}

std::vector<Argument> GraphReader::add_graph(const json& graph, Names names) {
  const json& nodes = list_at(graph, "nodes");
  nodes_ += nodes.size();
  require(nodes_ <= kMostNodes, "it has more than the limit of {} nodes", kMostNodes);
  for (const json& node : nodes) add_node(node, graph, names);
  std::vector<Argument> outputs;
  for (const json& output : list_at(graph, "outputs")) {
    const Argument argument = argument_of(output, names);
    outputs.insert(outputs.end(), argument.items.begin(), argument.items.end());
    if (argument.items.empty()) outputs.push_back(argument);
  }
  return outputs;
}

/// The stack reads "key,path,class;..." from the outermost module in.
std::vector<size_t> GraphReader::parts_of(const json& node) {
  std::vector<size_t> stack;
  const std::string text = node.at("metadata").value("nn_module_stack", "");
  for (const auto piece : std::views::split(text, ';')) {
    const std::string entry(piece.begin(), piece.end());
    const size_t first = entry.find(',') + 1;
    const size_t last = entry.rfind(',');
    const auto found =
        last == std::string::npos || last < first ? parts_.end() : parts_.find(entry.substr(first, last - first));
    if (found == parts_.end() || stack.size() > kMostDots) continue;
    program_.parts[found->second].python_type = entry.substr(entry.find_last_of(".,") + 1, kLongestName);
    stack.push_back(found->second);
  }
  return stack;
}

void GraphReader::add_node(const json& node, const json& graph, Names& names) {
  const auto target = node.at("target").get<std::string>().substr(0, kLongestName);
  const std::vector<size_t> stack = parts_of(node);
  Step step{.grad_mode = block_.grad_mode,
            .forbids_autocast = block_.autocast == false,
            .name = target.starts_with("torch.ops.") ? target.substr(10) : target,
            .part = stack.empty() ? 0 : stack.back()};
  const auto outputs = outputs_of(node);
  try {
    if (step.name.starts_with("higher_order.")) {
      const auto results = add_block(step.name.substr(13), list_at(node, "inputs"), names, step.part);
      for (size_t i = 0; i < outputs.size(); ++i)
        names[outputs[i].first] = i < results.size() ? results[i] : Argument();
      return;
    }
    add_operator(node, step.name, names, step);
    for (const auto& [name, is_tensor] : outputs) {
      const bool exists = is_tensor ? graph.at("tensor_values").contains(name) : !name.empty();
      step.results.push_back(exists ? result_for(names[name] = is_tensor ? new_tensor(graph, name) : new_number())
                                    : Result());
    }
    step.is_view = is_view(step);
    if (step.is_view) step.target = kNoSlot;
    step.counts_batches = step.only_in_training = counters_.contains(step.target);
    if (step.counts_batches) step.stand_in = step.target;
    stacks_.resize(program_.steps.size());
    stacks_.push_back(stack);
    program_.steps.push_back(step);
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("it ")) throw;
    refuse(*error.what() == '\0' ? step.name : fmt::format("{}: {}", step.name, error.what()), step.part);
    // Later nodes may lack something too.
    for (const auto& output : outputs)
      names[output.first] = Argument{.kind = output.second ? kKinds<Tensor> : kNumbers, .slot = new_number().slot};
  }
}

/// Throws an empty message for a name that no row has.
void GraphReader::add_operator(const json& node, std::string name, const Names& names, Step& step) {
  const bool is_aten = name.starts_with("aten.");
  if (is_aten) name = name.substr(5, name.find('.', 5) - 5);
  std::vector<NamedArgument> given;
  for (const json& input : list_at(node, "inputs")) {
    const auto key = input.at("name").get<std::string>();
    if (decides_no_value(key) || (key == "generator" && input.at("arg").contains("as_none"))) continue;
    const Argument argument = argument_of(input.at("arg"), names);
    if (key == "out") {
      step.target = argument.slot;
    } else {
      given.push_back({is_aten ? key : "", argument});
    }
  }
  Match found = match(name, given);
  // `add_` and `__iand__` are `add` and `__and__`, with the result in the first argument.
  const bool is_dunder = name.starts_with("__i");
  if (is_aten && (is_dunder || (name.ends_with('_') && !name.ends_with("__"))) && !given.empty()) {
    if (found.row == nullptr && found.fault.empty())
      found = match(is_dunder ? "__" + name.substr(3) : name.substr(0, name.size() - 1), given);
    step.target = given[0].argument.slot;
  }
  require(found.row != nullptr, "{}", found.fault);
  require(found.row->sharing != Sharing::InPlace || step.target != kNoSlot, "a write to a constant");
  step.row = found.row;
  step.arguments = std::move(found.arguments);
}

Result GraphReader::result_for(const Argument& value) const {
  const std::optional<Description>& description = descriptions_[value.slot];
  if (!description) return {value.slot};
  const Encoding& encoding = *description->encoding;
  const bool is_narrower = encoding.bytes < size_of(encoding.dtype);
  const bool is_widened =
      is_floating_point(encoding.dtype) && (block_.autocast == true || widened_.contains(&encoding));
  require(!is_narrower || is_widened || encoding.bytes > 1, "a conversion to an 8-bit floating-point type");
  const bool has_order = std::ranges::all_of(description->strides, [](int64_t stride) { return stride >= 0; });
  const Shape twos = Shape::filled(description->sizes.size(), 2);
  return {value.slot,
          &encoding,
          description->fixed,
          axes_by_stride(twos, has_order ? description->strides : contiguous_strides(twos)),
          false,
          is_narrower && !is_widened};
}

bool GraphReader::is_view(const Step& step) const {
  const Sharing sharing = step.row->sharing;
  if ((sharing != Sharing::View && sharing != Sharing::MaybeView) || step.arguments[0].slot == kNoSlot) return false;
  if (sharing == Sharing::View) return true;
  if (step.results.empty() || step.results[0].slot == kNoSlot) return false;
  const auto& from = descriptions_[step.arguments[0].slot];
  const auto& to = descriptions_[step.results[0].slot];
  if (!from || !to || from->encoding != to->encoding) return false;
  const auto is_known = [](const Shape& values) {
    double product = 1;
    for (const int64_t value : values) product *= static_cast<double>(std::max<int64_t>(value, 1));
    return product < 0x1p62 && std::ranges::all_of(values, [](int64_t value) { return value >= 0; });
  };
  const auto is_small = [](int64_t stride) { return stride >= 0 && stride < INT32_MAX; };
  if (!is_known(from->sizes) || !is_known(to->sizes) || from->sizes.numel() != to->sizes.numel() ||
      from->sizes.numel() >= INT32_MAX || !std::ranges::all_of(from->strides, is_small)) {
    return from->sizes != to->sizes || from->strides == to->strides;
  }
  const std::optional<Shape> strides = view_strides(from->sizes, from->strides, to->sizes);
  return strides && Array{.shape = to->sizes, .strides = *strides}.has_strides(to->strides);
}

std::vector<Argument> GraphReader::add_inner_graph(const json& record, const std::vector<Argument>& arguments) {
  const json& graph = record.at("arg").at("as_graph").at("graph");
  Names names;
  for (size_t i = 0; const json& input : list_at(graph, "inputs")) {
    const json& value = member_of(input).second;
    const Argument& argument = arguments.at(i++);
    if (value.contains("name") || value.contains("as_name"))
      names[value.contains("name") ? value["name"] : value["as_name"]] = argument;
  }
  return add_graph(graph, std::move(names));
}

std::vector<Argument> GraphReader::add_block(const std::string& name, const json& inputs, const Names& names,
                                             size_t part) {
  if (name == "cond") return add_branches(inputs, names, part);
  const bool is_autocast = name == "wrap_with_autocast";
  require(is_autocast || name == "wrap_with_set_grad_enabled", "");
  // The graph follows whether gradients are on or, for autocast, the device, the type, whether it is on, and a cache.
  const size_t place = is_autocast ? 4 : 1;
  const bool is_on = inputs.at(is_autocast ? 2 : 0).at("arg").at("as_bool");
  std::vector<Argument> arguments;
  for (size_t i = place + 1; i < inputs.size(); ++i) arguments.push_back(argument_of(inputs[i].at("arg"), names));
  const Block outer =
      std::exchange(block_, is_autocast ? Block{block_.grad_mode, is_on} : Block{is_on, block_.autocast});
  std::vector<Argument> results = add_inner_graph(inputs.at(place), arguments);
  block_ = outer;
  return results;
}

/// Both branches end in copies to the same slots.
std::vector<Argument> GraphReader::add_branches(const json& inputs, const Names& names, size_t part) {
  const std::vector<Argument> arguments = argument_of(inputs.at(3).at("arg"), names).items;
  std::vector<Step>& steps = program_.steps;
  std::vector<Argument> results;
  std::array<size_t, 2> jumps{};
  for (const size_t branch : {0, 1}) {
    jumps[branch] = steps.size();
    steps.push_back({.name = "higher_order.cond", .part = part});
    if (branch == 0) steps.back().arguments = {argument_of(inputs.at(0).at("arg"), names)};
    for (size_t i = 0; const Argument& output : add_inner_graph(inputs.at(1 + branch), arguments)) {
      Match copy = match("clone", {{"self", output}});
      require(output.slot != kNoSlot && descriptions_[output.slot].has_value(), "a result that is no tensor");
      if (branch == 0) {
        results.push_back({.kind = kKinds<Tensor>, .slot = new_number().slot});
        descriptions_.back() = descriptions_[output.slot];
      }
      Result result = result_for(output);
      result.slot = results.at(i++).slot;
      steps.push_back({.row = copy.row,
                       .arguments = copy.arguments,
                       .results = {result},
                       .grad_mode = block_.grad_mode,
                       .name = "higher_order.cond",
                       .part = part});
    }
  }
  steps[jumps[0]].jump = jumps[1] - jumps[0];
  steps[jumps[1]].jump = steps.size() - 1 - jumps[1];
  return results;
}

void GraphReader::add_write(const Argument& target, const Argument& source, size_t part) {
  const Match copy = match("copy_", {{"self", target}, {"src", source}});
  require(copy.row != nullptr && target.slot != kNoSlot, "it is damaged: a buffer's new value is no tensor");
  const bool counts = counters_.contains(target.slot);
  program_.steps.push_back({.row = copy.row,
                            .arguments = copy.arguments,
                            .target = target.slot,
                            .grad_mode = false,
                            .only_in_training = counts,
                            .counts_batches = counts,
                            .name = "aten.copy_.default",
                            .part = part});
}

/// Finds the last step of each call of a module. One that drops whole samples in training passes its input on in eval
/// mode, which its Python code decides and so the graph does not show.
void GraphReader::follow_modules() {
  std::vector<Step>& steps = program_.steps;
  stacks_.resize(steps.size() + 1);
  for (size_t last = 0; last < steps.size(); ++last) {
    for (const size_t part : stacks_[last]) {
      if (std::ranges::count(stacks_[last + 1], part) > 0) continue;
      steps[last].finished_parts.push_back(part);
      const std::string& type = program_.parts[part].python_type;
      if (!type.ends_with("DropPath") && !type.ends_with("StochasticDepth")) continue;
      size_t first = last;
      while (first > 0 && steps[first - 1].part == part && steps[first - 1].finished_parts.empty()) --first;
      std::set<int32_t> inputs;
      std::set<int32_t> own;
      for (const Step& step : std::span(steps).subspan(first, last + 1 - first)) {
        for (const Argument& argument : step.arguments) {
          if (argument.kind == kKinds<Tensor> && !own.contains(argument.slot)) inputs.insert(argument.slot);
        }
        for (const Result& result : step.results) own.insert(result.slot);
      }
      if (inputs.size() != 1 || steps[last].results.size() != 1) continue;
      for (Step& step : std::span(steps).subspan(first, last + 1 - first)) {
        step.only_in_training = !step.results.empty() && step.results[0].encoding != nullptr;
      }
      steps[last].stand_in = *inputs.begin();
    }
  }
}

void GraphReader::finish() {
  std::vector<bool> is_read(program_.slots);
  const auto note = [&](const std::vector<Argument>& arguments) {
    for (const Argument& argument : arguments) {
      for (const Argument& item : argument.items.empty() ? std::span(&argument, 1) : std::span(argument.items)) {
        if (item.slot != kNoSlot) is_read[item.slot] = true;
      }
    }
  };
  note(program_.outputs);
  for (const Step& step : program_.steps) note(step.arguments);
  for (const Step& step : program_.steps) {
    for (size_t i = 0; i < step.results.size(); ++i) {
      const int32_t slot = step.results[i].slot;
      if (i >= step.row->most_results && slot != kNoSlot && is_read[slot])
        refuse(fmt::format("{}: result {}", step.name, i), step.part);
    }
  }
  std::string list;
  for (const auto& [what, parts] : missing_) {
    constexpr size_t kMostNamed = 3;
    std::vector<std::string> users;
    for (const size_t index : parts | std::views::take(kMostNamed)) {
      const Part& part = program_.parts[index];
      users.push_back(fmt::format("{} ({})", part.path.empty() ? "the model" : part.path, part.python_type));
    }
    list += fmt::format("\n  {}, in {}", what, fmt::join(users, ", "));
    if (parts.size() > kMostNamed) list += fmt::format(" and {} more", parts.size() - kMostNamed);
  }
  require(list.empty(), "it needs what Kiln lacks:{}", list);
  follow_modules();
}

}  // namespace kiln::nn::exported
