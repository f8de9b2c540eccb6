#pragma once

#include <kiln/tensor.h>

#include "array.h"

namespace kiln::data {

/// Copies one field of each sample of a batch into its row, as the sample comes.
class FieldStack {
 public:
  FieldStack(size_t field, int64_t rows) : field_(field), rows_(rows) {}

  void push(int64_t sample, const Tensor& tensor);
  /// Undefined if the field is.
  Tensor finish(int64_t rows) const;

 private:
  size_t field_;
  int64_t rows_;
  int64_t row_ = 0;
  int64_t first_sample_ = 0;
  Array stacked_;
};

}  // namespace kiln::data
