#include "runner.h"

#include <kiln/autograd.h>
#include <kiln/nn/clone.h>
#include <kiln/nn/exported.h>
#include <kiln/ops.h>

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <ostream>

#include "call.h"
#include "shapes.h"

namespace kiln::parity {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int kMostNesting = 4;

void compare(const std::string& name, const Tensor& actual, const Tensor& expected) {
  require(actual.shape() == expected.shape(), "{} has shape {}, not {}", name, actual.shape(), expected.shape());
  const bool is_floating = is_floating_point(expected.dtype());
  require(is_floating ? is_floating_point(actual.dtype()) : actual.dtype() == expected.dtype(), "{} is {}, not {}",
          name, actual.dtype(), expected.dtype());
  require(is_floating || actual.to_vector<int64_t>() == expected.to_vector<int64_t>(), "{} is {}, not {}", name,
          to_string(actual), to_string(expected));
  const auto got = actual.to_vector<double>();
  const auto wanted = expected.to_vector<double>();
  double largest = 0;
  for (const double value : wanted) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const double tolerance = (1e-4 * largest) + 1e-5;
  for (size_t i = 0; i < got.size(); ++i) {
    const bool same = got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    require(same || std::abs(got[i] - wanted[i]) <= tolerance,
            "{} has {:.7g} at element {}, not {:.7g} (the tolerance is {:.2g})", name, got[i], i, wanted[i], tolerance);
  }
}

/// Removes the tensors whose names start with `prefix`, and returns them under the rest of their names.
StateDict extract(StateDict& tensors, const std::string& prefix) {
  StateDict found;
  std::erase_if(tensors, [&](const auto& item) {
    return item.first.starts_with(prefix) && found.emplace(item.first.substr(prefix.size()), item.second).second;
  });
  return found;
}

json parse_attributes(const std::string& text) {
  json attributes = json::parse(text, [](int depth, json::parse_event_t, const json&) {
    require(depth <= kMostNesting, "attrs is nested deeper than the limit of {} levels", kMostNesting);
    return true;
  });
  require(attributes.is_object(), "attrs must be a JSON object, but is {}", text);
  return attributes;
}

std::string output_name(size_t index) { return index == 0 ? "output" : fmt::format("output.{}", index); }

/// The results that have a grad_output, and those.
std::pair<std::vector<Tensor>, std::vector<Tensor>> with_upstream(const Results& results, const StateDict& tensors) {
  std::pair<std::vector<Tensor>, std::vector<Tensor>> found;
  for (size_t i = 0; i < results.size(); ++i) {
    const auto upstream = tensors.find("grad_" + output_name(i));
    if (upstream == tensors.end()) continue;
    found.first.push_back(results[i]);
    found.second.push_back(upstream->second.to(results[i].dtype()));
  }
  require(!found.first.empty(), "the tensor grad_output is missing");
  return found;
}

/// The gradients of half the sum of the squares of the first ones, which are checked again on the way.
void check_second(const Operator& op, const json& attributes, const StateDict& inputs, const StateDict& first,
                  const StateDict& upstream, const StateDict& second) {
  Call call(inputs, attributes);
  std::vector<Tensor> leaves;
  leaves.reserve(first.size());
  for (const auto& [name, expected] : first) leaves.push_back(inputs.at(name).requires_grad_());
  for (const auto& [name, tensor] : upstream) tensor.requires_grad_(name.starts_with("grad_"));
  const auto [outputs, grad_outputs] = with_upstream(op(call), upstream);
  const auto gradients =
      autograd::grad(outputs, leaves, {.grad_outputs = grad_outputs, .allow_unused = true, .create_graph = true});
  Tensor total = zeros({}, {.requires_grad = true});
  for (size_t i = 0; const auto& [name, expected] : first) {
    const Tensor gradient = gradients[i].defined() ? gradients[i] : zeros(leaves[i].shape());
    compare("grad." + name + " with a graph", gradient, expected);
    total = total + sum(pow(gradient, 2)) / 2;
    ++i;
  }
  total.backward();
  for (const auto& [name, expected] : second) {
    require(upstream.contains(name) || first.contains(name), "unknown tensor second.{}", name);
    const Tensor& leaf = upstream.contains(name) ? upstream.at(name) : inputs.at(name);
    compare("second." + name, leaf.grad().defined() ? leaf.grad() : zeros(leaf.shape()), expected);
  }
}

/// The gradients of `total` for each leaf that has one under `prefix`, and half the sum of the squares of them all.
Tensor check_gradients(const Tensor& total, const StateDict& leaves, const StateDict& expected,
                       const std::string& prefix, bool has_graph) {
  std::vector<Tensor> all;
  for (const auto& [name, leaf] : leaves) all.push_back(leaf);
  auto found =
      total.requires_grad()
          ? autograd::grad({total}, all, {.retain_graph = true, .allow_unused = true, .create_graph = has_graph})
          : std::vector<Tensor>(all.size());
  Tensor squares = zeros({});
  for (size_t i = 0; const auto& [name, leaf] : leaves) {
    const Tensor gradient = found[i].defined() ? found[i] : zeros_like(leaf);
    if (expected.contains(name))
      compare(prefix + name + (has_graph ? " with a graph" : ""), gradient, expected.at(name));
    squares = squares + sum(square(gradient)) / 2;
    ++i;
  }
  for (const auto& [name, gradient] : expected) require(leaves.contains(name), "unknown tensor {}{}", prefix, name);
  return squares;
}

void run_program(const fs::path& program, const std::string& path) {
  nn::ExportedModule model = nn::load_exported(program);
  StateDict rest = load(path);
  const StateDict first = extract(rest, "grad.");
  const StateDict second = extract(rest, "second.");
  const StateDict updated = extract(rest, "after.");
  StateDict leaves;
  std::vector<Tensor> inputs;
  while (auto input = rest.extract(fmt::format("input.{}", inputs.size()))) {
    inputs.push_back(input.mapped());
    if (is_floating_point(inputs.back().dtype())) leaves[input.key()] = inputs.back().requires_grad_();
  }
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (parameter.requires_grad()) leaves["state." + name] = parameter;
  }
  nn::ExportedModule twin = nn::clone(model);
  twin.requires_grad_(false);
  std::vector<Tensor> copies(inputs.size());
  std::ranges::transform(inputs, copies.begin(), [](const Tensor& input) { return input.detach().clone(); });
  const std::vector<Tensor> without_graph = twin.call(std::move(copies));
  const std::vector<Tensor> outputs = model.call(inputs);
  Tensor total = zeros({});
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const auto expected = rest.extract(fmt::format("output.{}", i))) {
      compare(expected.key(), outputs[i], expected.mapped());
      compare(expected.key() + " without a graph", without_graph[i], expected.mapped());
    }
    if (const auto upstream = rest.extract(fmt::format("grad_output.{}", i)))
      total = total + sum(outputs[i] * upstream.mapped());
  }
  if (!rest.empty()) fail("unknown tensor {}", rest.begin()->first);
  const StateDict state = model.state_dict();
  for (const auto& [name, expected] : updated) compare("after." + name, state.at(name), expected);
  if (!first.empty()) check_gradients(total, leaves, first, "grad.", false);
  if (!second.empty())
    check_gradients(check_gradients(total, leaves, first, "grad.", true), leaves, second, "second.", false);
}

}  // namespace

