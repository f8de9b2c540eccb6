// The program of docs/tutorial.md: a dataset and a model of one's own, trained, tested, saved and loaded again.

#include <kiln/kiln.h>

#include <iostream>

using namespace kiln;

namespace {

void tensors() {
  const Tensor w = tensor({1.0, 2.0, 3.0}, {.requires_grad = true});
  const Tensor loss = sum(w * w);
  loss.backward();
  std::cout << "loss " << loss.item() << ", gradient " << w.grad() << '\n';
}

// Noisy pictures of a bar that lies (class 0) or stands (class 1).
struct Bars {
  int64_t count;

  int64_t size() const { return count; }

  std::pair<Tensor, int64_t> get(int64_t index) const {
    const int64_t label = index % 2;
    const Tensor image = 0.3 * randn({1, 16, 16});
    image.select(1 + label, default_generator().below(16)) += 1;
    return {image, label};
  }
};

struct Classifier : nn::Module {
  nn::Conv2d& conv = add("conv", nn::Conv2d(1, 16, 3, {.padding = 1}));
  nn::BatchNorm2d& norm = add("norm", nn::BatchNorm2d(16));
  nn::Linear& head = add("head", nn::Linear(16, 2));

  Tensor forward(Tensor x) override {
    x = relu(norm(conv(std::move(x))));  // [N, 16, 16, 16]
    return head(amax(x, {2, 3}));        // [N, 2]
  }
};

void train(Classifier& model) {
  const data::AnyDataset dataset = data::Transformed(Bars{1024}, transforms::RandomHorizontalFlip());
  data::DataLoader loader(dataset, {.batch_size = 32, .shuffle = true});

  const int64_t epochs = 3;
  optim::AdamW optimizer(model.parameters());
  optim::OneCycleLR schedule(optimizer, 0.02, epochs * loader.size());

  while (loader.epoch() < epochs) {
    ProgressBar progress("training", loader.size());
    for (auto [images, labels] : loader) {
      optimizer.zero_grad();
      const Tensor loss = cross_entropy(model(images), labels);
      loss.backward();
      optimizer.step();
      schedule.step();
      progress.update({{"loss", loss.item()}});
    }
  }
}

double test(Classifier& model) {
  const NoGradGuard no_grad;
  model.eval();
  data::DataLoader loader(Bars{500}, {.batch_size = 100, .seed = 1});
  double correct = 0;
  for (auto [images, labels] : loader) correct += sum(argmax(model(images), 1) == labels).item();
  return correct / 500;
}

}  // namespace

int main() {
  try {
    manual_seed(0);
    tensors();

    Classifier model;
    train(model);
    save(model.state_dict(), "bars.safetensors");

    Classifier loaded;
    loaded.load_state_dict(load("bars.safetensors"));
    std::cout << "test accuracy " << test(loaded) << '\n';
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
