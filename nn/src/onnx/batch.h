#pragma once

#include <optional>

#include "onnx_graph.h"

/// A size in C++ is a plain number, so one trace cannot tell the batch size from a constant. Several can: the numbers
/// that differ between traces at different batch sizes are those that follow it.
namespace kiln::onnx {

/// For each input, the dimension that is the batch.
using BatchDims = std::vector<std::optional<int64_t>>;

struct Probe {
  int64_t batch;
  Graph graph;
};

/// The operator at which two traces part ways, other than in numbers that may follow the batch.
std::optional<std::string> first_difference(const Probe& a, const Probe& b);

/// A looser test, for traces whose tensors have different ranks.
bool have_same_operators(const Probe& a, const Probe& b);

/// The graph of the first probe, with those numbers worked out from the size of the inputs. Throws unless each
/// is a * batch + b for integers a and b in all of the probes, which must have no `first_difference`.
Graph with_any_batch(const std::vector<Probe>& probes, const BatchDims& dims);

}  // namespace kiln::onnx
