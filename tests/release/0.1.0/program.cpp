// A program written for Kiln 0.1.0. Every later version must compile it and give its results, so never edit it.

#include <kiln/autograd.h>
#include <kiln/cache.h>
#include <kiln/checkpoint.h>
#include <kiln/checks.h>
#include <kiln/data.h>
#include <kiln/data/dataset.h>
#include <kiln/data/formats.h>
#include <kiln/data/image_folder.h>
#include <kiln/data/loader.h>
#include <kiln/data/transforms.h>
#include <kiln/distributed.h>
#include <kiln/dtype.h>
#include <kiln/eigen.h>
#include <kiln/error.h>
#include <kiln/function_ref.h>
#include <kiln/gradcheck.h>
#include <kiln/graph.h>
#include <kiln/gtest.h>
#include <kiln/image.h>
#include <kiln/kiln.h>
#include <kiln/nn.h>
#include <kiln/nn/activation.h>
#include <kiln/nn/attention.h>
#include <kiln/nn/containers.h>
#include <kiln/nn/convolution.h>
#include <kiln/nn/dropout.h>
#include <kiln/nn/embedding.h>
#include <kiln/nn/init.h>
#include <kiln/nn/linear.h>
#include <kiln/nn/loss.h>
#include <kiln/nn/module.h>
#include <kiln/nn/normalization.h>
#include <kiln/nn/pooling.h>
#include <kiln/nn/quantize.h>
#include <kiln/nn/resize.h>
#include <kiln/nn/summary.h>
#include <kiln/ops.h>
#include <kiln/ops/activation.h>
#include <kiln/ops/arithmetic.h>
#include <kiln/ops/attention.h>
#include <kiln/ops/batch_norm.h>
#include <kiln/ops/convolution.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/dropout.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/join.h>
#include <kiln/ops/linear.h>
#include <kiln/ops/loss.h>
#include <kiln/ops/lrn.h>
#include <kiln/ops/matmul.h>
#include <kiln/ops/normalization.h>
#include <kiln/ops/pooling.h>
#include <kiln/ops/prelu.h>
#include <kiln/ops/print.h>
#include <kiln/ops/reduction.h>
#include <kiln/ops/resize.h>
#include <kiln/ops/softmax.h>
#include <kiln/optim.h>
#include <kiln/optim/adam.h>
#include <kiln/optim/clip.h>
#include <kiln/optim/optimizer.h>
#include <kiln/optim/plateau.h>
#include <kiln/optim/rmsprop.h>
#include <kiln/optim/schedule.h>
#include <kiln/optim/sgd.h>
#include <kiln/profiler.h>
#include <kiln/progress.h>
#include <kiln/random.h>
#include <kiln/scoped.h>
#include <kiln/serialize.h>
#include <kiln/settings.h>
#include <kiln/shape.h>
#include <kiln/tensor.h>
#include <kiln/tensorboard.h>
#include <kiln/version.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

static_assert(KILN_VERSION_MAJOR * 10000 + KILN_VERSION_MINOR * 100 + KILN_VERSION_PATCH >= 100);

#define CHECK(...) note(static_cast<bool>(__VA_ARGS__), __LINE__, #__VA_ARGS__)

namespace released {
namespace {

using namespace kiln;
using Values = std::vector<double>;

int failures = 0;
std::string folder;

void note(bool holds, int line, const char* text) {
  if (holds) return;
  ++failures;
  std::cerr << "line " << line << ": " << text << '\n';
}

bool near(double value, double wanted) { return std::abs(value - wanted) <= 1e-4 * (1 + std::abs(wanted)); }
bool has(const Tensor& x, const Values& wanted) { return std::ranges::equal(x.to_vector<double>(), wanted, near); }
bool same(const Tensor& a, const Tensor& b) { return a.shape() == b.shape() && has(a, b.to_vector<double>()); }
bool shaped(const Tensor& x, const Shape& shape) { return x.shape() == shape; }
bool mentions(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }
Tensor counting(const Shape& shape) { return arange(shape.numel()).to(DType::Float32).reshape(shape); }

bool throws(FunctionRef<void()> call) {
  try {
    call();
  } catch (const Error& error) {
    return *static_cast<const std::runtime_error&>(error).what() != '\0';
  }
  return false;
}

void tensors() {
  Shape shape{2, 3};
  shape.push_back(4);
  shape.insert(0, 1);
  shape.erase(0);
  CHECK(shape.numel() == 24 && shape.back() == 4 && shape.slice(1, 3) == Shape({3, 4}) && Shape::kMaxRank >= 8);
  CHECK(to_string(Shape::filled(2, 5)) == "[5, 5]" && IntOrList(3).size() == 1 && Scalar(2).is_integer());
  CHECK(size_of(DType::Int64) == 8 && to_string(DType::UInt8) == "uint8" && dtype_of<double>() == DType::Float64);
  CHECK(is_floating_point(DType::Float32) && !is_floating_point(DType::Int8) && !Tensor().defined());

  const Tensor x = tensor({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}});
  CHECK(x.dtype() == DType::Float32 && x.dim() == 2 && x.size(-1) == 3 && x.numel() == 6 && x.is_contiguous());
  CHECK(has(x.t(), {1, 4, 2, 5, 3, 6}) && same(x.permute({1, 0}), x.transpose(0, 1)) && x[1][2].item() == 6);
  CHECK(has(x.slice(1, 0, 3, 2), {1, 3, 4, 6}) && has(x.narrow(1, 1, 1), {2, 5}) && has(x.select(1, 0), {1, 4}));
  CHECK(shaped(x.unsqueeze(0).expand({4, -1, -1}).flatten(1), {4, 6}) && shaped(x.view({1, -1}).squeeze(), {6}));
  CHECK(x.data()[4] == 5 && x.to(DType::Int64).to_vector<int64_t>()[5] == 6 && x.contiguous().is_same(x));
  const Tensor copy = x.clone();
  copy.mutable_data()[0] = 9;
  copy[1].copy_(x[0]);
  copy[0][1].fill_(7);
  copy[0][2].zero_().materialize();
  CHECK(has(copy, {9, 7, 0, 1, 2, 3}));
  std::ostringstream text;
  text << tensor({1, 2}) << shape;
  CHECK(text.str() == to_string(tensor({1, 2})) + "[2, 3, 4]" && mentions(text.str(), "tensor([1, 2]"));

