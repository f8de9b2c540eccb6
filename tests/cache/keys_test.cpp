// Changes each attribute of each operator alone. If a key lacked it, a warm cache would give the wrong primitive.

#include <kiln/kiln.h>

#include <map>
#include <sstream>

#include "fixture.h"

namespace kiln {
namespace {

/// The arguments of any operator. Changing the size, kernel, stride, padding or dilation by one leaves the shape of
/// the result as it is, so that shape cannot stand in for them in a key.
struct Arguments {
  int64_t batch = 2;
  int64_t channels = 16;
  int64_t outputs = 16;
  int64_t groups = 1;
  Shape size, kernel, stride, padding, dilation, output_padding;
  bool ceil_mode = false;
  bool count_include_pad = true;
  bool bias = true;
  bool training = true;
  bool transposed_input = false;
  bool transposed_weight = false;
  bool residual = false;
  DType dtype = DType::Float32;
  int64_t window = 5;
  double alpha = 0.5;
  double beta = 0.75;
  double k = 1;
  size_t activation = 0;
  int64_t dim = 1;
  bool other_kind = false;  ///< Picks the second of two operators, or modes, that share a cache.
};

using Activation = Tensor (*)(Tensor, const Arguments&);
const std::vector<Activation> kActivations{
    [](Tensor x, const Arguments&) { return x; },
    [](Tensor x, const Arguments&) { return relu(std::move(x)); },
    [](Tensor x, const Arguments&) { return relu6(std::move(x)); },
    [](Tensor x, const Arguments& a) { return hardtanh(std::move(x), {-a.alpha, a.beta}); },
    [](Tensor x, const Arguments& a) { return leaky_relu(std::move(x), {a.alpha}); },
    [](Tensor x, const Arguments& a) { return elu(std::move(x), {a.alpha}); },
    [](Tensor x, const Arguments&) { return gelu(std::move(x)); },
    [](Tensor x, const Arguments&) { return gelu(std::move(x), {"tanh"}); },
    [](Tensor x, const Arguments&) { return silu(std::move(x)); },
    [](Tensor x, const Arguments&) { return mish(std::move(x)); },
    [](Tensor x, const Arguments& a) { return softplus(std::move(x), {std::abs(a.alpha), 24 * a.beta}); },
    [](Tensor x, const Arguments&) { return sigmoid(std::move(x)); },
    [](Tensor x, const Arguments&) { return tanh(std::move(x)); },
    [](Tensor x, const Arguments&) { return hardswish(std::move(x)); },
    [](Tensor x, const Arguments&) { return hardsigmoid(std::move(x)); }};
constexpr size_t kElu = 5;

/// One call: draws its inputs, and remembers them for their gradients.
struct Call : Arguments {
  std::vector<Tensor> leaves;

