#pragma once

#include <kiln/kiln.h>

/// The programs whose files are in 0.1.0/.
namespace kiln::release {

inline nn::Sequential network() {
  return nn::Sequential{nn::Conv2d(2, 8, 3, {.padding = 1, .bias = false}),
                        nn::BatchNorm2d(8),
                        nn::ReLU(),
                        nn::AvgPool2d(2),
                        nn::Flatten(),
                        nn::Linear(72, 3)};
}

struct TrainingRun {
  TrainingRun(const Tensor& images, const Tensor& labels)
      : loader(data::TensorDataset(images, labels), {.batch_size = 4, .shuffle = true}) {
    checkpoint.track("model", model).track("optimizer", optimizer).track("schedule", schedule).track("loader", loader);
    checkpoint.track("steps", steps).expect("epochs", "3");
  }

  void train(FunctionRef<void(const Tensor& loss)> after_step) {
    while (loader.epoch() < 3) {
      for (auto [images, labels] : loader) {
        optimizer.zero_grad();
        const Tensor loss = cross_entropy(model(images), labels);
        loss.backward();
        optimizer.step();
        schedule.step();
        ++steps;
        after_step(loss);
      }
    }
  }

  data::DataLoader loader;
  nn::Sequential model = network();
  optim::Adam optimizer{model.parameters(), {.lr = 0.01, .eps = 1e-4}};
  optim::SequentialLR schedule{optimizer,
                               {optim::LinearLR(optimizer, {.start_factor = 0.1, .total_iters = 4}),
                                optim::CosineAnnealingWarmRestarts(optimizer, 5), optim::ExponentialLR(optimizer, 0.8)},
                               {4, 12}};
  int64_t steps = 0;
  Checkpoint checkpoint;
};

struct CycleRun {
  CycleRun() { checkpoint.track("layer", layer).track("optimizer", optimizer).track("schedule", schedule); }

  void train_until(int64_t step) {
    while (schedule.last_epoch() < step) {
      layer.weight.set_grad(layer.weight.detach() + 1);
      optimizer.step();
      schedule.step();
    }
  }

  std::vector<double> result() const {
    return {schedule.get_last_lr()[0], optimizer.param_groups()[0]["momentum"], layer.weight.item<double>()};
  }

  nn::Linear layer{1, 1, {.bias = false}};
  optim::SGD optimizer{layer.parameters()};
  optim::OneCycleLR schedule{optimizer, 0.1, 12};
  Checkpoint checkpoint;
};

}  // namespace kiln::release