  CHECK(zeros({1}, {DType::Float64, true}).requires_grad() && ones({1}, {.dtype = DType::Bool}).item<bool>());
  CHECK(has(full({2}, 3), {3, 3}) && has(arange(1, 7, 2), {1, 3, 5}) && has(linspace(0, 1, 3), {0, 0.5, 1}));
  CHECK(has(eye(2), {1, 0, 0, 1}) && shaped(eye(2, 3), {2, 3}) && shaped(empty({2, 0}), {2, 0}));
  CHECK(same(ones_like(x) + zeros_like(x), full_like(empty_like(x), 1)) && same(rand_like(x) * 0, randn_like(x) * 0));
  CHECK(has(sum(randperm(5)), {10}) && has(randint(3, 4, {1}), {3}) && has(randint(1, {1}), {0}));
  CHECK(all(uniform_(empty({9}), 2, 3) >= 2).item<bool>() && all(normal_(empty({9}), 50, 1) > 40).item<bool>());
  std::vector<float> memory{1, 2, 3, 4};
  CHECK(has(from_blob(memory.data(), {2}, {{2}, nullptr}), {1, 3}) && shaped(tensor(memory, {2, 2}), {2, 2}));
  CHECK(has(from_blob(memory.data(), DType::Float32, {1}), {1}));

  Eigen::MatrixXf matrix = Eigen::MatrixXf::Identity(2, 2);
  from_eigen(matrix)[0][1].fill_(5);
  as_mutable_eigen(copy)(0, 0) = 2;
  CHECK(matrix(0, 1) == 5 && as_eigen(x)(1, 0) == 4 && copy[0][0].item() == 2);

