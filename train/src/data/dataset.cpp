#include <kiln/data/dataset.h>

#include "tensor_impl.h"

namespace kiln::data {

TensorDataset::TensorDataset(Tensor inputs, Tensor targets) : inputs_(std::move(inputs)), targets_(std::move(targets)) {
  require(array_of("TensorDataset", inputs_).rank() >= 1,
          "TensorDataset: the inputs must have a dimension that counts the samples, but are a single number");
  if (!targets_.defined()) return;
  require(targets_.dim() >= 1 && targets_.size(0) == size(),
          "TensorDataset: there must be one target for each input, but their shapes are {} and {}", targets_.shape(),
          inputs_.shape());
}

Sample TensorDataset::get(int64_t index) const {
  return {inputs_[index], targets_.defined() ? targets_[index] : Tensor()};
}

}  // namespace kiln::data
