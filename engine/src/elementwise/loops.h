#pragma once

#include <kiln/dtype.h>

#include <array>

#include "elementwise/expr.h"

/// The innermost loops of element-wise work.
namespace kiln::elementwise {

/// Over contiguous values of one type. `out` may be an argument.
using Loop = void (*)(void* out, const void* a, const void* b, const void* c, int64_t count);
using Loops = std::array<Loop, kOpCount>;

/// Null where an Op is not defined for the type. float32's are vectorized, unless the reference kernels are asked for.
const Loops& loops_for(DType dtype);
Loop plain_float_loop(Op op);

/// The steps are in elements.
using Conversion = void (*)(void* to, int64_t to_step, const void* from, int64_t from_step, int64_t count);
Conversion conversion(DType to, DType from);

}  // namespace kiln::elementwise