  Generator generator(3, 0);
  const GeneratorScope scope(generator);
  const Tensor first = rand({4});
  CHECK(default_generator().seed() == 3 && generator.position() > 0);
  generator = Generator(3);
  CHECK(equal(rand({4}), first) && generator.fork(1).uniform() < 1 && generator.take(1).below(5) < 5);
}

void arithmetic() {
  const Tensor x = tensor({1.0, 4.0});
  CHECK(has((x + 1) * x - x / 2, {1.5, 18}) && has(-x, {-1, -4}) && has(2 - x, {1, -2}));
  CHECK(has(div(mul(sub(add(x, x), 1), 2), 4), {0.5, 3.5}) && has(pow(x, 2), {1, 16}) && has(sqrt(x), {1, 2}));
  CHECK(same(exp(log(abs(neg(x)))), x) && has(maximum(x, 2), {2, 4}) && has(minimum(x, 2), {1, 2}));
  CHECK(has(clamp(x, 2), {2, 4}) && has(clamp(x, {}, 3), {1, 3}) && has(where(x > 2, x, 0), {0, 4}));
  Tensor y = x.clone();
  y += 1;
  y *= 2;
  y -= x;
  y /= 3;
  CHECK(has(y, {1, 2}) && has(div_(mul_(sub_(add_(y, 2), 1), 4), 2), {4, 6}));
  CHECK(has(clamp_(log_(exp_(abs_(neg_(sqrt_(pow_(y, 2)))))), 0, 5), {4, 5}));
  CHECK(equal(x == 1, eq(x, 1)) && equal(x != 1, ne(x, 1)) && equal(x < 2, lt(x, 2)) && equal(x <= 1, le(x, 1)));
  CHECK(has(logical_and(gt(x, 0), ge(x, 4)), {0, 1}) && has(logical_or(isnan(x), logical_not(isinf(x))), {1, 1}));
  CHECK(any(isfinite(x)).item<bool>() && allclose(x, x + 0.1, {0, 0.2, false}) &&
        !allclose(x, x + 0.1, {.atol = 0.05}));
  CHECK(throws([&] { x + ones({3}); }));

  const Tensor m = counting({2, 3});
  CHECK(has(sum(m), {15}) && shaped(sum(m, 1, {true}), {2, 1}) && has(mean(m, {0, 1}, {.keepdim = true}), {2.5}));
  CHECK(has(amax(m, 0), {3, 4, 5}) && has(amin(m), {0}) && has(argmax(m, 1), {2, 2}) && has(argmin(m), {0}));
  CHECK(has(var(m, 1), {1, 1}) && has(kiln::std(m, 0, {0, true}), {1.5, 1.5, 1.5}) && has(norm(m, 1), {15}));
  CHECK(has(matmul(m, m.t()), {5, 14, 14, 50}) && has(linear(m, ones({1, 3}), ones({1})), {4, 13}));
  CHECK(shaped(cat({m, m}, 1), {2, 6}) && shaped(stack({m, m}), {2, 2, 3}) && has(chunk(m, 3, 1)[2], {2, 5}));
  CHECK(split(m, 2, 1).size() == 2 && has(split(m, std::vector<int64_t>{1, 2}, 1)[0], {0, 3}));
  CHECK(has(embedding(tensor({1}), m, {0}), {3, 4, 5}) && has(index_select(m, 1, tensor({2})), {2, 5}));
  CHECK(has(gather(m, 1, tensor({2, 0}).reshape({2, 1})), {2, 3}) && has(one_hot(tensor({1}), 3), {0, 1, 0}));
  CHECK(has(flip(x, 0), {4, 1}) && has(masked_fill(x, x > 2, 0), {1, 0}) && same(tril(m) + triu(m, 1), m));
  const auto [values, indices] = topk(m, 1, {1, false});
  CHECK(has(values, {0, 3}) && has(indices, {0, 0}) && has(sort(x, {0, true}).values, {4, 1}));
}

void activations_and_losses() {
  const Tensor x = tensor({-1.0, 2.0});
  const auto agree = [&](const Values& wanted, const Tensor& result, const Tensor& in_place, nn::Module&& layer) {
    return has(result, wanted) && has(in_place, wanted) && has(layer(x.clone()), wanted);
  };
  CHECK(agree({0, 2}, relu(x), relu_(x.clone()), nn::ReLU({true})));
  CHECK(agree({0, 2}, relu6(x), relu6_(x.clone()), nn::ReLU6({.inplace = false})));
  CHECK(agree({0, 1}, hardtanh(x, {0, 1}), hardtanh_(x.clone(), {.min_val = 0}), nn::Hardtanh({0, 1, true})));
  CHECK(agree({-0.5, 2}, leaky_relu(x, {0.5}), leaky_relu_(x.clone(), {.negative_slope = 0.5}),
              nn::LeakyReLU({0.5, true})));
  CHECK(agree({-1.26424, 2}, elu(x, {2}), elu_(x.clone(), {.alpha = 2}), nn::ELU({2, true})));
  CHECK(agree({-0.26894, 1.76159}, silu(x), silu_(x.clone()), nn::SiLU()));
  CHECK(agree({-0.30340, 1.94396}, mish(x), mish_(x.clone()), nn::Mish()));
  CHECK(agree({0.26894, 0.88080}, sigmoid(x), sigmoid_(x.clone()), nn::Sigmoid()));
  CHECK(agree({-0.76159, 0.96403}, tanh(x), tanh_(x.clone()), nn::Tanh()));
  CHECK(agree({-0.33333, 1.66667}, hardswish(x), hardswish_(x.clone()), nn::Hardswish()));
  CHECK(agree({0.33333, 0.83333}, hardsigmoid(x), hardsigmoid_(x.clone()), nn::Hardsigmoid()));
  CHECK(has(gelu(x), {-0.15866, 1.95450}) && same(gelu(x, {"tanh"}), nn::GELU({.approximate = "tanh"})(x)));
  CHECK(has(softplus(x, {2, 20}), {0.06346, 2.00907}) && same(softplus(x), nn::Softplus()(x)));
  CHECK(has(softmax(x, 0), {0.04743, 0.95257}) && same(log_softmax(x, 0), log(nn::Softmax(0)(x))));
  CHECK(has(prelu(x, tensor({0.5})), {-0.5, 2}) && has(nn::PReLU(1, {0.5})(x), {-0.5, 2}));
  CHECK(same(dropout(x, {0.5, false}), x) && has(dropout_(x.clone(), {.p = 1}), {0, 0}));
  CHECK(has(sum(dropout1d(ones({1, 2, 2}), {1})) + sum(dropout2d(ones({1, 1, 2, 2}), {1})), {0}));
  CHECK(has(sum(dropout3d(ones({1, 1, 1, 1, 2}), {0})), {2}) && has(nn::Dropout(1, {false})(x), {0, 0}));

  const Tensor logits = x.unsqueeze(0);
  const Tensor label = tensor({0});
  const Tensor zero = zeros({2});
  const Tensor half = full({2}, 0.5);
  CHECK(has(cross_entropy(logits, label), {3.04859}) && has(nn::CrossEntropyLoss()(logits, label), {3.04859}));
  CHECK(has(cross_entropy(logits, label, {full({2}, 2.0), -100, "sum", 0.5}), {4.59717}));
  CHECK(has(nll_loss(nn::LogSoftmax(1)(logits), label, {{}, -100, "none"}), {3.04859}));
  CHECK(has(nn::NLLLoss({.reduction = "sum"})(logits, label), {1}));
  CHECK(has(mse_loss(x, zero, {"sum"}), {5}) && has(nn::MSELoss()(x, zero), {2.5}));
  CHECK(has(l1_loss(x, zero), {1.5}) && has(nn::L1Loss({.reduction = "none"})(x, zero), {1, 2}));
  CHECK(has(smooth_l1_loss(x, zero, {"sum", 2}), {1.25}) && has(nn::SmoothL1Loss()(x, zero), {1}));
  CHECK(has(huber_loss(x, zero, {"sum", 2}), {2.5}) && has(nn::HuberLoss({.delta = 1})(x, zero), {1}));
  CHECK(has(binary_cross_entropy(half, zero, {half, "sum"}), {0.69315}) && has(nn::BCELoss()(half, zero), {0.69315}));
  CHECK(has(binary_cross_entropy_with_logits(zero, ones({2}), {{}, "sum", half}), {0.69315}));
  CHECK(has(nn::BCEWithLogitsLoss()(zero, zero), {0.69315}));
  CHECK(has(kl_div(zero, half, {"sum", false}), {-0.69315}) && has(nn::KLDivLoss({"sum", true})(x, x), {0}));
}

void spatial_operators() {
  const Tensor line = counting({1, 1, 4});
  const Tensor image = counting({1, 1, 2, 2});
  const Tensor volume = counting({1, 1, 2, 2, 2});
  CHECK(has(conv1d(line, ones({1, 1, 2}), ones({1}), {2, 1, 1, 1}), {1, 4, 4}));
  CHECK(has(conv2d(image, ones({1, 1, 3, 3}), {}, {.padding = "same"}), {6, 6, 6, 6}));
  CHECK(has(conv3d(volume, ones({1, 1, 2, 2, 2})), {28}) && Padding({1, 2}).amounts().size() == 2);
  CHECK(has(conv_transpose1d(line, ones({1, 1, 1}), {}, {2, 0, 1, 1, 1}), {0, 0, 1, 0, 2, 0, 3, 0}));
  CHECK(has(conv_transpose2d(image, ones({1, 1, 2, 2}), {}, {.padding = 1}), {6}));
  CHECK(same(conv_transpose3d(volume, ones({1, 1, 1, 1, 1})), volume));
  CHECK(has(max_pool1d(line, 3, {2, 0, 1, true}), {2, 3}) &&
        has(avg_pool1d(line, 2, {2, 1, false, false}), {0, 1.5, 3}));
  CHECK(has(max_pool2d(image, {1, 2}), {1, 3}) && has(avg_pool2d(image, 2, {.stride = 1}), {1.5}));
  CHECK(has(max_pool3d(volume, 2), {7}) && has(avg_pool3d(volume, 2), {3.5}));
  CHECK(has(adaptive_avg_pool1d(line, 2), {0.5, 2.5}) && has(adaptive_avg_pool2d(image, {1, 2}), {1, 2}));
  CHECK(has(adaptive_avg_pool3d(volume, 1), {3.5}) && has(nn::AdaptiveAvgPool3d(1)(volume), {3.5}));
  CHECK(has(nn::MaxPool1d(4)(line) + nn::AvgPool1d(4)(line) + nn::AdaptiveAvgPool1d(1)(line), {6}));
  CHECK(has(nn::MaxPool2d(2)(image) + nn::AvgPool2d(2)(image) + nn::AdaptiveAvgPool2d(1)(image), {6}));
  CHECK(has(nn::MaxPool3d(2, {.ceil_mode = true})(volume) + nn::AvgPool3d(2)(volume), {10.5}));
  CHECK(has(interpolate(line, {2, {}, "linear", true}), {0, 3}));
  CHECK(shaped(nn::Upsample({.scale_factor = {1, 2}, .mode = "bilinear"})(image), {1, 1, 2, 4}));
  CHECK(has(pad(line, {1, -2}, {"constant", 9}), {9, 0, 1}) && has(nn::ConstantPad1d({1, -2}, 9)(line), {9, 0, 1}));
  CHECK(has(nn::ReflectionPad1d({1, 0})(line), {1, 0, 1, 2, 3}) &&
        has(nn::CircularPad1d({1, 0})(line), {3, 0, 1, 2, 3}));
  CHECK(has(sum(nn::ZeroPad2d(1)(image)), {6}) && has(sum(nn::ReplicationPad3d(1)(volume)), {224}));

  const Tensor pair = tensor({1.0, 3.0});
  const Tensor running_mean = zeros({1});
  CHECK(has(batch_norm(pair.reshape({2, 1}), running_mean, ones({1}), {}, {}, {true, 0.5, 3, nullptr}), {-0.5, 0.5}));
  CHECK(has(running_mean, {1}) && has(layer_norm(pair, 2, {}, {}, {3}), {-0.5, 0.5}));
  CHECK(has(group_norm(pair.reshape({1, 2}), 1, pair, pair, {.eps = 3}), {0.5, 4.5}));
  CHECK(has(local_response_norm(pair.reshape({1, 2, 1}), 1, {1, 1, 1}), {0.5, 0.3}));
  CHECK(has(nn::LocalResponseNorm(1, {.alpha = 1, .beta = 1})(pair.reshape({1, 2, 1})), {0.5, 0.3}));
  const Tensor rows = pair.reshape({1, 2, 1});
  CHECK(has(scaled_dot_product_attention(rows * 0, rows, rows, {{}, 0, true, 1.0}), {1, 2}));
}

Tensor cube(const Tensor& x) {
  return autograd::apply(
      "cube", {x},
      [&](autograd::ForwardContext& context) {
        if (context.needs_input_grad(0)) context.save_for_backward({x});
        return x * x * x;
      },
      [](const autograd::BackwardContext& context, const Tensor& grad) {
        return std::vector{context.needs_input_grad(0) ? 3 * grad * pow(context.saved(0), 2) : Tensor()};
      });
}

void gradients() {
  const Tensor x = tensor({1.0, 2.0}).requires_grad_();
  const Tensor y = cube(x);
  y.retain_grad();
  sum(y).backward({.retain_graph = true});
  y.backward(ones({2}), BackwardOptions{true});
  CHECK(has(x.grad(), {6, 24}) && has(y.grad(), {2, 2}) && x.is_leaf() && !y.detach().requires_grad());
  CHECK(mentions(make_dot(y, {{"x", x}}), "cube"));
  const Tensor unused = zeros({1}, {.requires_grad = true});
  const std::vector<Tensor> grads = autograd::grad({y}, {x, unused}, {{full({2}, 2.0)}, false, true});
  CHECK(has(grads[0], {6, 24}) && !grads[1].defined());
  x.set_grad({});
  {
    const NoGradGuard no_grad;
    CHECK(!is_grad_enabled() && !(x * 2).requires_grad());
    const GradModeGuard grad_mode(true);
    CHECK((x * 2).requires_grad());
  }
  const GradcheckResult result = gradcheck(cube, {x}, {1e-6, 0, 1e-4, 16, 1});
  CHECK(result && result.passed && result.checked == 2 && !to_string(result).empty());
  CHECK(!gradcheck([](const Tensor& a) { return a * a.detach(); }, {x}, {.max_elements = 2}));
  CHECK(HasCorrectGradients({x}).MatchAndExplain(nn::Linear(2, 2), nullptr));
}

struct Residual : nn::Module {
  nn::Conv2d& conv = add("conv", nn::Conv2d(2, 2, 3, {1, 1, 1, 1, false}));
  nn::BatchNorm2d& bn = add("bn", nn::BatchNorm2d(2, {1e-5, 0.1, true, true}));
  nn::Linear& head = add("head", nn::Linear(2, 5, {true}));
  Tensor& gain = add_parameter("gain", ones({1}));
  Tensor& calls = add_buffer("calls", zeros({}));
  int switches = 0;