  Tensor draw(const Shape& shape, bool transposed = false, double scale = 1) {
    Tensor values = (randn(shape) * scale).to(dtype);
    const int64_t axis = shape.size() == 2 ? 0 : -1;
    if (transposed) values = values.transpose(1, axis).contiguous().transpose(1, axis);
    return leaves.emplace_back(values.requires_grad_());
  }
  Tensor draw(int64_t first, int64_t second, Shape rest, bool transposed, double scale = 1) {
    rest.insert(0, second);
    rest.insert(0, first);
    return draw(rest, transposed, scale);
  }
  Tensor input() { return draw(batch, channels, size, transposed_input); }
  Tensor weight(int64_t rows, int64_t columns) { return draw(rows, columns, kernel, transposed_weight, 0.1); }
  Tensor optional_bias(int64_t count) { return bias ? draw({count}) : Tensor(); }
};

template <auto Convolve>
Tensor convolution(Call& c) {
  const Tensor x = c.input();
  const Tensor weight = c.weight(c.outputs, c.channels / c.groups);
  return Convolve(x, weight, c.optional_bias(c.outputs), {c.stride, c.padding, c.dilation, c.groups});
}

template <auto Convolve>
Tensor deconvolution(Call& c) {
  const Tensor x = c.input();
  const Tensor weight = c.weight(c.channels, c.outputs / c.groups);
  return Convolve(x, weight, c.optional_bias(c.outputs), {c.stride, c.padding, c.output_padding, c.groups, c.dilation});
}

template <auto Max, auto Average>
Tensor pooling(Call& c) {
  if (c.window == 0) return Max(c.input(), c.kernel, {c.stride, c.padding, c.dilation, c.ceil_mode});
  return Average(c.input(), c.kernel, {c.stride, c.padding, c.ceil_mode, c.count_include_pad});
}

Tensor dense(Call& c) {
  const Tensor x = c.input();
  const Tensor weight = c.weight(c.outputs, c.channels);
  return linear(x, weight, c.optional_bias(c.outputs));
}

Tensor normalization(Call& c) {
  const Tensor x = c.input();
  const Tensor weight = c.optional_bias(c.channels);
  const Tensor bias = c.optional_bias(c.channels);
  return batch_norm(x, zeros({c.channels}, {c.dtype}), ones({c.channels}, {c.dtype}), weight, bias,
                    {.training = c.training, .eps = c.alpha});
}

Tensor response(Call& c) { return local_response_norm(c.input(), c.window, {c.alpha, c.beta, c.k}); }
Tensor identity(Call& c) { return c.input(); }
Tensor exponential(Call& c) { return (c.other_kind ? log_softmax : softmax)(c.input(), c.dim); }

Tensor learned_slope(Call& c) {
  const Tensor x = c.input();
  return prelu(x, c.draw({c.other_kind ? 1 : c.channels}));
}

Tensor product(Call& c) {
  const Tensor x = c.input();
  return matmul(x, c.draw(c.other_kind ? 1 : c.batch, c.size.back(), {c.outputs}, c.transposed_weight));
}

Tensor layer_normalization(Call& c) {
  const Tensor x = c.input();
  const Tensor weight = c.other_kind ? Tensor() : c.draw({c.size.back()});
  return layer_norm(x, c.size.back(), weight, c.optional_bias(c.size.back()), {c.alpha});
}

Tensor rms_normalization(Call& c) {
  const Tensor x = c.input();
  return rms_norm(x, c.size.back(), c.other_kind ? Tensor() : c.draw({c.size.back()}), {c.alpha});
}

Tensor group_normalization(Call& c) {
  const Tensor x = c.input();
  const Tensor weight = c.optional_bias(c.channels);
  return group_norm(x, 2 * c.groups, weight, c.optional_bias(c.channels), {c.alpha});
}

Tensor arithmetic(Call& c) {
  const Tensor x = c.input();
  return c.other_kind ? x * c.input() : x - abs(c.input());
}

Tensor joined(Call& c) {
  const Tensor x = c.input();
  const Tensor twice = cat({c.input(), x}, c.dim);
  return c.other_kind ? cat({x, twice}, c.dim) : cat({twice, x}, c.dim);
}

Tensor resized(Call& c) {
  return interpolate(c.input(), {.size = c.kernel, .mode = c.other_kind ? "nearest-exact" : "bilinear"});
}

/// Its steps are the input's last size.
Tensor recurrent(Call& c) {
  const Tensor x = c.input().permute({2, 0, 1});
  const int64_t rows = (c.other_kind ? 3 : 4) * c.outputs;
  const std::vector<RecurrentWeights> weights{{c.weight(rows, c.channels), c.weight(rows, c.outputs)}};
  return c.other_kind ? gru(x, {}, weights).output : lstm(x, {}, weights).output;
}

/// An int8 layer has no gradient. Its weights are even, since CPUs without VNNI halve them.
Tensor quantized(Call& c) {
  const NoGradGuard no_grad;
  const Tensor x = (randint(c.other_kind ? 0 : -4, 5, c.input().shape()) * c.alpha).to(DType::Float32);
  c.leaves.clear();
  nn::Conv2d layer(c.channels, c.outputs, c.kernel, {c.stride, c.padding, c.dilation, c.groups, c.bias});
  nn::quantize(layer, {x});
  layer.weight.copy_(2 * randint(-60, 61, layer.weight.shape()));
  return layer(x);
}

/// Each attribute's change. Those of `kPerAxis` grow by one on each axis in turn.
const std::map<std::string, void (*)(Arguments&)> kChanges{
    {"batch", [](Arguments& a) { ++a.batch; }},
    {"channels", [](Arguments& a) { a.channels *= 2; }},
    {"outputs", [](Arguments& a) { a.outputs *= 2; }},
    {"groups", [](Arguments& a) { a.groups = 2; }},
    {"ceil_mode", [](Arguments& a) { a.ceil_mode = true; }},
    {"count_include_pad", [](Arguments& a) { a.count_include_pad = false; }},
    {"maximum", [](Arguments& a) { a.window = a.window == 0 ? 1 : 0; }},
    {"bias", [](Arguments& a) { a.bias = false; }},
    {"training", [](Arguments& a) { a.training = false; }},
    {"input_layout", [](Arguments& a) { a.transposed_input = true; }},
    {"weight_layout", [](Arguments& a) { a.transposed_weight = true; }},
    {"residual", [](Arguments& a) { a.residual = true; }},
    {"dtype", [](Arguments& a) { a.dtype = DType::Float64; }},
    {"window", [](Arguments& a) { a.window = 3; }},
    {"alpha", [](Arguments& a) { a.alpha = 0.25; }},
    {"negative_alpha", [](Arguments& a) { a.alpha = -0.5; }},
    {"beta", [](Arguments& a) { a.beta = 1; }},
    {"k", [](Arguments& a) { a.k = 2; }},
    {"dim", [](Arguments& a) { ++a.dim; }},
    {"kind", [](Arguments& a) { a.other_kind = true; }}};
const std::map<std::string, Shape Arguments::*> kPerAxis{
    {"size", &Arguments::size},         {"kernel", &Arguments::kernel},
    {"stride", &Arguments::stride},     {"padding", &Arguments::padding},
    {"dilation", &Arguments::dilation}, {"output_padding", &Arguments::output_padding}};

struct Row {
  std::string name;
  Tensor (*op)(Call&);
  Arguments base;
  std::string attributes;  ///< Besides batch, channels, size, input_layout and dtype.
};

Arguments windows(int64_t rank, int64_t size, int64_t stride, int64_t padding) {
  const auto all = [&](int64_t value) { return Shape::filled(rank, value); };
  return {.size = all(size),
          .kernel = all(3),
          .stride = all(stride),
          .padding = all(padding),
          .dilation = all(1),
          .output_padding = all(0)};
}

Arguments with(Arguments arguments, const std::string& change) {
  kChanges.at(change)(arguments);
  return arguments;
}

Arguments activated(Arguments arguments, size_t activation) {
  arguments.activation = activation;
  return arguments;
}

std::vector<Row> rows() {
  const std::string conv = "outputs groups kernel stride padding dilation bias weight_layout residual ";
  const std::string pool = "kernel stride ceil_mode maximum ";
  std::vector<Row> all{
      {"conv2d with post-ops", convolution<conv2d>, activated(windows(2, 9, 6, 1), kElu), "activation alpha residual"},
      {"conv2d 3x3", convolution<conv2d>, windows(2, 12, 1, 1), conv},
      {"linear", dense, activated({}, kElu), "outputs bias weight_layout residual activation alpha"},
      {"linear of many rows", dense, activated({.batch = 200}, kElu), "outputs bias weight_layout residual activation"},
      {"int8 conv2d", quantized, activated(windows(2, 9, 6, 1), kElu), conv + "activation alpha kind"},
      {"softmax", exponential, {.size = {16, 16}}, "dim kind"},
      {"prelu", learned_slope, {.size = {5, 6}}, "kind"},
      {"matmul", product, {.size = {16}}, "outputs weight_layout kind"},
      {"layer_norm", layer_normalization, {.size = {5, 6}}, "bias alpha kind"},
      {"rms_norm", rms_normalization, {.size = {5, 6}}, "alpha kind"},
      {"group_norm", group_normalization, {.size = {5, 6}}, "groups bias alpha"},
      {"lstm", recurrent, {.size = {5}}, "outputs weight_layout kind"},
      {"arithmetic", arithmetic, {.size = {5, 6}}, "kind"},
      {"cat", joined, {.size = {5, 6}}, "dim kind"},
      {"interpolate", resized, {.size = {5, 6}, .kernel = {10, 12}}, "kernel kind"},
      {"batch_norm", normalization, {.size = {5, 6}}, "bias training alpha"},
      {"local_response_norm", response, {.size = {5, 6}}, "window alpha beta k"},
      {"activations", identity, {.size = {5, 6}}, "activation"}};
  const std::array convolutions{convolution<conv1d>, convolution<conv2d>, convolution<conv3d>};
  const std::array deconvolutions{deconvolution<conv_transpose1d>, deconvolution<conv_transpose2d>,
                                  deconvolution<conv_transpose3d>};
  const std::array poolings{pooling<max_pool1d, avg_pool1d>, pooling<max_pool2d, avg_pool2d>,
                            pooling<max_pool3d, avg_pool3d>};
  for (int64_t rank = 1; rank <= 3; ++rank) {
    const std::string suffix = std::to_string(rank) + "d";
    all.push_back({"conv" + suffix, convolutions.at(rank - 1), windows(rank, 9, 6, 1), conv});
    all.push_back({"deconv" + suffix, deconvolutions.at(rank - 1), windows(rank, 3, 2, 0), conv + "output_padding"});
    all.push_back({"avg_pool" + suffix, poolings.at(rank - 1), windows(rank, 9, 6, 1), pool + "count_include_pad"});
    all.push_back({"unpadded avg_pool" + suffix, poolings.at(rank - 1), windows(rank, 11, 6, 0), "padding"});
    all.push_back({"max_pool" + suffix, poolings.at(rank - 1), with(windows(rank, 11, 6, 0), "maximum"),
                   pool + "padding dilation"});
  }
  for (const size_t activation : {3, 4, 5, 10}) {
    all.push_back({"activation " + std::to_string(activation), identity, activated({.size = {5, 6}}, activation),
                   "alpha negative_alpha beta"});
  }
  return all;
}

/// The row's base, and then each change of it.
std::vector<std::pair<std::string, Arguments>> variants(const Row& row) {
  std::vector<std::pair<std::string, Arguments>> all{{"base", row.base}};
  std::istringstream names("batch channels size input_layout dtype " + row.attributes);
  for (std::string name; names >> name;) {
    if (name == "activation") {
      for (size_t i = 0; i < kActivations.size(); ++i) {
        all.emplace_back(name + std::to_string(i), activated(row.base, i));
      }
    } else if (kPerAxis.contains(name)) {
      for (int64_t axis = 0; axis < row.base.size.size(); ++axis) {
        ++(all.emplace_back(name + std::to_string(axis), row.base).second.*kPerAxis.at(name))[axis];
      }
    } else {
      all.emplace_back(name, with(row.base, name));
    }
  }
  return all;
}

/// The result of inference, the result of training, and the gradients.
std::vector<Tensor> results(const Row& row, const Arguments& arguments) {
  std::vector<Tensor> all;
  for (const bool with_gradients : {false, true}) {
    manual_seed(1);
    const GradModeGuard mode(with_gradients);
    Call call{arguments};
    Tensor y = row.op(call);
    if (call.residual) y += randn_like(y);
    y = kActivations[call.activation](std::move(y), call);
    all.push_back(y.detach().clone());
    if (!y.requires_grad()) continue;
    y.backward(randn_like(y));
    for (const Tensor& leaf : call.leaves) all.push_back(leaf.grad().clone());
  }
  return all;
}

/// The parity cases' tolerance.
bool is_close(const Tensor& actual, const Tensor& expected) {
  double largest = 0;
  for (const double value : expected.to_vector<double>()) largest = std::max(largest, std::abs(value));
  return allclose(actual, expected, {.rtol = 0, .atol = (1e-4 * largest) + 1e-5});
}

void check(const Row& row, Kernels kernels) {
  set_kernels(kernels);
  const auto all = variants(row);
  // Each variant meets the primitives of all before it.
  cache::clear();
  std::vector<std::vector<Tensor>> warm;
  warm.reserve(all.size());
  for (const auto& [name, arguments] : all) warm.push_back(results(row, arguments));
  for (size_t v = 0; v < all.size(); ++v) {
    set_kernels(Kernels::Reference);
    const std::vector<Tensor> expected = results(row, all[v].second);
    set_kernels(kernels);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(is_close(warm[v][i], expected[i])) << row.name << ", " << all[v].first << ", tensor " << i;
    }
  }
}

using Keys = EmptyCaches;

TEST_F(Keys, HoldEveryAttribute) {
  // Kiln's own kernels have no keys, and take many of these calls unless they are turned off.
  for (const Kernels kernels : {Kernels::OneDnn, Kernels::Auto}) {
    SCOPED_TRACE(kernels == Kernels::Auto ? "own kernels and fusion" : "oneDNN alone");
    for (const Row& row : rows()) check(row, kernels);
  }
  // A new cache needs a row.
  for (const cache::Stats& stats : cache::stats()) {
    EXPECT_TRUE(stats.op == "numbers" || stats.op == "others" || stats.hits > 0) << stats.op << " " << stats.direction;
  }
  EXPECT_EQ(cache::total().evictions, 0);
}

}  // namespace
}  // namespace kiln
