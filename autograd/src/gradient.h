#pragma once

#include "node.h"

/// Adding gradients up, and handing them to the user. Each keeps their history while the graph is on.
namespace kiln::autograd {

Gradient gradient_of(const Tensor& tensor);
void accumulate(Gradient& total, Gradient term);

/// A contiguous tensor that shares neither its memory nor its node.
Tensor to_user(Gradient gradient);
void run_hooks(const Node& node, Gradient& gradient);
void add_to_grad(Node& node, Gradient gradient);

}  // namespace kiln::autograd
