#include <kiln/optim/sgd.h>

#include "optim/kernels.h"

namespace kiln::optim {
namespace {

constexpr const char* kBuffer = "momentum_buffer";

}  // namespace

SGD::SGD(std::vector<Tensor> params, const SGDOptions& options)
    : Optimizer("SGD",
                {{"lr", options.lr},
                 {"momentum", options.momentum},
                 {"dampening", options.dampening},
                 {"weight_decay", options.weight_decay},
                 {"nesterov", options.nesterov},
                 {"maximize", options.maximize}},
                {kBuffer}) {
  add_param_group(std::move(params));
}

void SGD::check(const ParamGroup& group) const {
  Optimizer::check(group);
  require(group["nesterov"] == 0 || (group["momentum"] > 0 && group["dampening"] == 0),
          "SGD: nesterov needs a positive momentum and no dampening, but they are {} and {}", group["momentum"],
          group["dampening"]);
}

void SGD::update(const std::vector<Job>& jobs) {
  const std::string buffer = kBuffer;
  UpdatePass pass("sgd");
  std::vector<SGDCoefficients> coefficients;
  coefficients.reserve(jobs.size());
  for (const Job& job : jobs) {
    const ParamGroup& group = *job.group;
    coefficients.push_back({.gradient = {group["maximize"] != 0, group["weight_decay"]},
                            .lr = group["lr"],
                            .momentum = group["momentum"],
                            // As in PyTorch, the first gradient is not dampened.
                            .intake = job.state->contains(buffer) ? 1 - group["dampening"] : 1,
                            .nesterov = group["nesterov"] != 0});
    pass.add(job.param, job.grad, *job.state, {&buffer, coefficients.back().momentum != 0 ? 1U : 0U});
  }
  pass.run([&](size_t index, const Stretch& stretch) { sgd_kernel(coefficients[index], stretch); });
}

}  // namespace kiln::optim
