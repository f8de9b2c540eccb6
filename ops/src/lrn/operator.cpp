#include <kiln/ops/lrn.h>
#include <cmath>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "kernels/scan.h"
#include "lrn/kernels.h"
#include "recorder.h"
#include "reference_check.h"

namespace kiln {
namespace {

/// oneDNN takes the cube of k + alpha x^2, which must stay within float32.
bool onednn_has_range_for(const lrn::Problem& p, const Array& x) {
  constexpr double kMost = 1e10;
  return p.k > 1 / kMost && p.k < kMost &&
         all_finite(x, static_cast<float>(std::sqrt(kMost / std::max(p.alpha, 1e-9))));
}

const lrn::Kernel& choose(const lrn::Problem& p, const Array& x) {
  if (!is_accelerated(x) || !(p.k > 0 && p.alpha >= 0 && p.beta > 0)) return lrn::kReference;
  const bool is_wanted = prefers_onednn() ? lrn::onednn_has(p) : lrn::onednn_is_fast(p);
  return is_wanted && onednn_has_range_for(p, x) ? lrn::kOneDnn : lrn::kVector;
}

}  // namespace

Tensor local_response_norm(Tensor input, int64_t size, const LocalResponseNormOptions& options) {
  constexpr const char* kOp = "local_response_norm";
  if (reference_check::applies(input)) {
    return reference_check::run(kOp, {input}, [&](const auto& x) { return local_response_norm(x[0], size, options); });
  }
  autograd::Recorder record(kOp, {&input});
  Array x = take(kOp, std::move(input));
  require_floating(kOp, x);
  require(x.rank() >= 3, "local_response_norm: the input must have at least 3 dimensions, but has shape {}", x.shape);
  require(size >= 1, "local_response_norm: size must be at least 1, but is {}", size);
  x = to_channels_last(x);
  const int64_t channels = x.shape[1];
  const lrn::Problem problem{channels == 0 ? 0 : x.numel() / channels,
                             channels,
                             size,
                             options.alpha,
                             options.beta,
                             options.k,
                             record.active()};
  const lrn::Kernel* kernel = &choose(problem, x);
  auto [y, workspace] = kernel->forward(problem, x);
  record.save({x, workspace});
  return record.finish(std::move(y), [problem, kernel](autograd::Backward& pass) {
    pass.set(0, kernel->backward(problem, pass.saved(0), to_channels_last(pass.grad()), pass.saved(1)));
  });
}

}  // namespace kiln
