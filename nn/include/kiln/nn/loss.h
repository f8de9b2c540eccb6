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
  CrossEntropyLoss() : CrossEntropyLoss(CrossEntropyOptions()) {}
  explicit CrossEntropyLoss(const CrossEntropyOptions& options);
};
struct NLLLoss : Loss<NllLossOptions, nll_loss> {
  NLLLoss() : NLLLoss(NllLossOptions()) {}
  explicit NLLLoss(const NllLossOptions& options);
};
struct MSELoss : Loss<LossOptions, mse_loss> {
  MSELoss() : MSELoss(LossOptions()) {}
  explicit MSELoss(const LossOptions& options);
};
struct L1Loss : Loss<LossOptions, l1_loss> {
  L1Loss() : L1Loss(LossOptions()) {}
  explicit L1Loss(const LossOptions& options);
};
struct SmoothL1Loss : Loss<SmoothL1LossOptions, smooth_l1_loss> {
  SmoothL1Loss() : SmoothL1Loss(SmoothL1LossOptions()) {}
  explicit SmoothL1Loss(const SmoothL1LossOptions& options);
};
struct HuberLoss : Loss<HuberLossOptions, huber_loss> {
  HuberLoss() : HuberLoss(HuberLossOptions()) {}
  explicit HuberLoss(const HuberLossOptions& options);
};
struct BCELoss : Loss<BceOptions, binary_cross_entropy> {
  BCELoss() : BCELoss(BceOptions()) {}
  explicit BCELoss(const BceOptions& options);
};
struct BCEWithLogitsLoss : Loss<BceWithLogitsOptions, binary_cross_entropy_with_logits> {
  BCEWithLogitsLoss() : BCEWithLogitsLoss(BceWithLogitsOptions()) {}
  explicit BCEWithLogitsLoss(const BceWithLogitsOptions& options);
};
struct KLDivLoss : Loss<KlDivOptions, kl_div> {
  KLDivLoss() : KLDivLoss(KlDivOptions()) {}
  explicit KLDivLoss(const KlDivOptions& options);
};

/// A criterion of more than two tensors.
template <class Options, auto Function>
class LossOfSeveral : public Module {
 public:
  explicit LossOfSeveral(Options options) : options_(std::move(options)) {}
  Tensor operator()(const Tensor& input, const auto&... others) const {
    return with_hooks(input, [&](const Tensor& x) { return Function(x, others..., options_); });
  }

 private:
  Options options_;
};

struct CTCLoss : LossOfSeveral<CtcLossOptions, ctc_loss> {
  CTCLoss() : CTCLoss(CtcLossOptions()) {}
  explicit CTCLoss(const CtcLossOptions& options);
};
struct CosineEmbeddingLoss : LossOfSeveral<MarginLossOptions, cosine_embedding_loss> {
  CosineEmbeddingLoss() : CosineEmbeddingLoss(MarginLossOptions()) {}
  explicit CosineEmbeddingLoss(const MarginLossOptions& options);
};
struct MarginRankingLoss : LossOfSeveral<MarginLossOptions, margin_ranking_loss> {
  MarginRankingLoss() : MarginRankingLoss(MarginLossOptions()) {}
  explicit MarginRankingLoss(const MarginLossOptions& options);
};
struct TripletMarginLoss : LossOfSeveral<TripletMarginLossOptions, triplet_margin_loss> {
  TripletMarginLoss() : TripletMarginLoss(TripletMarginLossOptions()) {}
  explicit TripletMarginLoss(const TripletMarginLossOptions& options);
};
struct GaussianNLLLoss
    : LossOfSeveral<GaussianNllLossOptions, static_cast<Tensor (*)(const Tensor&, const Tensor&, const Tensor&,
                                                                   const GaussianNllLossOptions&)>(gaussian_nll_loss)> {
  GaussianNLLLoss() : GaussianNLLLoss(GaussianNllLossOptions()) {}
  explicit GaussianNLLLoss(const GaussianNllLossOptions& options);
};

}  // namespace kiln::nn
