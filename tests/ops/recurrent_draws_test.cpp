// The recurrent kernels against the cells in float64, and the caches of oneDNN's.

#include <gmock/gmock.h>
#include <kiln/cache.h>
#include <kiln/recompute.h>

#include <cmath>

#include "draws.h"
#include "memory_use.h"

namespace kiln::draws {
namespace {

enum class Kind : uint8_t { Tanh, Relu, Gru, Lstm, ProjectedLstm };

/// One layer, whose directions share their weights.
struct Network {
  Kind kind = Kind::Lstm;
  int64_t steps = 4;
  int64_t batch = 3;
  int64_t inputs = 5;
  int64_t hidden = 6;
  bool has_bias = true;
  RecurrentOptions options;

  Tensors arguments() const {
    const int64_t rows = hidden * std::array{1, 1, 3, 4, 4}.at(static_cast<size_t>(kind));
    const int64_t outputs = kind == Kind::ProjectedLstm ? (hidden + 1) / 2 : hidden;
    const int64_t directions = options.bidirectional ? 2 : 1;
    const auto weight = [](const Shape& shape) {
      return (randn(shape) * (0.5 / std::sqrt(shape.back()))).requires_grad_(!one_in(6));
    };
    return {argument({steps, batch, inputs}),
            argument({directions, batch, outputs}),
            argument({directions, batch, hidden}),
            weight({rows, inputs}),
            weight({rows, outputs}),
            argument({rows}),
            argument({rows}),
            weight({outputs, hidden})};
  }

