#pragma once

#include <kiln/nn/module.h>
#include <kiln/ops/loss.h>

namespace kiln::nn {

/// A criterion that calls `Function` with its options. The weights among them are buffers.
template <class Options, Tensor (*Function)(const Tensor&, const Tensor&, const Options&)>
class Loss : public Module {
 public:
  explicit Loss(Options options = {}) : options_(std::move(options)) {
    if constexpr (requires { options_.weight; }) keep("weight", options_.weight);
    if constexpr (requires { options_.pos_weight; }) keep("pos_weight", options_.pos_weight);
  }
  Tensor operator()(const Tensor& input, const Tensor& target) const {
    return with_hooks(input, [&](const Tensor& x) { return Function(x, target, options_); });
  }

 private:
  void keep(const std::string& name, Tensor& tensor) {
    if (tensor.defined()) tensor = add_buffer(name, tensor.detach());
  }

  Options options_;
};

struct CrossEntropyLoss : Loss<CrossEntropyOptions, cross_entropy> {
  using Loss::Loss;
};
struct NLLLoss : Loss<NllLossOptions, nll_loss> {
  using Loss::Loss;
};
struct MSELoss : Loss<LossOptions, mse_loss> {
  using Loss::Loss;
};
struct L1Loss : Loss<LossOptions, l1_loss> {
  using Loss::Loss;
};
struct SmoothL1Loss : Loss<SmoothL1LossOptions, smooth_l1_loss> {
  using Loss::Loss;
};
struct HuberLoss : Loss<HuberLossOptions, huber_loss> {
  using Loss::Loss;
};
struct BCELoss : Loss<BceOptions, binary_cross_entropy> {
  using Loss::Loss;
};
struct BCEWithLogitsLoss : Loss<BceWithLogitsOptions, binary_cross_entropy_with_logits> {
  using Loss::Loss;
};
struct KLDivLoss : Loss<KlDivOptions, kl_div> {
  using Loss::Loss;
};

}  // namespace kiln::nn
