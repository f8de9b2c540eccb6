#pragma once

#include <kiln/ops/arithmetic.h>

#include "array.h"

/// The two operators under all indexing. Each is the other's derivative.
namespace kiln {

/// What the indices of a call point into.
struct Places {
  enum class Each : uint8_t {
    Element,  ///< The indices have the shape of the part.
    Slice,    ///< They are a list.
  };

  const char* op;
  Shape whole;
  int64_t axis;
  Each each;
  int64_t span = 1;  ///< The indices run over this many axes as if those were flattened, and the part has one for them.

  /// `whole` with those axes flattened.
  Shape flat() const;
};

enum class Merge : uint8_t { Assign, Add, Multiply, Max, Min };

/// The part of `whole` that the indices name. The slice `withheld` gets no gradient.
Tensor pick(const Places& places, const Tensor& whole, const Tensor& indices, std::optional<int64_t> withheld = {});

struct PutOptions {
  Merge merge = Merge::Assign;
  bool in_place = false;
  bool include_self = true;  ///< Whether the old values count where there is a new one.
};

/// Merges `part`, which broadcasts and is of the whole's type, into those places.
Tensor put(const Places& places, Tensor whole, const Tensor& indices, const Tensor& part, const PutOptions& options);

/// Throws unless they are int64 and within that axis. A negative one counts from the end, and is made positive.
Tensor wrapped_indices(const char* op, const Tensor& indices, const Shape& shape, int64_t axis);
/// A number as a tensor of `dtype` without dimensions, or else the tensor.
Tensor as_tensor(const char* op, const Operand& value, DType dtype);
/// The positions in the flattened `mask` where it holds.
Tensor true_places(const char* op, const Tensor& mask);

}  // namespace kiln
