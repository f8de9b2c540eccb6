#pragma once

#include <kiln/tensor.h>

#include <string>
#include <utility>
#include <vector>

namespace kiln {

/// The autograd graph that led to `output`, in Graphviz's DOT language: a box for each operator with the shapes of its
/// result and of what it saved, and an ellipse for each leaf. `names` labels tensors, as in
/// `make_dot(loss, model.named_parameters())`.
std::string make_dot(const Tensor& output, const std::vector<std::pair<std::string, Tensor>>& names = {});

}  // namespace kiln
