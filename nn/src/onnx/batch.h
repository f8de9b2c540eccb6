#pragma once

#include <optional>

#include "onnx_graph.h"

/// A size in C++ is a plain number, so one trace cannot tell the batch size from a constant. Several can: the numbers
/// that differ between traces at different batch sizes are those that follow it.
namespace kiln::onnx {

struct Probe {
  int64_t batch;
  Graph graph;
};

/// The operator at which two traces part ways, other than in numbers that may follow the batch.
std::optional<std::string> first_difference(const Probe& a, const Probe& b);

/// The graph of the first probe, with those numbers worked out from the size of `axis` of an input. Throws unless each
/// is a * batch + b for integers a and b in all of the probes, which must have no `first_difference`.
Graph with_any_batch(const std::vector<Probe>& probes, size_t input, int64_t axis);

}  // namespace kiln::onnx
