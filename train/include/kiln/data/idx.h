#pragma once

#include <kiln/tensor.h>

#include <string>

namespace kiln::data {

struct IdxOptions {
  /// A file whose header announces a larger tensor is refused.
  int64_t max_bytes = int64_t{4} << 30;
};

/// Reads a file in the IDX format of MNIST, gzipped or not. 16-bit and 32-bit integers become int64.
Tensor read_idx(const std::string& path, const IdxOptions& options = {});

}  // namespace kiln::data
