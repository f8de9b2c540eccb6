#include "onnx/batch.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "array_math.h"

namespace kiln::onnx {
namespace {

using Numbers = std::vector<int64_t>;

/// The amounts of a Pad are the longest list of sizes.
constexpr int64_t kMostSizes = 2 * Shape::kMaxRank;

bool have_same_values(const Array& a, const Array& b) {
  if (a.storage == b.storage && a.offset == b.offset && a.strides == b.strides) return true;
  return a.numel() == 0 ||
         std::memcmp(to_contiguous(a).read_bytes(), to_contiguous(b).read_bytes(), a.numel() * size_of(a.dtype)) == 0;
}

/// Empty unless they are all integers of moderate size.
Numbers integers_in(const Array& values) {
  const Array exact = to_contiguous(to_dtype(values, DType::Float64));
  Numbers integers;
  for (const double value : std::span(exact.read<double>(), exact.numel())) {
    if (value != std::round(value) || std::abs(value) > 0x1p40) return {};
    integers.push_back(static_cast<int64_t>(value));
  }
  return integers;
}

bool is_alike(const Node& a, const Node& b, bool may_vary) {
  if (a.kind != b.kind || a.name != b.name || a.inputs != b.inputs) return false;
  // A Reshape's one attribute allows sizes of 0.
  if (a.attributes != b.attributes && a.name != "Reshape") return false;
  if (a.kind != Node::Kind::Constant) return true;
  if (a.home != b.home || a.values.shape != b.values.shape || a.values.dtype != b.values.dtype) return false;
  return (may_vary && !a.home && a.values.numel() <= kMostSizes) || have_same_values(a.values, b.values);
}

/// One constant, as it is in each probe.
class Varying {
 public:
  Varying(const std::vector<Probe>& probes, size_t index) : node_(&probes[0].graph.nodes[index]) {
    for (const Probe& probe : probes) {
      seen_.emplace_back(probe.batch, integers_in(probe.graph.nodes[index].values));
      if (seen_.back().second.empty()) refuse();
    }
  }

  /// As the shape of a Reshape, which works one size out by itself. Absent if more than one varies.
  Value as_open_shape(Builder& builder) const {
    Numbers shape = seen_[0].second;
    for (const auto& [batch, sizes] : seen_) {
      for (size_t i = 0; i < shape.size(); ++i) shape[i] = sizes[i] == shape[i] ? shape[i] : -1;
    }
    return std::ranges::count(shape, -1) == 1 && std::ranges::count(shape, 0) == 0 ? builder.integers(shape) : Value();
  }

  Value as_line(Builder& builder, Value batch_size) const {
    const auto& [first, at_first] = seen_[0];
    const auto& [other, at_other] =
        *std::ranges::find_if(seen_, [&](const auto& one) { return one.first != seen_[0].first; });
    Numbers slopes;
    Numbers offsets;
    for (size_t i = 0; i < at_first.size(); ++i) {
      slopes.push_back((at_other[i] - at_first[i]) / (other - first));
      offsets.push_back(at_first[i] - (slopes[i] * first));
      for (const auto& [batch, values] : seen_) {
        if (values[i] != (slopes[i] * batch) + offsets[i]) refuse();
      }
    }
    const Value line =
        builder.node("Add", {builder.node("Mul", {batch_size, builder.integers(slopes)}), builder.integers(offsets)});
    const Array& values = node_->values;
    return builder.cast(values.rank() == 1 ? line : builder.reshape(line, values.shape), values.dtype);
  }

 private:
  [[noreturn]] void refuse() const {
    fail(
        "onnx::save: a number in {} changes with the batch size, but not as a * batch + b for integers a and b. Set "
        "dynamic_batch to false for a file with a fixed batch size",
        node_->origin);
  }

  const Node* node_;
  std::vector<std::pair<int64_t, Numbers>> seen_;
};

/// The size of the first input's batch. Runtimes do not check that the others have it too, so the graph does.
Value batch_size_in(Builder& builder, const Graph& graph, const BatchDims& dims) {
  const auto size_along = [&](Value x, int64_t axis) {
    return builder.node("Shape", {x}, {{"start", axis}, {"end", axis + 1}}, DType::Int64);
  };
  Value size;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (!dims[i]) continue;
    const Value own = size_along(graph.inputs[i], *dims[i]);
    if (!size.defined()) {
      size = own;
      continue;
    }
    const Value samples = builder.node("Expand", {builder.number(0), size});
    size = size_along(builder.node("Reshape", {samples, own}, {{"allowzero", 1}}), 0);
  }
  return size;
}

}  // namespace

bool have_same_operators(const Probe& a, const Probe& b) {
  const auto origins = [](const Graph& graph) {
    std::vector<std::string_view> all;
    for (const Node& node : graph.nodes) {
      const bool only_moves = node.name == "Reshape" || node.name == "Transpose" || node.name == "Expand";
      if (node.reads_input && !only_moves && (all.empty() || all.back() != node.origin)) all.push_back(node.origin);
    }
    return all;
  };
  return origins(a.graph) == origins(b.graph);
}

std::optional<std::string> first_difference(const Probe& a, const Probe& b) {
  const auto alike = [&](const Node& x, const Node& y) { return is_alike(x, y, a.batch != b.batch); };
  const auto [of_a, of_b] = std::ranges::mismatch(a.graph.nodes, b.graph.nodes, alike);
  if (of_a != a.graph.nodes.end()) return of_a->origin;
  if (of_b != b.graph.nodes.end()) return of_b->origin;
  return a.graph.outputs == b.graph.outputs ? std::nullopt : std::optional<std::string>("the outputs");
}

Graph with_any_batch(const std::vector<Probe>& probes, const BatchDims& dims) {
  Graph graph = probes[0].graph;
  const size_t count = graph.nodes.size();
  Builder builder(graph, "the batch size");
  const Value batch_size = batch_size_in(builder, graph, dims);
  const auto generalized = [&](Value value, bool is_shape) {
    const auto varies = [&](const Probe& probe) {
      return !have_same_values(probe.graph.nodes[value.node].values, graph.nodes[value.node].values);
    };
    if (!value.defined() || graph.nodes[value.node].kind != Node::Kind::Constant ||
        std::ranges::none_of(probes, varies))
      return value;
    const Varying varying(probes, value.node);
    const Value open = is_shape ? varying.as_open_shape(builder) : Value();
    return open.defined() ? open : varying.as_line(builder, batch_size);
  };
  for (size_t i = 0; i < count; ++i) {
    for (const Probe& probe : probes) {
      if (graph.nodes[i].attributes.empty()) graph.nodes[i].attributes = probe.graph.nodes[i].attributes;
    }
    for (size_t k = 0; k < graph.nodes[i].inputs.size(); ++k) {
      const Value value = generalized(graph.nodes[i].inputs[k], k == 1 && graph.nodes[i].name == "Reshape");
      graph.nodes[i].inputs[k] = value;
    }
  }
  for (Value& output : graph.outputs) output = generalized(output, false);
  graph.prune();
  return graph;
}

}  // namespace kiln::onnx
