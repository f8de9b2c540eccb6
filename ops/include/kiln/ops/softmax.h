#pragma once

#include <kiln/tensor.h>

namespace kiln {

Tensor softmax(Tensor input, int64_t dim);
Tensor log_softmax(Tensor input, int64_t dim);

}  // namespace kiln
