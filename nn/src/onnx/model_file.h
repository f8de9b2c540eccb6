#pragma once

#include <variant>

#include "onnx_graph.h"

namespace kiln::onnx {

/// An input or output of the file.
struct Port {
  std::string name;
  std::vector<std::variant<int64_t, std::string>> sizes;  ///< Fixed, or named.
};

/// Throws if the graph's constants alone are more than a file can hold.
void require_fits_in_file(const Graph& graph);

void write_model(const Graph& graph, const std::vector<Port>& inputs, const std::vector<Port>& outputs,
                 const std::string& path);

}  // namespace kiln::onnx
