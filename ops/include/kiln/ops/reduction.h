#pragma once

#include <kiln/ops/indexing.h>

#include <optional>

/// Reductions over the dimensions `dim`, or over all of them if it is empty.
namespace kiln {

struct VarAndMean {
  Tensor var;
  Tensor mean;
};
struct StdAndMean {
  Tensor std;
  Tensor mean;
};

/// Integers and bools add up as int64.
Tensor sum(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
Tensor mean(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
Tensor prod(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
Tensor logsumexp(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
Tensor count_nonzero(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
/// Equal extremes share the gradient evenly.
Tensor amax(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
Tensor amin(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
/// The index of the first extreme or NaN. Without `dim`, its index in the flattened tensor.
Tensor argmax(const Tensor& input, std::optional<int64_t> dim = {}, const ReduceOptions& options = {});
Tensor argmin(const Tensor& input, std::optional<int64_t> dim = {}, const ReduceOptions& options = {});
Tensor var(const Tensor& input, const IntOrList& dim = {}, const VarOptions& options = {});
/// Call it as `kiln::std(x)`: the bare name is also the standard library's.
Tensor std(const Tensor& input, const IntOrList& dim = {}, const VarOptions& options = {});
VarAndMean var_mean(const Tensor& input, const IntOrList& dim = {}, const VarOptions& options = {});
StdAndMean std_mean(const Tensor& input, const IntOrList& dim = {}, const VarOptions& options = {});
/// The vector norm of order `p`, which may be infinite.
Tensor norm(const Tensor& input, double p = 2, const IntOrList& dim = {}, const ReduceOptions& options = {});
Tensor any(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});
Tensor all(const Tensor& input, const IntOrList& dim = {}, const ReduceOptions& options = {});

// Of all elements, where equal values share the gradient. The median of an even count is the lower one.
Tensor max(const Tensor& input);
Tensor min(const Tensor& input);
Tensor median(const Tensor& input);
// Along one dimension, where the gradient goes to the index. NaN wins.
ValuesAndIndices max(const Tensor& input, detail::Dim dim, const ReduceOptions& options = {});
ValuesAndIndices min(const Tensor& input, detail::Dim dim, const ReduceOptions& options = {});
ValuesAndIndices median(const Tensor& input, detail::Dim dim, const ReduceOptions& options = {});
// `maximum` and `minimum`.
Tensor max(const Tensor& input, const Tensor& other);
Tensor min(const Tensor& input, const Tensor& other);

/// Running totals. Integers and bools give int64.
Tensor cumsum(const Tensor& input, int64_t dim, const ScanOptions& options = {});
Tensor cumprod(const Tensor& input, int64_t dim, const ScanOptions& options = {});

struct DiffOptions {
  int64_t n = 1;
  int64_t dim = -1;
  Tensor prepend;
  Tensor append;
};

/// The differences of neighbours, `n` times over.
Tensor diff(const Tensor& input, const DiffOptions& options = {});

}  // namespace kiln
