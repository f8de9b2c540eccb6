#pragma once

#include <kiln/optim/optimizer.h>

#include <utility>

namespace kiln::optim {

struct AdamOptions {
  double lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};  ///< A parameter group calls them "beta1" and "beta2".
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
  bool decoupled_weight_decay = false;
};

class Adam : public Optimizer {
 public:
  explicit Adam(std::vector<Tensor> params, const AdamOptions& options = {})
      : Adam("Adam", std::move(params), options) {}

 protected:
  Adam(std::string name, std::vector<Tensor> params, const AdamOptions& options);

  void update(const std::vector<Job>& jobs) final;
  void check(const ParamGroup& group) const final;
  std::vector<std::string> required_state(const ParamGroup& group) const final;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
};

/// Adam whose weight decay shrinks the parameters directly, and does not enter the averages.
class AdamW final : public Adam {
 public:
  explicit AdamW(std::vector<Tensor> params, const AdamWOptions& options = {});
};

}  // namespace kiln::optim
