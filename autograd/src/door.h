#pragma once

#include "node.h"

namespace kiln::autograd {

/// The way back through the door: the gradients of a node's inputs, each in its input's shape and type.
std::vector<Gradient> run_backward(Node& node, std::span<Gradient> of_results, Backward::Schedule& schedule);

/// The same values under a node of their own.
Tensor alias(const char* name, Tensor tensor);

}  // namespace kiln::autograd
