#pragma once

#include <vector>

#include "distributed/transport.h"
#include "tensor_arrays.h"

namespace kiln::distributed {

/// The gradients of some parameters of one type, on their way through one all-reduce. They travel in plain order,
/// because ranks on different CPUs keep them in different layouts.
class Bucket {
 public:
  bool takes(const Tensor& leaf, double cap_bytes) const;
  void add(Tensor leaf);

  void start(Channel& channel);
  bool done() const { return request_->done(); }
  /// Waits, and replaces each gradient by the mean. One that no rank has stays undefined.
  void finish();

  /// The leaves whose gradient is still to come.
  int64_t awaited = 0;

 private:
  std::vector<Tensor> leaves_;
  int64_t values_ = 0;
  Array message_;  ///< The values, then for each leaf the number of ranks that have a gradient.
  RequestPtr request_;
};

}  // namespace kiln::distributed
