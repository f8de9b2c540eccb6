#include <kiln/nn/loss.h>

namespace kiln::nn {
namespace {

/// A criterion's buffers share their values with its options, so a clone needs copies of those.
template <class Criterion, class Options>
auto remake(const Options& options) {
  return [options] {
    Options own = options;  // NOLINT(performance-unnecessary-copy-initialization): some kinds have weights.
    const auto unshare = [](Tensor& tensor) { tensor = tensor.defined() ? tensor.clone() : tensor; };
    if constexpr (requires { own.weight; }) unshare(own.weight);
    if constexpr (requires { own.pos_weight; }) unshare(own.pos_weight);
    return Criterion(own);
  };
}

}  // namespace

CrossEntropyLoss::CrossEntropyLoss(const CrossEntropyOptions& options) : Loss(options) {
  cloneable_by(remake<CrossEntropyLoss>(options));
}
NLLLoss::NLLLoss(const NllLossOptions& options) : Loss(options) { cloneable_by(remake<NLLLoss>(options)); }
MSELoss::MSELoss(const LossOptions& options) : Loss(options) { cloneable_by(remake<MSELoss>(options)); }
L1Loss::L1Loss(const LossOptions& options) : Loss(options) { cloneable_by(remake<L1Loss>(options)); }
SmoothL1Loss::SmoothL1Loss(const SmoothL1LossOptions& options) : Loss(options) {
  cloneable_by(remake<SmoothL1Loss>(options));
}
HuberLoss::HuberLoss(const HuberLossOptions& options) : Loss(options) { cloneable_by(remake<HuberLoss>(options)); }
BCELoss::BCELoss(const BceOptions& options) : Loss(options) { cloneable_by(remake<BCELoss>(options)); }
BCEWithLogitsLoss::BCEWithLogitsLoss(const BceWithLogitsOptions& options) : Loss(options) {
  cloneable_by(remake<BCEWithLogitsLoss>(options));
}
KLDivLoss::KLDivLoss(const KlDivOptions& options) : Loss(options) { cloneable_by(remake<KLDivLoss>(options)); }

CTCLoss::CTCLoss(const CtcLossOptions& options) : LossOfSeveral(options) { cloneable<CTCLoss>(options); }
CosineEmbeddingLoss::CosineEmbeddingLoss(const MarginLossOptions& options) : LossOfSeveral(options) {
  cloneable<CosineEmbeddingLoss>(options);
}
MarginRankingLoss::MarginRankingLoss(const MarginLossOptions& options) : LossOfSeveral(options) {
  cloneable<MarginRankingLoss>(options);
}
TripletMarginLoss::TripletMarginLoss(const TripletMarginLossOptions& options) : LossOfSeveral(options) {
  cloneable<TripletMarginLoss>(options);
}
GaussianNLLLoss::GaussianNLLLoss(const GaussianNllLossOptions& options) : LossOfSeveral(options) {
  cloneable<GaussianNLLLoss>(options);
}

}  // namespace kiln::nn
