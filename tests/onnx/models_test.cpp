// Whole models. Each is exported with the default options, and then called on other inputs at other batch sizes.

#include <kiln/kiln.h>

#include "models/alexnet.h"
#include "models/autoencoder.h"
#include "models/convnet.h"
#include "models/language_models.h"
#include "models/poisson.h"
#include "models/resnet18.h"
#include "models/small_resnet.h"
#include "models/unet.h"
#include "models/vision_transformer.h"
#include "models/wgan.h"
#include "onnx_cases.h"

namespace kiln {
namespace {

using Tensors = std::vector<Tensor>;
using Batch = std::function<Tensors(int64_t)>;

Batch images(const Shape& sample) {
  return [=](int64_t batch) {
    Shape shape = sample;
    shape.insert(0, batch);
    return Tensors{rand(shape)};
  };
}

Batch tokens() {
  return [](int64_t batch) { return Tensors{randint(50, {batch, 12})}; };
}

void add_calls(OnnxCase& exported, nn::Module& model, const Batch& batch) {
  Metadata expected;
  for (const auto& [name, parameter] : model.named_parameters()) expected["initializers"] += name + " ";
  for (const int64_t size : {1, 2, 6}) exported.add_call(batch(size), expected);
}

template <class Model>
void check(const std::string& name, Model model, const Batch& batch, int64_t example_size = 1) {
  SCOPED_TRACE(name);
  const auto call = [&](Tensors& x) { return detail::call_with("", model, x); };
  // So that the running statistics are not those of a new layer.
  Tensors training = batch(3);
  call(training);
  OnnxCase exported(name, model, call);
  onnx::save(model, batch(example_size), exported.path());
  EXPECT_TRUE(model.is_training());
  add_calls(exported, model, batch);
}

TEST(OnnxModels, TheExamples) {
  using namespace examples;
  manual_seed(0);
  const Batch fashion = images({1, 28, 28});
  check("convnet", convnet(), fashion, 10);  // As many as the classes.
  check("alexnet", alexnet(), fashion);
  check("small_resnet", small_resnet(), fashion);
  check("autoencoder", Autoencoder(), fashion, 7);
  check("vision_transformer", VisionTransformer(), fashion, 4);  // As many as the heads.
  check("critic", wgan::critic(), fashion);
  check("generator", wgan::generator(), images({wgan::kNoise}));
  check("resnet18", ResNet18(), images({3, 64, 64}));
  check("unet", UNet(5), images({3, 28, 37}), 2);
  check("gpt", Gpt(50), tokens());
  check("lstm", Lstm(50), tokens());

  nn::Sequential network = poisson::network();
  OnnxCase answer("poisson", network, [&](Tensors& x) { return Tensors{poisson::predict(network, x[0])}; });
  answer.save(images({2})(2));
  add_calls(answer, network, images({2}));
}

TEST(OnnxModels, SequenceLayers) {
  manual_seed(0);
  const Batch steps = images({5, 8});
  check("stacked_lstm", nn::LSTM(8, 6, {.num_layers = 2, .batch_first = true, .dropout = 0.5, .bidirectional = true}),
        steps);
  check("projected_lstm", nn::LSTM(8, 6, {.batch_first = true, .proj_size = 3}), steps);
  check("gru", nn::GRU(8, 6, {.bias = false, .batch_first = true, .bidirectional = true}), steps, 5);
  check("rnn", nn::RNN(8, 6, {.batch_first = true}), steps);
  check("gru_cell", nn::GRUCell(8, 6), images({8}));
  check("encoder_layer", nn::TransformerEncoderLayer(8, 2, {.dim_feedforward = 16, .batch_first = true}), steps);
  const Batch two_sequences = [](int64_t batch) { return Tensors{randn({batch, 5, 8}), randn({batch, 3, 8})}; };
  check("transformer",
        nn::Transformer({.d_model = 8,
                         .nhead = 2,
                         .num_encoder_layers = 1,
                         .num_decoder_layers = 1,
                         .dim_feedforward = 16,
                         .batch_first = true}),
        two_sequences);
}

TEST(OnnxModels, NamesItsInputsAndOutputsAndTheirBatchDimensions) {
  manual_seed(0);
  nn::LSTM lstm(4, 3, {.bidirectional = true});
  OnnxCase exported("named", lstm, [&](Tensors& x) {
    auto [output, state] = lstm(x[0], {x[1], x[2]}, {.lengths = x[3]});
    return Tensors{output.flatten(0, 1) * x[4], state.h, state.c};
  });
  const auto batch = [](int64_t size) {
    return Tensors{randn({5, size, 4}), randn({2, size, 3}), randn({2, size, 3}), randint(1, 6, {size}), randn({6})};
  };
  exported.save(batch(2), {.input_names = {"steps", "h0", "c0", "lengths", "gain"},
                           .output_names = {"y", "h", "c"},
                           .batch_dims = {1, 1, -2, 0, std::nullopt}});
  exported.add_call(batch(8), {{"inputs", "steps[5, batch, 4] h0[2, batch, 3] c0[2, batch, 3] lengths[batch] gain[6]"},
                               {"outputs", "y[y_size_0, 6] h[2, batch, 3] c[2, batch, 3]"}});
}

}  // namespace
}  // namespace kiln
