#pragma once

#include <kiln/optim/optimizer.h>

namespace kiln::optim {

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
};

class RMSprop final : public Optimizer {
 public:
  explicit RMSprop(std::vector<Tensor> params, const RMSpropOptions& options = {});

 protected:
  void update(const std::vector<Job>& jobs) override;
  std::vector<std::string> required_state(const ParamGroup& group) const override;
};

}  // namespace kiln::optim
