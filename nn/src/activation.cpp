#include <kiln/nn/activation.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/prelu.h>
#include <kiln/ops/softmax.h>

#include "require.h"

namespace kiln::nn {
namespace {

template <class Options>
auto with(Tensor (*function)(Tensor, const Options&), const Options& options) {
  return [function, options](Tensor input) { return function(std::move(input), options); };
}

}  // namespace

Lambda::Lambda(std::function<Tensor(Tensor)> function) : function_(std::move(function)) {
  require(function_ != nullptr, "Lambda: the function is empty");
}

Tensor Lambda::forward(Tensor input) { return function_(std::move(input)); }

ReLU::ReLU(const InplaceOptions& options) : Lambda(options.inplace ? relu_ : relu) {}
ReLU6::ReLU6(const InplaceOptions& options) : Lambda(options.inplace ? relu6_ : relu6) {}
SiLU::SiLU(const InplaceOptions& options) : Lambda(options.inplace ? silu_ : silu) {}
Mish::Mish(const InplaceOptions& options) : Lambda(options.inplace ? mish_ : mish) {}
Sigmoid::Sigmoid(const InplaceOptions& options) : Lambda(options.inplace ? sigmoid_ : sigmoid) {}
Tanh::Tanh(const InplaceOptions& options) : Lambda(options.inplace ? tanh_ : tanh) {}
Hardswish::Hardswish(const InplaceOptions& options) : Lambda(options.inplace ? hardswish_ : hardswish) {}
Hardsigmoid::Hardsigmoid(const InplaceOptions& options) : Lambda(options.inplace ? hardsigmoid_ : hardsigmoid) {}

Hardtanh::Hardtanh(const HardtanhOptions& options)
    : Lambda(with(options.inplace ? hardtanh_ : hardtanh, {options.min_val, options.max_val})) {}
LeakyReLU::LeakyReLU(const LeakyReluOptions& options)
    : Lambda(with(options.inplace ? leaky_relu_ : leaky_relu, {options.negative_slope})) {}
ELU::ELU(const EluOptions& options) : Lambda(with(options.inplace ? elu_ : elu, {options.alpha})) {}
GELU::GELU(const GeluOptions& options) : Lambda(with(gelu, options)) {}
Softplus::Softplus(const SoftplusOptions& options) : Lambda(with(softplus, options)) {}

Softmax::Softmax(int64_t dim) : Lambda([dim](Tensor input) { return softmax(std::move(input), dim); }) {}
LogSoftmax::LogSoftmax(int64_t dim) : Lambda([dim](Tensor input) { return log_softmax(std::move(input), dim); }) {}

PReLU::PReLU(int64_t num_parameters, const PReluOptions& options)
    : weight(add_parameter("weight", full({num_parameters}, options.init))) {}

Tensor PReLU::forward(Tensor input) { return prelu(input, weight); }

}  // namespace kiln::nn