  Tensor forward(Tensor x) override { return head(mean(relu(bn(conv(x)) + x), {2, 3})) * gain; }
  void train(bool mode) override {
    ++switches;
    Module::train(mode);
  }
};

struct Difference : nn::Module {
  Tensor operator()(const Tensor& a, const Tensor& b) {
    const CallScope scope(*this, {&a, &b});
    return a - b;
  }
};

void modules() {
  Residual model;
  model.head = nn::Linear(2, 3);
  const Tensor x = randn({4, 2, 5, 5});
  sum(model(x)).backward();
  CHECK(model.gain.grad().defined() && model.bn.num_batches_tracked.item<int64_t>() == 1);
  CHECK(model.parameters().size() == 6 && model.named_parameters()[1].first == "conv.weight");
  CHECK(model.buffers().size() == 4 && model.named_buffers()[0].first == "calls" && model.children().size() == 3);
  CHECK(model.modules().size() == 4 && model.named_modules()[2].first == model.named_children()[1].first);
  CHECK(model.conv.options().groups == 1 && model.bn.options().affine && !model.conv.bias.defined());
  model.zero_grad();
  model.eval();
  CHECK(model.switches == 1 && !model.bn.is_training() && mentions(nn::summary(model, x), "Conv2d"));
  CHECK(mentions(nn::summary(model), "head"));

  save(model.state_dict(), folder + "/model", {{"by", "me"}});
  Residual other;
  CHECK(throws([&] { other.load_state_dict(load(folder + "/model")); }));
  const nn::IncompatibleKeys keys = other.load_state_dict(load(folder + "/model"), {false});
  CHECK(keys.mismatched_keys.size() == 2 && keys.missing_keys.empty() && keys.unexpected_keys.empty());
  CHECK(equal(other.conv.weight, model.conv.weight) && load_metadata(folder + "/model").at("by") == "me");

  const Tensor expected = model(x).detach();
  nn::quantize(model, {x}, {{"head"}});
  CHECK(model.conv.is_quantized() && !model.head.is_quantized() && model.conv.weight.dtype() == DType::Int8);
  CHECK(allclose(model(x), expected, {.atol = 0.05}) && shaped(model.conv.weight_scale, {2}));
  other.head = nn::Linear(2, 3);
  nn::load_quantized(other, model.state_dict());
  CHECK(same(other(x), model(x)) && same(other.conv.input_scale, model.conv.input_scale));
  nn::Linear single(5, 2);
  nn::quantize(single, [&] { single(ones({1, 5})); });
  CHECK(single.input_zero_point.item<int64_t>() == 0);

  Difference difference;
  difference.set_shape_limit(2);
  CHECK(has(difference(ones({1}), ones({1})), {0}) && difference.shapes_held() == 1);

  nn::Sequential layers = nn::Sequential{nn::Flatten(), nn::Linear(50, 4)} + nn::Sequential{nn::Identity()};
  layers.push_back(std::make_shared<nn::Lambda>([](Tensor y) { return y * 2; }));
  layers.replace(2, nn::Unflatten(1, {2, 2}));
  layers.to(DType::Float64);
  layers.requires_grad_(false);
  CHECK(shaped(layers(x.to(DType::Float64)), {4, 2, 2}) && !layers.at<nn::Linear>(1).weight.requires_grad());
  nn::ModuleList list{nn::ReLU(), nn::Dropout1d()};
  list.extend(nn::ModuleList{nn::Dropout2d(), nn::Dropout3d()});
  for (nn::Module& layer : list) layer.eval();
  CHECK(list.size() == 4 && !list[-1].is_training());
  nn::ModuleDict heads;
  heads.add("a", nn::Tanh());
  heads.replace("a", nn::Linear(1, 1));
  CHECK(heads.contains("a") && heads.keys().size() == 1 && &heads["a"] == &heads.at<nn::Linear>("a"));
}

void layers_and_initializers() {
  CHECK(shaped(nn::Conv1d(2, 4, 3, {.stride = 2, .groups = 2})(ones({1, 2, 7})), {1, 4, 3}));
  CHECK(shaped(nn::Conv3d(1, 2, {1, 2, 3})(ones({1, 1, 3, 3, 3})), {1, 2, 3, 2, 1}));
  CHECK(shaped(nn::ConvTranspose1d(1, 2, 2, {2, 0, 1, 1, false, 1})(ones({1, 1, 3})), {1, 2, 7}));
  CHECK(shaped(nn::ConvTranspose2d(1, 2, 2).weight, {1, 2, 2, 2}) && shaped(nn::ConvTranspose3d(1, 2, 1).bias, {2}));
  CHECK(has(nn::BatchNorm1d(1, {.eps = 3, .momentum = std::nullopt})(tensor({1.0, 3.0}).reshape({2, 1})), {-0.5, 0.5}));
  CHECK(has(nn::BatchNorm3d(1).running_var, {1}) && !nn::LayerNorm(2, {1e-5, true, false}).bias.defined());
  CHECK(!nn::GroupNorm(1, 2, {1e-5, false}).weight.defined());
  CHECK(has(nn::Embedding(3, 2, {.padding_idx = 1})(tensor({1})), {0, 0}));

  const Tensor tokens = randn({2, 3, 4});
  nn::MultiheadAttention attention(4, 2, {0, true, std::nullopt, std::nullopt, true});
  const auto [output, weights] = attention(tokens, tokens, tokens, {{}, true, {}, false, false});
  CHECK(same(output, attention(tokens)) && shaped(weights, {2, 2, 3, 3}) && shaped(attention.in_proj_weight, {12, 4}));
  nn::TransformerEncoderLayer encoder(4, 2, {8, 0, "gelu", 1e-5, true, true, true});
  CHECK(same(encoder(tokens, {{}, {}, true}).narrow(1, 0, 1), encoder(tokens.narrow(1, 0, 1))));
  CHECK(shaped(encoder.linear1.weight, {8, 4}) && shaped(encoder.self_attn.out_proj.bias, {4}));

  namespace init = nn::init;
  const Tensor w = empty({4, 4});
  const auto within = [](const Tensor& x, double bound) { return amax(abs(x)).item() <= bound; };
  CHECK(has(sum(init::constant_(w, 2)), {32}) && has(sum(init::ones_(w)), {16}) && within(init::zeros_(w), 0));
  CHECK(same(init::eye_(w), eye(4)) && near(init::calculate_gain("leaky_relu", 1), 1));
  CHECK(within(init::uniform_(w, -1, 1), 1) && within(init::normal_(w, 0, 0.01), 0.1));
  CHECK(within(init::trunc_normal_(w, {0, 1, -0.5, 0.5}), 0.5) && within(init::xavier_uniform_(w), 0.87));
  CHECK(within(init::kaiming_uniform_(w, {0, "fan_out", "relu"}), 1.23) && within(init::xavier_normal_(w, 0.01), 0.1));
  CHECK(within(init::kaiming_normal_(w, {.a = 100}), 0.1));
  init::orthogonal_(w);
  CHECK(same(matmul(w, w.t()), eye(4)));
}

class SummingDescent : public optim::Optimizer {
 public:
  explicit SummingDescent(std::vector<Tensor> params) : Optimizer("SummingDescent", {{"lr", 1}}, {"step", "total"}) {
    add_param_group(std::move(params));
  }

