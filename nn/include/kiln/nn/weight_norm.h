#pragma once

#include <kiln/nn/module.h>

/// Weights that are worked out from other parameters before each call, as by `torch.nn.utils.weight_norm` and
/// `spectral_norm`. Between calls, `layer.weight` is undefined. Calls from several threads take turns.
///
///     nn::Conv1d& conv = add("conv", nn::utils::weight_norm(nn::Conv1d(80, 256, 7)));
namespace kiln::nn::utils {

struct WeightNormOptions {
  std::string name = "weight";
  std::optional<int64_t> dim =
      0;  ///< Each slice along it has its own length. With std::nullopt or -1, the whole has one.
};

struct SpectralNormOptions {
  std::string name = "weight";
  int64_t n_power_iterations = 1;  ///< In each call in training mode.
  double eps = 1e-12;
  std::optional<int64_t> dim;  ///< That of the outputs. If empty, 1 for a transposed convolution and otherwise 0.
};

namespace detail {
void add_weight_norm(Module& module, const WeightNormOptions& options);
void add_spectral_norm(Module& module, const SpectralNormOptions& options);
}  // namespace detail

/// Replaces the parameter by its length `weight_g` and its direction `weight_v`. It returns the module.
template <class M>
M weight_norm(M&& module, const WeightNormOptions& options = {}) {
  detail::add_weight_norm(module, options);
  return std::forward<M>(module);
}

/// Divides the parameter, now `weight_orig`, by its largest singular value. The buffers `weight_u` and `weight_v`
/// follow the singular vectors. It returns the module.
template <class M>
M spectral_norm(M&& module, const SpectralNormOptions& options = {}) {
  detail::add_spectral_norm(module, options);
  return std::forward<M>(module);
}

/// These make the weight a plain parameter again, with its present value.
void remove_weight_norm(Module& module, const std::string& name = "weight");
void remove_spectral_norm(Module& module, const std::string& name = "weight");

}  // namespace kiln::nn::utils