void run_case(const std::string& path) {
  if (const auto program = fs::path(path).replace_extension(".pt2"); fs::exists(program))
    return run_program(program, path);
  Metadata metadata = load_metadata(path);
  require(metadata.contains("op"), "the metadata names no op");
  const auto row = operators().find(metadata["op"]);
  require(row != operators().end(), "unknown operator {}", metadata["op"]);
  const json attributes = parse_attributes(metadata.try_emplace("attrs", "{}").first->second);

  StateDict rest = load(path);
  const StateDict inputs = extract(rest, "input.");
  const StateDict gradients = extract(rest, "grad.");
  const StateDict second = extract(rest, "second.");
  const StateDict updated = extract(rest, "after.");
  for (const auto& [name, tensor] : updated) require(inputs.contains(name), "unknown tensor after.{}", name);
  for (const auto& [name, tensor] : gradients) {
    require(inputs.contains(name), "unknown tensor grad.{}", name);
    inputs.at(name).requires_grad_();
  }
  require(rest.contains("output"), "the tensor output is missing");

  Call call(inputs, attributes);
  const Results results = row->second(call);
  call.check_all_known();
  StateDict unknown = rest;
  for (size_t i = 0; i < results.size(); ++i) {
    require(unknown.erase(output_name(i)) > 0, "there are {} results, not {}", results.size(), i);
    unknown.erase("grad_" + output_name(i));
    compare(output_name(i), results[i], rest[output_name(i)]);
  }
  if (!unknown.empty()) fail("unknown tensor {}", unknown.begin()->first);
  if (!gradients.empty()) {
    const auto [outputs, grad_outputs] = with_upstream(results, rest);
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i].backward(grad_outputs[i], {.retain_graph = i + 1 < outputs.size()});
  }
  for (const auto& [name, expected] : gradients) {
    const Tensor& input = inputs.at(name);
    compare("grad." + name, input.grad().defined() ? input.grad() : zeros(input.shape()), expected);
  }
  for (const auto& [name, expected] : updated) compare("after." + name, inputs.at(name), expected);
  if (second.empty()) return;
  require(!gradients.empty(), "second gradients need the first ones");
  StateDict fresh = load(path);
  check_second(row->second, attributes, extract(fresh, "input."), gradients, rest, second);
}

bool run_folder(const std::string& folder, std::ostream& report) {
  std::error_code error;
  std::set<fs::path> cases;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".safetensors") cases.insert(entry.path());
  }
  require(!error, "cannot read the folder {}: {}", folder, error.message());
  require(!cases.empty(), "the folder {} holds no .safetensors files", folder);
  size_t failed = 0;
  for (const fs::path& path : cases) {
    try {
      run_case(path);
    } catch (const std::exception& failure) {
      report << fmt::format("FAILED {}: {}\n", path.filename().string(), failure.what()) << std::flush;
      ++failed;
    }
  }
  report << fmt::format("{} passed, {} failed\n", cases.size() - failed, failed);
  return failed == 0;
}

}  // namespace kiln::parity
