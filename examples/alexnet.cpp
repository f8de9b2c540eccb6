// An AlexNet-style network on Fashion-MNIST. It shows local response norm and dropout, which are in models/alexnet.h.

#include "models/alexnet.h"

#include "support/fashion.h"
#include "support/training.h"

using namespace kiln;
using namespace examples;

namespace {

void train(const FashionFlags& flags) {
  manual_seed(flags.seed);
  data::DataLoader loader = fashion_train_loader(flags.data, flags.seed);
  data::DataLoader test_loader = fashion_test_loader(flags.data);
  std::filesystem::create_directories(flags.out);

  nn::Sequential model = alexnet();
  optim::Adam optimizer(model.parameters());
  optim::OneCycleLR schedule(optimizer, 2e-3, flags.epochs * loader.size(), {.pct_start = 0.15});
  while (loader.epoch() < flags.epochs) train_epoch(model, loader, optimizer, schedule, flags.epochs);

  save_model(model, flags.out);
  // `accuracy` puts the model in eval mode, which turns dropout off.
  std::printf("test accuracy %.4f\n", accuracy(model, test_loader));
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Trains an AlexNet-style network on Fashion-MNIST.");
  FashionFlags flags{.epochs = 5, .out = "runs/alexnet"};
  flags.add_to(command_line);
  return command_line.run(argc, argv, [&] { train(flags); });
}
