#pragma once

#include <kiln/tensor.h>

#include <iosfwd>
#include <string>

namespace kiln {

/// As PyTorch prints it. Of more than 1000 elements, only the first and last three of each dimension are shown.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace kiln
