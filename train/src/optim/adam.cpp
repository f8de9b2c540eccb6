#include <kiln/optim/adam.h>

#include <cmath>

#include "optim/kernels.h"
#include "require.h"

namespace kiln::optim {

Adam::Adam(std::string name, std::vector<Tensor> params, const AdamOptions& options)
    : Optimizer(std::move(name),
                {{"lr", options.lr},
                 {"beta1", options.betas.first},
                 {"beta2", options.betas.second},
                 {"eps", options.eps},
                 {"weight_decay", options.weight_decay},
                 {"amsgrad", options.amsgrad},
                 {"maximize", options.maximize},
                 {"decoupled_weight_decay", options.decoupled_weight_decay}},
                {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"}) {
  add_param_group(std::move(params));
}

AdamW::AdamW(std::vector<Tensor> params, const AdamWOptions& options)
    : Adam("AdamW", std::move(params),
           {options.lr, options.betas, options.eps, options.weight_decay, options.amsgrad, options.maximize, true}) {}

void Adam::check(const ParamGroup& group) const {
  Optimizer::check(group);
  require(group["beta1"] < 1 && group["beta2"] < 1, "{}: betas must be below 1, but are {} and {}", name(),
          group["beta1"], group["beta2"]);
}

std::vector<std::string> Adam::required_state(const ParamGroup& group) const {
  std::vector<std::string> names{"step", "exp_avg", "exp_avg_sq"};
  if (group["amsgrad"] != 0) names.emplace_back("max_exp_avg_sq");
  return names;
}

void Adam::update(const std::vector<Job>& jobs) {
  const std::string names[] = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  UpdatePass pass("adam");
  std::vector<AdamCoefficients> coefficients;
  coefficients.reserve(jobs.size());
  for (const Job& job : jobs) {
    const ParamGroup& group = *job.group;
    pass.add(job.param, job.grad, *job.state, {names, group["amsgrad"] != 0 ? 3U : 2U});
    const auto step = static_cast<double>(job.count_step());
    const bool is_decoupled = group["decoupled_weight_decay"] != 0;
    coefficients.push_back({.gradient = {group["maximize"] != 0, is_decoupled ? 0 : group["weight_decay"]},
                            .shrink = is_decoupled ? 1 - (group["lr"] * group["weight_decay"]) : 1,
                            .beta1 = group["beta1"],
                            .beta2 = group["beta2"],
                            .eps = group["eps"],
                            .step_size = group["lr"] / (1 - std::pow(group["beta1"], step)),
                            .root_scale = 1 / std::sqrt(1 - std::pow(group["beta2"], step))});
  }
  pass.run([&](size_t index, const Stretch& stretch) { adam_kernel(coefficients[index], stretch); });
}

}  // namespace kiln::optim
