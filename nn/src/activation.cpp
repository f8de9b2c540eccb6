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
  cloneable<Lambda>(function_);
}

Lambda& Lambda::operator=(Lambda&& other) noexcept {
  assign(*this, other, &Lambda::function_);
  // The other may be of a derived type, such as a GELU.
  if (typeid(*this) == typeid(Lambda)) cloneable<Lambda>(function_);
  return *this;
}

Tensor Lambda::forward(Tensor input) { return function_(std::move(input)); }

ReLU::ReLU(const InplaceOptions& options) : Lambda(options.inplace ? relu_ : relu) { cloneable<ReLU>(options); }
ReLU6::ReLU6(const InplaceOptions& options) : Lambda(options.inplace ? relu6_ : relu6) { cloneable<ReLU6>(options); }
SiLU::SiLU(const InplaceOptions& options) : Lambda(options.inplace ? silu_ : silu) { cloneable<SiLU>(options); }
Mish::Mish(const InplaceOptions& options) : Lambda(options.inplace ? mish_ : mish) { cloneable<Mish>(options); }
Sigmoid::Sigmoid(const InplaceOptions& options) : Lambda(options.inplace ? sigmoid_ : sigmoid) {
  cloneable<Sigmoid>(options);
}
Tanh::Tanh(const InplaceOptions& options) : Lambda(options.inplace ? tanh_ : tanh) { cloneable<Tanh>(options); }
Hardswish::Hardswish(const InplaceOptions& options) : Lambda(options.inplace ? hardswish_ : hardswish) {
  cloneable<Hardswish>(options);
}
Hardsigmoid::Hardsigmoid(const InplaceOptions& options) : Lambda(options.inplace ? hardsigmoid_ : hardsigmoid) {
  cloneable<Hardsigmoid>(options);
}
SELU::SELU(const InplaceOptions& options) : Lambda(options.inplace ? selu_ : selu) { cloneable<SELU>(options); }
LogSigmoid::LogSigmoid() : Lambda(logsigmoid) { cloneable<LogSigmoid>(); }
Softsign::Softsign() : Lambda(softsign) { cloneable<Softsign>(); }

Hardtanh::Hardtanh(const HardtanhOptions& options)
    : Lambda(with(options.inplace ? hardtanh_ : hardtanh, {options.min_val, options.max_val})) {
  cloneable<Hardtanh>(options);
}
LeakyReLU::LeakyReLU(const LeakyReluOptions& options)
    : Lambda(with(options.inplace ? leaky_relu_ : leaky_relu, {options.negative_slope})) {
  cloneable<LeakyReLU>(options);
}
ELU::ELU(const EluOptions& options) : Lambda(with(options.inplace ? elu_ : elu, {options.alpha})) {
  cloneable<ELU>(options);
}
CELU::CELU(const EluOptions& options) : Lambda(with(options.inplace ? celu_ : celu, {options.alpha})) {
  cloneable<CELU>(options);
}
GELU::GELU(const GeluOptions& options) : Lambda(with(gelu, options)) { cloneable<GELU>(options); }
Softplus::Softplus(const SoftplusOptions& options) : Lambda(with(softplus, options)) { cloneable<Softplus>(options); }

GLU::GLU(int64_t dim) : Lambda([dim](const Tensor& input) { return glu(input, dim); }) { cloneable<GLU>(dim); }
Softmax::Softmax(int64_t dim) : Lambda([dim](Tensor input) { return softmax(std::move(input), dim); }) {
  cloneable<Softmax>(dim);
}
LogSoftmax::LogSoftmax(int64_t dim) : Lambda([dim](Tensor input) { return log_softmax(std::move(input), dim); }) {
  cloneable<LogSoftmax>(dim);
}

PReLU::PReLU(int64_t num_parameters, const PReluOptions& options)
    : weight(add_parameter("weight", full({num_parameters}, options.init))) {
  cloneable<PReLU>(num_parameters, options);
}

Tensor PReLU::forward(Tensor input) { return prelu(input, weight); }

}  // namespace kiln::nn
