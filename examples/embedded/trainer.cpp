#include "trainer.h"

#include <kiln/kiln.h>

#include <string>

using namespace kiln;

struct Trainer {
  Trainer(int input_count, int output_count)
      : inputs(input_count),
        outputs(output_count),
        model{nn::Linear(inputs, 64), nn::Tanh(), nn::Linear(64, outputs)},
        optimizer(model.parameters(), {.lr = 0.02}) {}

  int inputs;
  int outputs;
  nn::Sequential model;
  optim::Adam optimizer;
};

namespace {

thread_local std::string last_error;

/// An exception must not unwind into C.
int status_of(const auto& work) {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    last_error = error.what();
    return -1;
  }
}

}  // namespace

Trainer* trainer_create(int inputs, int outputs) {
  Trainer* trainer = nullptr;
  status_of([&] { trainer = new Trainer(inputs, outputs); });
  return trainer;
}

void trainer_destroy(Trainer* trainer) { delete trainer; }

int trainer_step(Trainer* trainer, const float* inputs, const float* targets, int rows, float* loss) {
  return status_of([&] {
    trainer->optimizer.zero_grad();
    const Tensor predicted = trainer->model(from_blob(inputs, {rows, trainer->inputs}));
    const Tensor error = mse_loss(predicted, from_blob(targets, {rows, trainer->outputs}));
    error.backward();
    trainer->optimizer.step();
    *loss = error.item();
  });
}

int trainer_predict(Trainer* trainer, const float* inputs, int rows, float* outputs) {
  return status_of([&] {
    const NoGradGuard inference;
    from_blob(outputs, {rows, trainer->outputs}).copy_(trainer->model(from_blob(inputs, {rows, trainer->inputs})));
  });
}

const char* trainer_error() { return last_error.c_str(); }