 protected:
  // Only from its second step on does a parameter have a total.
  void update(const std::vector<Job>& jobs) override {
    for (const Job& job : jobs) {
      if (job.count_step() > 1) (*job.state)["total"] = job.grad * 2;
      job.param -= (*job.group)["lr"] * job.grad;
    }
  }
  void check(const optim::ParamGroup& group) const override {
    Optimizer::check(group);
    if (group["lr"] > 10) throw Error(name() + ": too fast");
  }
};

class Harmonic : public optim::LRScheduler {
 public:
  explicit Harmonic(optim::Optimizer& optimizer) : LRScheduler(optimizer) { move_to(0); }
  Harmonic(optim::Optimizer& optimizer, double base) : LRScheduler(optimizer, {base}) { move_to(0); }

  StateDict state_dict() const override { return LRScheduler::state_dict(); }
  void load_state_dict(const StateDict& state) override { LRScheduler::load_state_dict(state); }

 private:
  void apply(optim::ParamGroup& group, double base_lr, int64_t step) const override {
    group["lr"] = base_lr / static_cast<double>(step + 1);
  }
};

template <class Optimizer, class Options>
double after_one_step(const Options& options) {
  const Tensor weight = ones({1}, {.requires_grad = true});
  Optimizer optimizer({weight}, options);
  sum(2 * weight).backward();
  optimizer.step();
  optimizer.zero_grad();
  return weight.item();
}

template <class Make>
double rate_after(int steps, const Make& make) {
  optim::SGD optimizer({zeros({1})}, {.lr = 1});
  auto schedule = make(optimizer);
  while (schedule.last_epoch() < steps) schedule.step();
  schedule.load_state_dict(schedule.state_dict());
  return schedule.get_last_lr()[0];
}

void optimizers() {
  using namespace optim;
  CHECK(near(after_one_step<SGD>(SGDOptions{0.1, 0.5, 0, 1, true, false}), 0.55));
  CHECK(near(after_one_step<Adam>(AdamOptions{0.1, {0.9, 0.99}, 1e-8, 1, true, true, true}), 1));
  CHECK(near(after_one_step<AdamW>(AdamWOptions{0.1, {0.9, 0.99}, 1e-8, 1, false, false}), 0.8));
  CHECK(near(after_one_step<RMSprop>(RMSpropOptions{0.1, 0.75, 1e-8, 0, 0.5, false, false}), 0.8));

  CHECK(near(rate_after(2, [](Optimizer& o) { return StepLR(o, 2, {0.5}); }), 0.5));
  CHECK(near(rate_after(3, [](Optimizer& o) { return MultiStepLR(o, {1, 3}, {.gamma = 0.5}); }), 0.25));
  CHECK(near(rate_after(2, [](Optimizer& o) { return ExponentialLR(o, 0.5); }), 0.25));
  CHECK(near(rate_after(1, [](Optimizer& o) { return LinearLR(o, {0.5, 1, 2}); }), 0.75));
  CHECK(near(rate_after(1, [](Optimizer& o) { return CosineAnnealingLR(o, 2, {0.5}); }), 0.75));
  CHECK(near(rate_after(4, [](Optimizer& o) { return CosineAnnealingWarmRestarts(o, 2, {2, 0}); }), 0.5));
  CHECK(near(rate_after(2, [](Optimizer& o) { return LambdaLR(o, [](int64_t step) { return step + 1; }); }), 3));
  CHECK(near(
      rate_after(1, [](Optimizer& o) { return OneCycleLR(o, 2, 6, {0.5, "linear", true, 0.8, 0.9, 4, 10, false}); }),
      1.25));
  CHECK(near(rate_after(1, [](Optimizer& o) { return Harmonic(o, 8); }), 4));
  CHECK(near(rate_after(5, [](Optimizer& o) { return SequentialLR(o, {LinearLR(o), Harmonic(o)}, {2}); }), 0.25));

  const Tensor a = zeros({2}, {.requires_grad = true});
  SummingDescent optimizer({a});
  optimizer.add_param_group({zeros({1})}, {{"lr", 4}});
  optimizer.param_groups()[0]["lr"] = 2;
  a.set_grad(tensor({6.0, 8.0}));
  CHECK(has(nn::utils::clip_grad_norm_({a}, 5, {2, true}), {10}));
  nn::utils::clip_grad_value_({a}, 3.5);
  optimizer.step();
  optimizer.load_state_dict(optimizer.state_dict());
  CHECK(has(a, {-6, -7}) && optimizer.state_dict().at("state.0.step").item<int64_t>() == 1);
  CHECK(optimizer.param_groups()[0].contains("lr") && optimizer.param_groups()[0].params()[0].is_same(a));
  CHECK(throws([&] { optimizer.add_param_group({zeros({1})}, {{"lr", 11}}); }));
  ReduceLROnPlateau plateau(optimizer, {"min", 0.5, 0, 1e-4, "rel", 0, 1.5, 1e-8});
  plateau.step(1);
  plateau.step(1);
  plateau.load_state_dict(plateau.state_dict());
  CHECK(plateau.last_epoch() == 2 && plateau.get_last_lr() == Values({1.5, 2}) && optimizer.learning_rates()[1] == 2);
}

struct Squares {
  int64_t size() const { return 6; }
  std::pair<Tensor, int64_t> get(int64_t index) const { return {full({1}, static_cast<double>(index)), index * index}; }
};

struct Doubles {
  size_t size() const { return 8; }
  data::Sample get(int64_t index) const {
    const Tensor input = full({1}, static_cast<double>(index) / 8);
    return {input, input * 2};
  }
};

void datasets() {
  static_assert(data::Dataset<Squares>);
  const data::AnyDataset squares = Squares();
  const auto [input, target] = data::Transformed(data::Subset(squares, {3}), [](Tensor x) { return -x; }).get(0);
  CHECK(has(input, {-3}) && has(target, {9}) && data::ConcatDataset({squares, squares}).size() == 12);
  CHECK(data::random_split(squares, {4, 2})[1].size() == 2 && data::random_split(squares, {0.5, 0.5})[0].size() == 3);
  const data::TensorDataset rows(counting({3, 2}), arange(3));
  CHECK(has(rows.get(1).input, {2, 3}) && rows.inputs().size(0) == rows.targets().size(0));

  data::DataLoader loader(squares, {4, false, 2, true, 1, 7, false});
  CHECK(loader.size() == 1 && loader.dataset_size() == 6 && has(loader.peek().target, {0, 1, 4, 9}));
  for (const data::Sample& batch : loader) CHECK(shaped(batch.input, {4, 1}) && loader.batch() == 1);
  CHECK(loader.epoch() == 1 && !loader.sharded() && loader.share() == 1);
  loader.seek(5);
  CHECK(loader.state_dict().at("epoch").item<int64_t>() == 5);

  const auto idx = [](const std::string& name, const std::vector<char>& sizes, int values) {
    std::ofstream file(folder + "/" + name, std::ios::binary);
    file << '\0' << '\0' << '\10' << static_cast<char>(sizes.size());
    for (const char size : sizes) file << '\0' << '\0' << '\0' << size;
    file << std::string(values, '\3');
  };
  idx("t10k-images-idx3-ubyte", {2, 28, 28}, 2 * 28 * 28);
  idx("t10k-labels-idx1-ubyte", {2}, 2);
  CHECK(has(data::read_idx(folder + "/t10k-labels-idx1-ubyte", {100}), {3, 3}));
  CHECK(data::MNIST(folder, {false}).size() == 2 && data::FashionMNIST(folder, {.train = false}).size() == 2);
  std::ofstream(folder + "/ten") << std::string(3073, '\1');
  std::ofstream(folder + "/hundred") << std::string(3074, '\2');
  CHECK(has(data::read_cifar10(folder + "/ten").target, {1}) &&
        has(data::read_cifar100(folder + "/hundred").target, {2}));
  CHECK(throws([] { data::read_npy(folder + "/ten", {.max_bytes = 10}); }));
  CHECK(throws([] { data::CIFAR10(folder); }) && throws([] { data::CIFAR100(folder); }));
}

void images() {
  using namespace transforms;
  const Tensor picture = counting({3, 4, 6}).to(DType::UInt8);
  std::filesystem::create_directories(folder + "/photos/cat");
  write_png(picture, folder + "/photos/cat/a.png");
  write_jpeg(picture, folder + "/photos/cat/b.jpg", 90);
  save_image(stack({picture, picture}), folder + "/grid.png", {.padding = 1});
  CHECK(equal(read_image(folder + "/photos/cat/a.png"), picture));
  CHECK(shaped(read_image(folder + "/grid.png", {ImageMode::Gray, true, 1000}), {1, 6, 15}));
  CHECK(shaped(make_grid(ones({2, 1, 2, 2}), {1, 0, false, false, 0}), {3, 4, 2}));
  std::ostringstream bytes;
  bytes << std::ifstream(folder + "/photos/cat/b.jpg", std::ios::binary).rdbuf();
  CHECK(shaped(decode_image(bytes.str(), {.mode = ImageMode::RGBA}), {4, 4, 6}));
  const data::ImageFolder photos(folder + "/photos", {CenterCrop(2), {"ant", "cat"}, true, {ImageMode::RGB}});
  CHECK(photos.size() == 2 && photos.classes()[1] == "cat" && photos.samples()[0].label == 1);
  CHECK(has(photos.get(0).input[0], {8, 9, 14, 15}));

  CHECK(has(Compose({ToTensor(), Normalize({0.5}, {0.25})})(full({1, 1, 1}, 255).to(DType::UInt8)), {2}));
  CHECK(has(Resize({1, 2}, {"nearest"})(counting({1, 4})), {0, 2}) && shaped(Resize(2)(picture), {3, 2, 3}));
  CHECK(shaped(RandomCrop(5, {1, true, 0, "edge"})(picture), {3, 5, 5}));
  CHECK(shaped(RandomResizedCrop(3, {{0.5, 1}, {1, 1}, "bicubic"})(picture), {3, 3, 3}));
  CHECK(equal(RandomHorizontalFlip(1)(RandomVerticalFlip(1)(picture)), flip(picture, {1, 2})));
  CHECK(amax(RandomErasing({1, {0.2, 0.2}, {1, 1}, 200})(picture)).item() == 200);
}

struct OwnPart {
  StateDict state_dict() const { return {{"value", value}}; }
  void load_state_dict(const StateDict& state) { value = state.at("value"); }

