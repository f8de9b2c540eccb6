#include <kiln/autograd.h>
#include <kiln/nn/averaged_model.h>
#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>

#include "require.h"
#include "shapes.h"

namespace kiln::nn {
namespace {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

void require_same_tensors(const char* kind, const NamedTensors& averages, const NamedTensors& given) {
  require(averages.size() == given.size(), "update_parameters: the model has {} {}, but its average has {}",
          given.size(), kind, averages.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const auto& [name, average] = averages[i];
    require(name == given[i].first && average.shape() == given[i].second.shape(),
            R"(update_parameters: the model has "{}" of shape {} where its average has "{}" of shape {})",
            given[i].first, given[i].second.shape(), name, average.shape());
  }
}

/// Moves each average by `share` of the way to the model's value.
void blend(const NamedTensors& averages, const NamedTensors& given, double share) {
  for (size_t i = 0; i < given.size(); ++i) {
    const Tensor& average = averages[i].second;
    const Tensor& value = given[i].second;
    if (share == 1) {
      average.copy_(value);
    } else {
      // What never changes, such as indices or a mask of -inf, must stay exactly as it is.
      const Tensor old = is_floating_point(average.dtype()) ? average : average.to(DType::Float64);
      average.copy_(where(value == old, old, lerp(old, value.type_as(old), share)));
    }
  }
}

}  // namespace

ModelAverage::ModelAverage(const AveragedModelOptions& options)
    : n_averaged(add_buffer("n_averaged", zeros({}, {.dtype = DType::Int64}))), options_(options) {
  const double decay = options.decay.value_or(0);
  require(decay >= 0 && decay <= 1, "AveragedModel: decay must be from 0 to 1, but is {}", decay);
}

void ModelAverage::update_parameters(const Module& model) {
  const Module& average = *child_named("module").module;
  const std::array parameters{average.named_parameters(), model.named_parameters()};
  const std::array buffers{average.named_buffers(), model.named_buffers()};
  require_same_tensors("parameters", parameters[0], parameters[1]);
  require_same_tensors("buffers", buffers[0], buffers[1]);
  const auto count = n_averaged.item<int64_t>();
  require(count >= 0, "update_parameters: n_averaged must not be negative, but is {}", count);
  const double share = options_.decay && count > 0 ? 1 - *options_.decay : 1 / (static_cast<double>(count) + 1);
  const NoGradGuard no_grad;
  blend(parameters[0], parameters[1], share);
  blend(buffers[0], buffers[1], options_.use_buffers ? share : 1);
  n_averaged += 1;
}

}  // namespace kiln::nn
