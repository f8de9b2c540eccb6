// Trains a small convolutional network on Fashion-MNIST. Killed at any moment and started again with --resume, it ends
// with the same weights, bit for bit. Under mpirun, the ranks share each batch.

#include "models/convnet.h"
#include "support/fashion.h"
#include "support/training.h"

using namespace kiln;
using namespace examples;
namespace fs = std::filesystem;

namespace {

constexpr double kPeakLearningRate = 0.05;

void train(const FashionFlags& flags, bool resume, int64_t checkpoint_every, bool bf16) {
  distributed::init();
  manual_seed(flags.seed);
  // Without the flag, KILN_AUTOCAST decides.
  const AutocastGuard autocast(bf16 || is_autocast_enabled());
  data::DataLoader loader = fashion_train_loader(flags.data, flags.seed, /*sharded=*/true);
  data::DataLoader test_loader = fashion_test_loader(flags.data, /*sharded=*/true);
  nn::Sequential model = convnet();
  const distributed::DataParallel parallel(model, loader, {.sync_batch_norm = true});
  optim::SGD optimizer(model.parameters(), {.momentum = 0.9});
  optim::OneCycleLR schedule(optimizer, kPeakLearningRate, flags.epochs * loader.size());

  Checkpoint checkpoint;
  checkpoint.track("model", model).track("optimizer", optimizer).track("schedule", schedule).track("loader", loader);
  checkpoint.expect("--epochs", std::to_string(flags.epochs)).expect("--seed", std::to_string(flags.seed));
  const fs::path checkpoint_path = flags.out / "checkpoint.safetensors";
  start_or_resume(checkpoint, checkpoint_path, resume);

  while (loader.epoch() < flags.epochs) {
    ProgressBar progress = epoch_progress(loader, flags.epochs);
    for (auto [images, labels] : loader) {
      optimizer.zero_grad();
      const Tensor loss = cross_entropy(model(images), labels);
      loss.backward();
      optimizer.step();
      schedule.step();
      if (loader.batch() % checkpoint_every == 0) checkpoint.save(checkpoint_path);
      progress.update({{"loss", loss.item()}});
    }
    checkpoint.save(checkpoint_path);
  }

  const double result = accuracy(model, test_loader);
  if (distributed::rank() != 0) return;
  save_model(model, flags.out);
  std::printf("test accuracy %.4f\n", result);
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Trains a small convolutional network on Fashion-MNIST.");
  FashionFlags flags{.epochs = 2, .out = "runs/fashion_mnist"};
  flags.add_to(command_line);
  bool resume = false;
  int64_t checkpoint_every = 100;
  bool bf16 = false;
  command_line.add("--resume", resume, "Go on from the checkpoint in --out, if there is one");
  command_line.add("--checkpoint-every", checkpoint_every, "Steps between the checkpoints within an epoch");
  command_line.add("--bf16", bf16, "Multiply in bfloat16 where this CPU gains from it");
  return command_line.run(argc, argv, [&] { train(flags, resume, checkpoint_every, bf16); });
}