  Tensor value = ones({1});
};

void training() {
  distributed::init({60});
  CHECK(distributed::rank() == 0 && distributed::world_size() == 1 && shaped(distributed::shard(ones({3})), {3}));
  const Tensor total = ones({1});
  distributed::all_reduce(total, distributed::ReduceOp::Avg);
  distributed::broadcast(total, 0);
  distributed::barrier();
  CHECK(has(total, {1}) && distributed::all_reduce(2.0, distributed::ReduceOp::Max) == 2);

  nn::Linear model(1, 1, {.bias = false});
  optim::SGD optimizer(model.parameters(), {.lr = 0.5, .momentum = 0.5});
  optim::ExponentialLR schedule(optimizer, 0.99);
  data::DataLoader loader(Doubles(), {.batch_size = 4, .shuffle = true, .num_workers = 0, .seed = 1, .sharded = true});
  distributed::DataParallel parallel(model, loader, {false, true, 1});
  parallel.set_share(1);
  int64_t steps = 0;
  double best = 1;
  OwnPart own;
  Checkpoint checkpoint;
  checkpoint.track("model", model).track("optimizer", optimizer).track("schedule", schedule).track("loader", loader);
  checkpoint.track("steps", steps).track("best", best).track("own", own).expect("size", "small");
  CHECK(!checkpoint.load_if_exists(folder + "/checkpoint"));
  SummaryWriter writer(folder + "/log", {0, false});
  ProgressBar progress("training", 60, {0, true});
  while (loader.epoch() < 30) {
    for (auto [inputs, targets] : loader) {
      const auto local = parallel.no_sync(false);
      optimizer.zero_grad();
      const Tensor loss = mse_loss(model(inputs), targets);
      loss.backward();
      optimizer.step();
      schedule.step();
      writer.add_scalar("loss", loss, ++steps);
      progress.update({{"loss", loss.item()}});
      if (steps == 3) checkpoint.save(folder + "/checkpoint");
    }
  }
  writer.add_scalar("best", best, steps);
  writer.add_image("one", ones({3, 2, 2}), steps);
  writer.add_images("two", ones({2, 3, 2, 2}), steps);
  CHECK(has(model.weight, {2}) && !std::filesystem::is_empty(folder + "/log"));
  own.value = zeros({1});
  checkpoint.load(folder + "/checkpoint");
  CHECK(steps == 3 && loader.epoch() == 1 && loader.batch() == 1 && schedule.last_epoch() == 3 && has(own.value, {1}));
}

struct ThreadCount : Scoped {
  explicit ThreadCount(int count) { set_num_threads(count); }
  ~ThreadCount() { set_num_threads(before); }

