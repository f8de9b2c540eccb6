#pragma once

#include <kiln/tensor.h>

#include <optional>

/// Reductions over the dimensions `dim`, or over all of them if it is empty.
namespace kiln {

struct ReduceOptions {
  bool keepdim = false;
};

struct VarOptions {
  /// Subtracted from the count that divides the sum of squares.
  double correction = 1;
  bool keepdim = false;
};

/// Integers and bools add up as int64.
Tensor sum(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
Tensor mean(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
/// Equal extremes share the gradient evenly.
Tensor amax(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
Tensor amin(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
/// The index of the first extreme or NaN. Without `dim`, its index in the flattened tensor.
Tensor argmax(const Tensor& input, std::optional<int64_t> dim = {}, const ReduceOptions& options = {});
Tensor argmin(const Tensor& input, std::optional<int64_t> dim = {}, const ReduceOptions& options = {});
Tensor var(const Tensor& input, const IntOrList& dim = {}, const VarOptions& options = {});
/// Call it as `kiln::std(x)`: the bare name is also the standard library's.
Tensor std(const Tensor& input, const IntOrList& dim = {}, const VarOptions& options = {});
/// The vector norm of order `p`, which may be infinite.
Tensor norm(const Tensor& input, double p = 2, const IntOrList& dim = {}, const ReduceOptions& options = {});
Tensor any(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
Tensor all(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});

}  // namespace kiln
