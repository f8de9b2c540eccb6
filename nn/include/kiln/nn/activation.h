#pragma once

#include <kiln/nn/module.h>
#include <kiln/ops/activation.h>

#include <functional>

namespace kiln::nn {

struct InplaceOptions {
  bool inplace = false;
};
struct LeakyReluOptions {
  double negative_slope = 0.01;
  bool inplace = false;
};
struct EluOptions {
  double alpha = 1;
  bool inplace = false;
};
struct HardtanhOptions {
  double min_val = -1;
  double max_val = 1;
  bool inplace = false;
};

/// A layer without state, made from any function of one tensor.
class Lambda : public Module {
 public:
  explicit Lambda(std::function<Tensor(Tensor)> function);
  Lambda(Lambda&&) = default;
  Lambda& operator=(Lambda&& other) noexcept;
  ~Lambda() override = default;
  Tensor forward(Tensor input) override;

 private:
  std::function<Tensor(Tensor)> function_;
};

struct ReLU : Lambda {
  explicit ReLU(const InplaceOptions& options = {});
};
struct ReLU6 : Lambda {
  explicit ReLU6(const InplaceOptions& options = {});
};
struct Hardtanh : Lambda {
  explicit Hardtanh(const HardtanhOptions& options = {});
};
struct LeakyReLU : Lambda {
  explicit LeakyReLU(const LeakyReluOptions& options = {});
};
struct ELU : Lambda {
  explicit ELU(const EluOptions& options = {});
};
struct GELU : Lambda {
  explicit GELU(const GeluOptions& options = {});
};
struct SiLU : Lambda {
  explicit SiLU(const InplaceOptions& options = {});
};
struct Mish : Lambda {
  explicit Mish(const InplaceOptions& options = {});
};
struct Softplus : Lambda {
  explicit Softplus(const SoftplusOptions& options = {});
};
struct Sigmoid : Lambda {
  explicit Sigmoid(const InplaceOptions& options = {});
};
struct Tanh : Lambda {
  explicit Tanh(const InplaceOptions& options = {});
};
struct Hardswish : Lambda {
  explicit Hardswish(const InplaceOptions& options = {});
};
struct Hardsigmoid : Lambda {
  explicit Hardsigmoid(const InplaceOptions& options = {});
};

struct LogSigmoid : Lambda {
  LogSigmoid();
};
struct SELU : Lambda {
  explicit SELU(const InplaceOptions& options = {});
};
struct CELU : Lambda {
  explicit CELU(const EluOptions& options = {});
};
struct Softsign : Lambda {
  Softsign();
};

struct GLU : Lambda {
  explicit GLU(int64_t dim = -1);
};
struct Softmax : Lambda {
  explicit Softmax(int64_t dim);
};
struct LogSoftmax : Lambda {
  explicit LogSoftmax(int64_t dim);
};

struct PReluOptions {
  double init = 0.25;
};

class PReLU : public Module {
 public:
  explicit PReLU(int64_t num_parameters = 1, const PReluOptions& options = {});
  PReLU(PReLU&&) = default;
  PReLU& operator=(PReLU&& other) noexcept {
    assign(*this, other);
    return *this;
  }
  Tensor forward(Tensor input) override;

  Tensor& weight;
};

}  // namespace kiln::nn
