#pragma once

#include <kiln/dtype.h>

#include <optional>
#include <string>

/// The options of operators that are also methods of Tensor.
namespace kiln {

struct TensorOptions {
  /// If empty: the type of the given values or tensor, else float32.
  std::optional<DType> dtype;
  bool requires_grad = false;
};

struct AlphaOptions {
  Scalar alpha = 1;  ///< Multiplies the second operand.
};
struct AddcOptions {
  Scalar value = 1;  ///< Multiplies the product or the quotient.
};
struct DivOptions {
  std::string rounding_mode;  ///< Empty, "trunc" or "floor".
};
struct NanToNumOptions {
  double nan = 0;
  std::optional<double> posinf;  ///< The largest finite number if empty.
  std::optional<double> neginf;
};
struct AllcloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

struct ReduceOptions {
  bool keepdim = false;
  /// For `sum`, `mean`, `prod` and `norm`: the input counts as converted to it.
  std::optional<DType> dtype;
};
struct VarOptions {
  /// Subtracted from the count that divides the sum of squares.
  double correction = 1;
  bool keepdim = false;
};
struct ScanOptions {
  std::optional<DType> dtype;
};

struct TopkOptions {
  int64_t dim = -1;
  bool largest = true;
  bool sorted = true;  ///< The result is sorted either way.
};
struct SortOptions {
  int64_t dim = -1;
  bool descending = false;
  bool stable = false;  ///< It is stable either way.
};

struct ScatterOptions {
  std::string reduce;  ///< Empty, "add" or "multiply".
};
struct ScatterReduceOptions {
  bool include_self = true;
};
struct IndexPutOptions {
  bool accumulate = false;
};
struct MultinomialOptions {
  bool replacement = false;
};

}  // namespace kiln