  /// All results as one.
  Tensor operator()(const Tensors& x) const {
    const RecurrentWeights one{x[3], x[4], has_bias ? x[5] : Tensor(), has_bias ? x[6] : Tensor(),
                               kind == Kind::ProjectedLstm ? x[7] : Tensor()};
    const std::vector weights(options.bidirectional ? 2 : 1, one);
    if (kind >= Kind::Lstm) {
      const auto [output, state] = lstm(x[0], {x[1], x[2]}, weights, options);
      return cat({output.flatten(), state.h.flatten(), state.c.flatten()});
    }
    const auto function = std::array{rnn_tanh, rnn_relu, gru}.at(static_cast<size_t>(kind));
    const auto [output, h_n] = function(x[0], x[1], weights, options);
    return cat({output.flatten(), h_n.flatten()});
  }
};

constexpr std::array kKinds{Kind::Tanh, Kind::Relu, Kind::Gru, Kind::Lstm, Kind::ProjectedLstm};

Network any_network() {
  Network network{kKinds.at(between(0, 4)), pick({1, 3, 4, 13, 21}),  pick({1, 2, 5, 17}),
                  pick({1, 3, 16, 33}),     pick({1, 7, 16, 35, 64}), !one_in(4)};
  network.options.bidirectional = one_in(3);
  if (one_in(2)) network.options.lengths = randint(1, network.steps + 1, {network.batch});
  return network;
}

void check(const Network& network) {
  // Rounded states cross ReLU's kink. The operator table has gradcheck judge that cell in bfloat16.
  (network.kind == Kind::Relu ? expect_as_in_float64 : expect_right_in_any_type)(network, network.arguments());
}

cache::Stats stats_of(const std::string& direction) {
  const auto all = cache::stats();
  return *std::ranges::find_if(all, [&](const auto& one) { return one.op == "rnn" && one.direction == direction; });
}

TEST(RecurrentDraws, AnySizesAndLengths) {
  const KernelScope primitives(Kernels::OneDnn);
  cache::reset_stats();
  for_each_seed(40, [] {
    const Network network = any_network();
    check(network);
  });
  EXPECT_GT(stats_of("backward").hits + stats_of("backward").misses, 30);
}

TEST(RecurrentDraws, FusedSteps) {
  const auto draw = [] {
    Network network = any_network();
    // So many weights that the threads share each step.
    if (one_in(5)) network.hidden = 260;
    check(network);
  };
  EXPECT_THAT(profile_of(40, draw), testing::HasSubstr("kiln:steps"));
}

TEST(RecurrentDraws, NanIsNotHidden) {
  for_each_seed(40, [] {
    const KernelScope kernels(pick<Kernels>({Kernels::Auto, Kernels::OneDnn}));
    Network network = any_network();
    network.steps = std::max<int64_t>(network.steps, 3);
    const Tensors arguments = network.arguments();
    const Tensor values = arguments[between(0, 7)].detach().flatten();
    values[between(0, values.numel() - 1)].fill_(NAN);
    expect_as_in_float64(network, arguments);
  });
  // The state doubles in each step, until it overflows and 0 * inf gives NaN.
  const Tensor output =
      rnn_relu(ones({140, 1, 1}), {}, {{ones({2, 1}), tensor({2.0F, 0.0F, 0.0F, 0.0F}).reshape({2, 2})}}).output;
  EXPECT_EQ(output[9][0].to_vector(), (std::vector<float>{1023, 1}));
  EXPECT_TRUE(std::isnan(output[139][0][1].item()));
}

TEST(Recurrent, SaturatedGatesAndLongSequencesStayAccurate) {
  manual_seed(0);
  for (const Kind kind : {Kind::Gru, Kind::Lstm}) {
    const Network long_one{kind, 300, 2, 3, 4};
    expect_as_in_float64(long_one, long_one.arguments());
    for (const double scale : {1e-4, 1e6}) {
      const Network network{
          .kind = kind, .has_bias = false, .options = {.lengths = tensor(std::vector<int64_t>{4, 1, 2})}};
      Tensors arguments = network.arguments();
      arguments[0] = arguments[0].detach() * scale;
      arguments[3] = arguments[3].detach();
      expect_as_in_float64(network, arguments);
    }
  }
}

TEST(Recurrent, InferenceOnLongSequencesKeepsLittleButItsOutput) {
  manual_seed(0);
  const NoGradGuard no_grad;
  for (const Kind kind : {Kind::Tanh, Kind::Gru, Kind::Lstm}) {
    const Network network{kind, 150, 9, 3, 4, true, {.bidirectional = true, .lengths = randint(1, 151, {9})}};
    expect_as_in_float64(network, network.arguments());
  }
  const Tensor x = randn({2000, 8, 4});
  const std::vector<RecurrentWeights> weights{{randn({128, 4}), randn({128, 32})}};
  EXPECT_LT(pool_bytes_for([&] { lstm(x, {}, weights); }), 2 * 4 * 2000 * 8 * 32);
}

TEST(Recurrent, PaddingIsNotReadInEitherPass) {
  manual_seed(0);
  const Tensor lengths = tensor(std::vector<int64_t>{2, 4, 1});
  const Tensor is_padding = arange(4).reshape({4, 1, 1}) >= lengths.reshape({3, 1});
  const std::vector<RecurrentWeights> weights{{randn({8, 5}), randn({8, 2})}};
  const Tensor x = randn({4, 3, 5});
  const auto results = [&](double filler) {
    const Tensor input = masked_fill(x, is_padding, filler).requires_grad_();
    const Tensor output = lstm(input, {}, weights, {.lengths = lengths}).output;
    output.backward(masked_fill(ones(output.shape()), is_padding, filler));
    return Tensors{output.detach(), input.grad()};
  };
  expect_close(results(NAN), results(0));
  for (const Tensor& result : results(3)) EXPECT_TRUE(all(where(is_padding, result, 0) == 0).item<bool>());
}

TEST(Recurrent, BackwardRunsAgainOnARetainedGraphAndUnderACheckpoint) {
  manual_seed(0);
  for (const Kind kind : kKinds) {
    const Network network{kind};
    const Tensors arguments = network.arguments();
    const Tensors wanted{arguments[0].requires_grad_(), arguments[4].requires_grad_()};
    const Tensor loss = sum(pow(network(arguments), 2));
    const Tensors first = autograd::grad({loss}, wanted, {.retain_graph = true});
    expect_close(autograd::grad({loss}, wanted), first);
    const Tensor again = autograd::checkpoint([&](const Tensor& /*x*/) { return network(arguments); }, arguments[0]);
    expect_close(autograd::grad({sum(pow(again, 2))}, wanted), first);
  }
}

TEST(Recurrent, InferenceSeesEachChangeOfAWeight) {
  manual_seed(0);
  const NoGradGuard no_grad;
  for (const Kind kind : kKinds) {
    const Network network{kind};
    const Tensors arguments = network.arguments();
    for (size_t i = 3; i < arguments.size(); ++i) {
      network(arguments);
      arguments[i] *= 2;
      expect_close({network(arguments)}, results_of(network, arguments, DType::Float64));
    }
  }
}

TEST(RecurrentCaches, EachSizeAndKindIsInTheKey) {
  const KernelScope primitives(Kernels::OneDnn);
  manual_seed(0);
  cache::clear();
  std::vector<Network> networks{{.steps = 8}, {.batch = 4}, {.inputs = 6}, {.hidden = 5}, {.hidden = 1}};
  networks.push_back({.kind = Kind::ProjectedLstm, .hidden = 1});
  for (const Kind kind : kKinds) networks.push_back({kind});
  for (int64_t count = 1; const Network& network : networks) {
    const Tensors arguments = network.arguments();
    arguments[0].requires_grad_();
    expect_as_in_float64(network, arguments);
    EXPECT_EQ(stats_of("forward").entries, 2 * count) << "one for training and one for inference";
    EXPECT_EQ(stats_of("backward").entries, count++);
  }
}

TEST(RecurrentCaches, AFewEntriesServeAllLengths) {
  const KernelScope primitives(Kernels::OneDnn);
  manual_seed(0);
  cache::clear();
  for (int64_t steps = 3; steps < 200; steps += 3) {
    const Network network{Kind::Gru, steps, 32, 2, 2, true, {.lengths = randint(1, steps + 1, {32})}};
    const Tensors arguments = network.arguments();
    arguments[0].requires_grad_();
    sum(network(arguments)).backward();
  }
  // Seven powers of two for the steps, and eight sizes of batch.
  EXPECT_THAT(stats_of("forward").entries, testing::AllOf(testing::Gt(8), testing::Le(56)));
  EXPECT_EQ(stats_of("backward").entries, stats_of("forward").entries);
}

}  // namespace
}  // namespace kiln::draws
