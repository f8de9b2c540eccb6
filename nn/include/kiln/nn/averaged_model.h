#pragma once

#include <kiln/nn/clone.h>

namespace kiln::nn {

struct AveragedModelOptions {
  /// Makes the average exponential: each update keeps this share of it. Without one, all updates count the same.
  std::optional<double> decay;
  /// Averages the buffers too. Otherwise they are copied.
  bool use_buffers = false;
};

/// The part of AveragedModel that does not depend on the type of the model.
class ModelAverage : public Module {
 public:
  /// Adds the model as it is now to the average. The first call copies it.
  void update_parameters(const Module& model);

  Tensor& n_averaged;

 protected:
  explicit ModelAverage(const AveragedModelOptions& options);

 private:
  AveragedModelOptions options_;
};

/// A clone of a model that follows its average over training, as `torch.optim.swa_utils.AveragedModel` does.
///
///     nn::AveragedModel ema(model, {.decay = 0.999});
///     ...
///     optimizer.step();
///     ema.update_parameters(model);
template <std::derived_from<Module> M>
class AveragedModel : public ModelAverage {
 public:
  explicit AveragedModel(const M& model, const AveragedModelOptions& options = {})
      : ModelAverage(options), module(static_cast<M&>(add("module", nn::clone(static_cast<const Module&>(model))))) {}

  /// Calls the averaged model. For one with other arguments, call `module`.
  Tensor forward(Tensor input) override { return static_cast<Module&>(module)(std::move(input)); }

  M& module;
};

}  // namespace kiln::nn
