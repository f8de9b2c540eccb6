#pragma once

#include <kiln/tensor.h>

namespace kiln::data {

/// One example, or a batch of them stacked along a new first dimension. Without labels, `target` is undefined.
struct Sample {
  Tensor input;
  Tensor target;
};

/// Any class with a size and a getter. `get` returns a Sample, or another pair of a tensor and its target, which may be
/// a plain number. It runs on the loader's threads, and draws random numbers from `default_generator()`.
template <class T>
concept Dataset = requires(T& dataset, int64_t index) {
  static_cast<int64_t>(dataset.size());
  dataset.get(index);
};

/// The rows of tensors that are in memory.
class TensorDataset {
 public:
  explicit TensorDataset(Tensor inputs, Tensor targets = {});

  int64_t size() const { return inputs_.size(0); }
  Sample get(int64_t index) const;

 private:
  Tensor inputs_;
  Tensor targets_;
};

}  // namespace kiln::data
