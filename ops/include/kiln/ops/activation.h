#pragma once

#include <kiln/tensor.h>

#include <string>

/// Activations. Those that end in an underscore write over their input.
namespace kiln {

struct LeakyReluOptions {
  double negative_slope = 0.01;
};
struct EluOptions {
  double alpha = 1;
};
struct GeluOptions {
  std::string approximate = "none";  ///< Or "tanh".
};
struct SoftplusOptions {
  double beta = 1;
  double threshold = 20;
};
struct HardtanhOptions {
  double min_val = -1;
  double max_val = 1;
};

Tensor relu(Tensor input);
Tensor relu6(Tensor input);
Tensor hardtanh(Tensor input, const HardtanhOptions& options = {});
Tensor leaky_relu(Tensor input, const LeakyReluOptions& options = {});
Tensor elu(Tensor input, const EluOptions& options = {});
Tensor gelu(Tensor input, const GeluOptions& options = {});
Tensor silu(Tensor input);
Tensor mish(Tensor input);
Tensor softplus(Tensor input, const SoftplusOptions& options = {});
Tensor sigmoid(Tensor input);
Tensor tanh(Tensor input);
Tensor hardswish(Tensor input);
Tensor hardsigmoid(Tensor input);
Tensor logsigmoid(Tensor input);
Tensor selu(Tensor input);
Tensor celu(Tensor input, const EluOptions& options = {});
Tensor softsign(Tensor input);
/// The first half along `dim`, times the sigmoid of the second.
Tensor glu(const Tensor& input, int64_t dim = -1);

Tensor relu_(Tensor self);
Tensor relu6_(Tensor self);
Tensor hardtanh_(Tensor self, const HardtanhOptions& options = {});
Tensor leaky_relu_(Tensor self, const LeakyReluOptions& options = {});
Tensor elu_(Tensor self, const EluOptions& options = {});
Tensor silu_(Tensor self);
Tensor mish_(Tensor self);
Tensor sigmoid_(Tensor self);
Tensor tanh_(Tensor self);
Tensor hardswish_(Tensor self);
Tensor hardsigmoid_(Tensor self);
Tensor selu_(Tensor self);
Tensor celu_(Tensor self, const EluOptions& options = {});

}  // namespace kiln
