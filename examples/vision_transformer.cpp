// A small vision transformer on Fashion-MNIST. It shows AdamW with parameter groups; attention and layer norm are in
// models/vision_transformer.h.

#include "models/vision_transformer.h"

#include "support/fashion.h"
#include "support/training.h"

using namespace kiln;
using namespace examples;

namespace {

// Weight decay is for the weights alone, and not for biases, norms and positions.
optim::AdamW make_optimizer(const nn::Module& model) {
  std::vector<Tensor> weights;
  std::vector<Tensor> others;
  for (const auto& [name, parameter] : model.named_parameters()) {
    (parameter.dim() > 1 && name != "positions" ? weights : others).push_back(parameter);
  }
  optim::AdamW optimizer(weights, {.weight_decay = 0.05});
  optimizer.add_param_group(others, {{"weight_decay", 0}});
  return optimizer;
}

void train(const FashionFlags& flags) {
  manual_seed(flags.seed);
  VisionTransformer model;
  optim::AdamW optimizer = make_optimizer(model);

  data::DataLoader loader = fashion_train_loader(flags.data, flags.seed);
  data::DataLoader test_loader = fashion_test_loader(flags.data);
  optim::OneCycleLR schedule(optimizer, 4e-3, flags.epochs * loader.size(), {.pct_start = 0.15});
  std::filesystem::create_directories(flags.out);
  while (loader.epoch() < flags.epochs) train_epoch(model, loader, optimizer, schedule, flags.epochs);

  save_model(model, flags.out);
  std::printf("test accuracy %.4f\n", accuracy(model, test_loader));
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Trains a small vision transformer on Fashion-MNIST.");
  FashionFlags flags{.epochs = 5, .out = "runs/vision_transformer"};
  flags.add_to(command_line);
  return command_line.run(argc, argv, [&] { train(flags); });
}
