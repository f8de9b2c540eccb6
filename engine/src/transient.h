#pragma once

#include "array.h"

namespace kiln {

/// Makes arrays that are usually copied once and dropped together, such as a file's. Nothing else is likely to want
/// that much memory again, so the pool does not keep it. The arrays may outlive this object.
class TransientArrays {
 public:
  TransientArrays();

  /// Uninitialized.
  Array make(const Shape& shape, DType dtype) const;

 private:
  class Ledger;
  std::shared_ptr<Ledger> ledger_;
};

}  // namespace kiln
