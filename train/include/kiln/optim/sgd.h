#pragma once

#include <kiln/optim/optimizer.h>

namespace kiln::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
};

class SGD final : public Optimizer {
 public:
  explicit SGD(std::vector<Tensor> params, const SGDOptions& options = {});

 protected:
  void update(const std::vector<Job>& jobs) override;
  void check(const ParamGroup& group) const override;
};

}  // namespace kiln::optim
