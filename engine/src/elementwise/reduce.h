#pragma once

#include "elementwise/program.h"

/// A formula and a reduction of its values in one pass, which stores none of them and copies no input.
namespace kiln::elementwise {

struct Reduction {
  Op op;        ///< Add, Mul, Max or Min. The last two need a value for each result.
  DType dtype;  ///< What the formula computes in.
  DType total;  ///< What its values are combined in.
  Shape shape;  ///< Of those values. The inputs broadcast to it.
};

/// The result is contiguous and of type `total`. Its shape `kept` has a 1 for each reduced axis, or lacks leading ones.
/// The bits do not depend on the number of threads.
Array reduce(const Reduction& reduction, const Shape& kept, const Program& formula, std::span<const Argument> inputs);
/// Of the values of one array.
Array reduce(Op op, DType total, const Shape& kept, const Array& values);

/// The type in which a long sum loses nothing.
constexpr DType sum_dtype(DType dtype) { return is_floating_point(dtype) ? DType::Float64 : DType::Int64; }

}  // namespace kiln::elementwise
