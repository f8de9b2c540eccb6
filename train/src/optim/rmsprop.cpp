#include <kiln/optim/rmsprop.h>

#include "optim/kernels.h"

namespace kiln::optim {
namespace {

/// In the order that the kernel takes them.
std::vector<std::string> averages_of(const ParamGroup& group) {
  std::vector<std::string> names{"square_avg"};
  if (group["centered"] != 0) names.emplace_back("grad_avg");
  if (group["momentum"] != 0) names.emplace_back("momentum_buffer");
  return names;
}

}  // namespace

RMSprop::RMSprop(std::vector<Tensor> params, const RMSpropOptions& options)
    : Optimizer("RMSprop",
                {{"lr", options.lr},
                 {"alpha", options.alpha},
                 {"eps", options.eps},
                 {"weight_decay", options.weight_decay},
                 {"momentum", options.momentum},
                 {"centered", options.centered},
                 {"maximize", options.maximize}},
                {"step", "square_avg", "grad_avg", "momentum_buffer"}) {
  add_param_group(std::move(params));
}

std::vector<std::string> RMSprop::required_state(const ParamGroup& group) const {
  std::vector<std::string> names = averages_of(group);
  names.emplace_back("step");
  return names;
}

void RMSprop::update(const std::vector<Job>& jobs) {
  UpdatePass pass("rmsprop");
  std::vector<RMSpropCoefficients> coefficients;
  coefficients.reserve(jobs.size());
  for (const Job& job : jobs) {
    const ParamGroup& group = *job.group;
    coefficients.push_back({.gradient = {group["maximize"] != 0, group["weight_decay"]},
                            .lr = group["lr"],
                            .alpha = group["alpha"],
                            .eps = group["eps"],
                            .momentum = group["momentum"],
                            .centered = group["centered"] != 0});
    pass.add(job.param, job.grad, *job.state, averages_of(group));
    job.count_step();
  }
  pass.run([&](size_t index, const Stretch& stretch) { rmsprop_kernel(coefficients[index], stretch); });
}

}  // namespace kiln::optim
