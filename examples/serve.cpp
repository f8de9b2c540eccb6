// Classifies image files with a pretrained ResNet-18, from several threads at once, and prints latency percentiles.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <future>

#include <kiln/kiln.h>

#include "models/resnet18.h"
#include "support/command_line.h"

using namespace kiln;
using namespace examples;
namespace fs = std::filesystem;

namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr size_t kCalibrationImages = 32;

struct Flags {
  std::vector<fs::path> images;
  fs::path weights = KILN_DATA_DIR "/resnet18.safetensors";
  int64_t clients = 1;
  int64_t requests = 200;
  int64_t size = 224;
  bool int8 = false;
};

std::vector<Tensor> read_inputs(const Flags& flags) {
  const data::Transform preprocess = imagenet_preprocessing(flags.size);
  std::vector<Tensor> inputs;
  inputs.reserve(flags.images.size());
  for (const fs::path& path : flags.images) {
    inputs.push_back(
        preprocess(read_image(path, {.mode = ImageMode::RGB, .apply_exif_orientation = true})).unsqueeze(0));
  }
  return inputs;
}

// Any number of threads may be in here with one model.
Tensor classify(nn::Module& model, const Tensor& input) {
  const NoGradGuard no_grad;  // It holds for one thread, so each needs its own.
  return softmax(model(input), 1);
}

void print_latencies(nn::Module& model, const std::vector<Tensor>& inputs, const Flags& flags) {
  std::vector<double> latencies(flags.requests);
  std::atomic<size_t> next = 0;
  const auto client = [&] {
    for (size_t request = next++; request < latencies.size(); request = next++) {
      const Clock::time_point start = Clock::now();
      classify(model, inputs[request % inputs.size()]).materialize();
      latencies[request] = Milliseconds(Clock::now() - start).count();
    }
  };
  const Clock::time_point start = Clock::now();
  std::vector<std::future<void>> clients(std::min(flags.clients, flags.requests));
  for (auto& running : clients) running = std::async(std::launch::async, client);
  for (auto& running : clients) running.get();
  const double rate = 1000 * static_cast<double>(flags.requests) / Milliseconds(Clock::now() - start).count();

  std::ranges::sort(latencies);
  const auto percentile = [&](size_t percent) { return latencies[((percent * latencies.size()) - 1) / 100]; };
  std::printf("latency p50 %.2f ms, p90 %.2f ms, p99 %.2f ms; %.1f images/s\n", percentile(50), percentile(90),
              percentile(99), rate);
}

void serve(const Flags& flags) {
  // Each client gets its share of the cores.
  set_num_threads(std::max(1, get_num_threads() / static_cast<int>(flags.clients)));
  const StateDict weights = load_resnet18(flags.weights);
  ResNet18 model(classes_in(weights));
  model.load_state_dict(weights);
  model.eval();
  const std::vector<Tensor> inputs = read_inputs(flags);
  if (flags.int8) {
    nn::quantize(model, [&] {
      for (size_t i = 0; i < std::min(inputs.size(), kCalibrationImages); ++i) model(inputs[i]);
    });
  }

  // The first of these calls also packs the weights.
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor probabilities = classify(model, inputs[i]);
    std::printf("%s: class %ld, probability %.3f\n", flags.images[i].c_str(), argmax(probabilities).item<int64_t>(),
                amax(probabilities).item());
  }
  print_latencies(model, inputs, flags);
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Classifies image files with ResNet-18, and times requests for them, without decoding.");
  Flags flags;
  command_line.add("images", flags.images, "JPEG and PNG files");
  command_line.add("--weights", flags.weights, "A ResNet-18, from timm, torchvision or fine_tune");
  command_line.add("--clients", flags.clients, "Threads that call the model at once");
  command_line.add("--requests", flags.requests, "Calls to time");
  command_line.add("--size", flags.size, "The side that images are resized to");
  command_line.add("--int8", flags.int8, "Quantize the model, with the first 32 images for calibration");
  return command_line.run(argc, argv, [&] { serve(flags); });
}
