#pragma once

#include <kiln/nn/activation.h>
#include <kiln/ops/dropout.h>

namespace kiln::nn {

/// Returns its input in eval mode.
class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5, const InplaceOptions& options = {});
  Tensor forward(Tensor input) override;

 protected:
  using Function = Tensor (*)(Tensor, const DropoutOptions&);
  Dropout(Function function, double p);

 private:
  Function function_;
  double p_;
};

struct Dropout1d : Dropout {
  explicit Dropout1d(double p = 0.5);
};
struct Dropout2d : Dropout {
  explicit Dropout2d(double p = 0.5);
};
struct Dropout3d : Dropout {
  explicit Dropout3d(double p = 0.5);
};

}  // namespace kiln::nn
