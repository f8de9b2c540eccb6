#pragma once

#include <kiln/nn/module.h>

#include <string>

namespace kiln::nn {

/// A table of the modules, with their types and the numbers of parameters in and below each.
std::string summary(Module& model);
/// The same, with the shape of each output for an example input. The call is made in eval mode, without a graph.
std::string summary(Module& model, const Tensor& example);

}  // namespace kiln::nn
