#pragma once

#include <kiln/kiln.h>

#include <cmath>
#include <cstdio>
#include <filesystem>

/// The parts of a training program that are the same in every example.
namespace examples {

/// For the epoch that `loader` is about to start or resume.
inline kiln::ProgressBar epoch_progress(const kiln::data::DataLoader& loader, int64_t epochs) {
  const std::string title = "epoch " + std::to_string(loader.epoch() + 1) + "/" + std::to_string(epochs);
  return {title, loader.size(), {.initial = loader.batch()}};
}

/// Loads the checkpoint if the run resumes. If not, sets it aside, since --resume is easy to forget.
inline void start_or_resume(const kiln::Checkpoint& checkpoint, const std::filesystem::path& path, bool resume) {
  std::filesystem::create_directories(path.parent_path());
  if (resume) {
    checkpoint.load_if_exists(path);
  } else if (kiln::distributed::rank() == 0 && std::filesystem::is_regular_file(path)) {
    const auto previous = std::filesystem::path(path).replace_extension(".previous.safetensors");
    std::filesystem::rename(path, previous);
    std::fprintf(stderr, "starting anew; the last run's checkpoint is now %s\n", previous.c_str());
  }
  checkpoint.save(path);
}

/// One epoch of a classifier, with a step of the schedule after each batch.
inline void train_epoch(kiln::nn::Module& model, kiln::data::DataLoader& loader, kiln::optim::Optimizer& optimizer,
                        kiln::optim::LRScheduler& schedule, int64_t epochs) {
  kiln::ProgressBar progress = epoch_progress(loader, epochs);
  for (auto [images, labels] : loader) {
    optimizer.zero_grad();
    const kiln::Tensor loss = cross_entropy(model(images), labels);
    if (!std::isfinite(loss.item())) throw kiln::Error("the loss is not finite; try a lower learning rate");
    loss.backward();
    optimizer.step();
    schedule.step();
    progress.update({{"loss", loss.item()}});
  }
}

/// The share of samples whose largest logit is that of their label.
inline double accuracy(kiln::nn::Module& model, kiln::data::DataLoader& loader) {
  const kiln::NoGradGuard no_grad;
  const bool was_training = model.is_training();
  model.eval();
  double correct = 0;
  for (auto [images, labels] : loader) correct += sum(argmax(model(images), 1) == labels).item<double>();
  model.train(was_training);
  if (loader.sharded()) correct = kiln::distributed::all_reduce(correct);
  return correct / static_cast<double>(loader.dataset_size());
}

inline void save_model(const kiln::nn::Module& model, const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "model.safetensors";
  save(model.state_dict(), path);
  std::printf("saved %s\n", path.c_str());
}

}  // namespace examples
