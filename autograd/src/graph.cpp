#include <kiln/graph.h>

#include <unordered_map>

#include "require.h"
#include "tensor_impl.h"

namespace kiln {
namespace {

using autograd::Node;

/// Graphviz reads backslash sequences and HTML entities in a quoted label.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') result += '\\';
    if (byte == '&') {
      result += "&amp;";
    } else if (byte == '\n') {
      result += "\\n";
    } else {
      result += static_cast<uint8_t>(byte) < ' ' ? ' ' : byte;
    }
  }
  return result;
}

std::string describe(const Node& node, const std::string& name) {
  std::string text = name.empty() ? "" : name + "\n";
  if (!node.is_leaf()) text += fmt::format("{}\n", node.name());
  text += to_string(node.shape);
  if (node.dtype != DType::Float32) text += fmt::format(" {}", node.dtype);
  for (const autograd::Saved& saved : node.saved) {
    if (saved.array.defined()) text += fmt::format("\nsaved {}", saved.array.shape);
  }
  return text;
}

}  // namespace

std::string make_dot(const Tensor& output, const std::vector<std::pair<std::string, Tensor>>& names) {
  const autograd::NodePtr root = autograd::node_of(*TensorImpl::of("make_dot", output));
  require(
      root != nullptr,
      "make_dot: the tensor has no graph. None of its inputs required a gradient, or it was made under a NoGradGuard");
  std::unordered_map<const Node*, std::string> name_of;
  for (const auto& [name, tensor] : names) name_of.emplace(TensorImpl::of("make_dot", tensor)->node.get(), name);

  std::string dot = "digraph kiln {\n  node [fontname=monospace, fontsize=10, style=filled];\n";
  std::vector<const Node*> nodes{root.get()};
  std::unordered_map<const Node*, size_t> index_of{{root.get(), 0}};
  for (size_t index = 0; index < nodes.size(); ++index) {
    const Node& node = *nodes[index];
    const char* color = node.is_leaf() ? "lightblue" : "whitesmoke";
    dot +=
        fmt::format("  n{} [label=\"{}\", shape={}, fillcolor={}];\n", index, escaped(describe(node, name_of[&node])),
                    node.is_leaf() ? "ellipse" : "box", index == 0 ? "palegreen" : color);
    for (const autograd::NodePtr& input : node.inputs) {
      if (!input) continue;
      const auto [entry, is_new] = index_of.emplace(input.get(), nodes.size());
      if (is_new) nodes.push_back(input.get());
      dot += fmt::format("  n{} -> n{};\n", entry->second, index);
    }
  }
  return dot + "}\n";
}

}  // namespace kiln
