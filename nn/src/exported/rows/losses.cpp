// Losses.

#include <algorithm>
#include <numbers>

#include "exported/table.h"
#include "shapes.h"

namespace kiln::nn::exported {
namespace {

std::string reduction(int64_t code) { return chosen(std::array{"none", "mean", "sum"}, code); }
Tensor reduced(X losses, int64_t code) { return code == 0 ? losses : code == 1 ? mean(losses) : sum(losses); }

Tensor multi_margin(X x, X target, double p, double margin, X weight, int64_t how) {
  const Tensor index = target.reshape(join(x.shape().slice(0, std::max<int64_t>(x.dim() - 1, 0)), {1}));
  const Tensor hinges = relu(margin - gather(x, -1, index) + x);
  const Tensor losses = mean(scatter(p == 1 ? hinges : square(hinges), -1, index, 0), -1);
  return reduced(weight.defined() ? losses * weight.index_select(0, index.flatten()).view_as(losses) : losses, how);
}

Tensor poisson(X x, X target, bool is_log, bool is_full, double eps, int64_t how) {
  const Tensor losses = is_log ? exp(x) - (target * x) : x - (target * log(x + eps));
  if (!is_full) return reduced(losses, how);
  const Tensor stirling = (target * log(target)) - target + (log(target * (2 * std::numbers::pi)) / 2);
  return reduced(losses + masked_fill(stirling, target <= 1, 0), how);
}

Tensor lengths_of(const Value& lengths) {
  return std::holds_alternative<Ints>(lengths) ? tensor(std::get<Ints>(lengths)) : convert<Tensor>(Value(lengths));
}

}  // namespace

std::vector<Row> loss_rows() {
  return {
      {"cross_entropy_loss", "self target weight= reduction=1 ignore_index=-100 label_smoothing=0",
       [](X x, X target, X weight, int64_t how, int64_t ignored, double smoothing) {
         return cross_entropy(x, target, {weight, ignored, reduction(how), smoothing});
       }},
      {"nll_loss nll_loss_nd nll_loss2d nll_loss_forward", "self target weight= reduction=1 ignore_index=-100",
       [](X x, X target, X weight, int64_t how, int64_t ignored) {
         return nll_loss(x, target, {weight, ignored, reduction(how)});
       }},
      {"mse_loss", "self target reduction=1",
       [](X x, X target, int64_t how) { return mse_loss(x, target, {reduction(how)}); }},
      {"l1_loss", "self target reduction=1",
       [](X x, X target, int64_t how) { return l1_loss(x, target, {reduction(how)}); }},
      {"smooth_l1_loss", "self target reduction=1 beta=1",
       [](X x, X target, int64_t how, double beta) { return smooth_l1_loss(x, target, {reduction(how), beta}); }},
      {"huber_loss", "self target reduction=1 delta=1",
       [](X x, X target, int64_t how, double delta) { return huber_loss(x, target, {reduction(how), delta}); }},
      {"binary_cross_entropy", "self target weight= reduction=1",
       [](X x, X target, X weight, int64_t how) { return binary_cross_entropy(x, target, {weight, reduction(how)}); }},
      {"binary_cross_entropy_with_logits", "self target weight= pos_weight= reduction=1",
       [](X x, X target, X weight, X of_positives, int64_t how) {
         return binary_cross_entropy_with_logits(x, target, {weight, reduction(how), of_positives});
       }},
      {"kl_div", "self target reduction=1 log_target=false",
       [](X x, X target, int64_t how, bool is_log) { return kl_div(x, target, {reduction(how), is_log}); }},
      {"ctc_loss", "log_probs targets input_lengths target_lengths blank=0 reduction=1 zero_infinity=false",
       [](X x, X targets, const Value& steps, const Value& letters, int64_t blank, int64_t how, bool zeroes) {
         return ctc_loss(x, targets, lengths_of(steps), lengths_of(letters), {blank, reduction(how), zeroes});
       }},
      {"multi_margin_loss", "self target p=1 margin=1 weight= reduction=1", multi_margin},
      {"poisson_nll_loss", "input target log_input full eps reduction", poisson},
      {"soft_margin_loss", "self target reduction=1",
       [](X x, X target, int64_t how) { return reduced(-logsigmoid(x * target), how); }},
      {"hinge_embedding_loss", "self target margin=1 reduction=1",
       [](X x, X target, double margin, int64_t how) {
         return reduced(where(target != 1, clamp_min(margin - x, 0), 0) + where(target != -1, x, 0), how);
       }},
      {"margin_ranking_loss", "input1 input2 target margin=0 reduction=1",
       [](X a, X b, X target, double margin, int64_t how) {
         return margin_ranking_loss(a, b, target, {margin, reduction(how)});
       }},
      {"cosine_embedding_loss", "input1 input2 target margin=0 reduction=1",
       [](X a, X b, X target, double margin, int64_t how) {
         return cosine_embedding_loss(a, b, target, {margin, reduction(how)});
       }},
      {"triplet_margin_loss", "anchor positive negative margin=1 p=2 eps=1e-6 swap=false reduction=1",
       [](X anchor, X near, X far, double margin, double p, double eps, bool swaps, int64_t how) {
         return triplet_margin_loss(anchor, near, far, {margin, p, eps, swaps, reduction(how)});
       }},
  };
}

}  // namespace kiln::nn::exported
