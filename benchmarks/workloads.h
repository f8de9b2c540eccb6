#pragma once

#include <kiln/nn/module.h>

#include <functional>
#include <map>
#include <memory>
#include <string>

/// The networks of pytorch/workloads.py, with the same names in their state.
namespace kiln::benchmarks {

struct Workload {
  std::function<std::unique_ptr<nn::Module>()> build;
  Shape shape;
  int64_t classes = 0;
  bool per_pixel = false;  ///< The target has a class for each pixel, not for each image.
  bool train = true;
  bool variable = false;  ///< Each step has its own height and width, from `variable_size`.
  /// In place of cross-entropy and SGD, a loss that holds a gradient, and Adam. Its target has the shape `target`.
  Tensor (*loss)(nn::Module&, const Tensor& input, const Tensor& target) = nullptr;
  Shape target;
};

const std::map<std::string, Workload>& workloads();

/// 625 different sizes from 32 to 128 a side, then the same again.
Shape variable_size(int64_t step);

}  // namespace kiln::benchmarks