  int before = get_num_threads();
};

void settings() {
  const ThreadCount threads(2);
  CHECK(get_num_threads() == 2);
  set_flush_denormal(false);
  const Tensor x = randn({2, 16, 8, 8});
  const Tensor w = randn({16, 16, 3, 3}) / 12;
  const Tensor expected = relu(conv2d(x, w)).clone();
  for (const bool on : {false, true}) {
    set_onednn_enabled(on);
    set_fusion_enabled(on);
    set_winograd_enabled(on);
    CHECK(onednn_enabled() == on && fusion_enabled() == on && winograd_enabled() == on);
    CHECK(same(relu(conv2d(x, w)), expected));
  }
  set_checks({true, true});
  CHECK(checks().nan && checks().reference && throws([] { log(-ones({1})); }));
  set_checks({.nan = false});

  const size_t limit = pool::limit();
  pool::set_limit(1 << 20);
  pool::release();
  const pool::Stats memory = pool::stats();
  CHECK(pool::limit() == 1 << 20 && memory.idle_bytes == 0 && memory.used_bytes <= memory.peak_used_bytes);
  pool::set_limit(limit);

  cache::set_limit(cache::kUnbounded);
  CHECK(cache::limit() == cache::kUnbounded);
  cache::set_limit(cache::kDefaultLimit);
  cache::set_bypass({});
  cache::clear();
  cache::reset_stats();
  const cache::Stats sum = cache::total();
  CHECK(sum.hits + sum.misses + sum.evictions + sum.entries == 0 && sum.hit_rate() == 0 && sum.creation_seconds == 0);
  cache::ShapeLimit shapes(1);
  const std::vector<int64_t> key{2, 16};
  const cache::ShapeScope scope(shapes, key);
  profiler::start();
  conv2d(x, w, {}, {.stride = 2}).materialize();
  profiler::stop();
  profiler::write_trace(folder + "/trace.json");
  CHECK(!profiler::table().empty() && std::filesystem::exists(folder + "/trace.json"));
  CHECK(shapes.shapes_held() == 1 && !cache::report().empty());
  for (const cache::Stats& one : cache::stats()) CHECK(!one.op.empty() && one.entries <= one.largest);
}

}  // namespace
}  // namespace released

int main() {
  using namespace released;
  folder = std::filesystem::temp_directory_path() / "kiln-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 2;
  for (const auto part : {tensors, arithmetic, activations_and_losses, spatial_operators, gradients, modules,
                          layers_and_initializers, optimizers, datasets, images, training, settings}) {
    kiln::manual_seed(0);
    part();
  }
  std::filesystem::remove_all(folder);
  return failures == 0 ? 0 : 1;
}
