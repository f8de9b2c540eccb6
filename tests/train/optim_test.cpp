#include <kiln/kiln.h>

#include <cmath>

#include "expect_error.h"
#include "layout.h"
#include "packed.h"
#include "tensor_impl.h"

namespace kiln {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Key;
using ::testing::Pointwise;

Tensor parameter(const Shape& shape) { return randn(shape, {.requires_grad = true}); }

TEST(SGD, TwentyStepsMatchPyTorch) {
  // torch.optim.SGD in float64, from [1, -2, 0.5], with the gradient sin(3 * value + step).
  const std::pair<optim::SGDOptions, std::vector<double>> cases[] = {
      {{}, {0.987772891835, -2.01782270032, 0.467448679024}},
      {{.momentum = 0.9}, {1.10607796371, -2.18539402503, 0.395066080238}},
      {{.momentum = 0.9, .dampening = 0.3}, {1.07101415518, -2.13868405875, 0.377779276779}},
      {{.momentum = 0.8, .weight_decay = 0.1, .nesterov = true}, {0.822423463773, -1.80946335378, 0.32637699829}},
      {{.weight_decay = 0.2, .maximize = true}, {0.917374830253, -1.84137644711, 0.470627300471}},
      {{.momentum = 0.5, .dampening = 0.1, .weight_decay = 0.05, .maximize = true},
       {0.946397578868, -1.92610133544, 0.494091640012}}};
  for (auto [options, expected] : cases) {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      options.lr = 0.02;
      const Tensor values = tensor({1.0, -2.0, 0.5}, {.dtype = dtype, .requires_grad = true});
      optim::SGD optimizer({values}, options);
      for (int step = 0; step < 20; ++step) {
        std::vector<double> grad = values.to_vector<double>();
        for (double& value : grad) value = std::sin((3 * value) + step);
        values.set_grad(tensor(grad, {.dtype = dtype}));
        optimizer.step();
      }
      EXPECT_THAT(values.to_vector<double>(), Pointwise(DoubleNear(dtype == DType::Float32 ? 2e-6 : 1e-10), expected));
    }
  }
}

TEST(SGD, UpdatesEveryElementOnceWhateverTheSizesAndStrides) {
  const int threads = get_num_threads();
  set_num_threads(3);
  const std::vector<Tensor> params{parameter({1}),
                                   parameter({0}),
                                   parameter({50001}),
                                   randn({33, 7}).t().requires_grad_(),
                                   randn({9000, 4}, {.dtype = DType::Float64}).slice(1, 0, 4, 2).requires_grad_(),
                                   parameter({63})};
  std::vector<Tensor> expected;
  for (const Tensor& param : params) {
    param.set_grad(randn_like(param));
    expected.push_back(param.detach() - (1.25 * param.grad()));
  }
  optim::SGD optimizer(params, {.lr = 0.5, .momentum = 0.5});
  optimizer.step();
  optimizer.step();
  set_num_threads(threads);
  for (size_t i = 0; i < params.size(); ++i) EXPECT_TRUE(allclose(params[i], expected[i], {.atol = 1e-6})) << i;
}

TEST(SGD, WorksInTheParametersLayoutWithoutReorders) {
  const Tensor packed = parameter({5, 7});
  const Tensor plain = packed.detach().clone().requires_grad_();
  const LayoutPtr layout = Layout::permuted({5, 7}, {1, 0});
  const PackedInput packs(array_of("test", packed), layout);
  packed.set_grad(randn({5, 7}));
  plain.set_grad(packed.grad().clone());
  optim::SGD optimizer({packed, plain}, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1});
  optimizer.step();

  const cache::Stats before = cache::total();
  optimizer.step();
  EXPECT_EQ(cache::total().hits + cache::total().misses, before.hits + before.misses);
  const StateDict state = optimizer.state_dict();
  EXPECT_EQ(packed_layout(array_of("test", packed)), layout);
  EXPECT_EQ(packed_layout(array_of("test", state.at("state.0.momentum_buffer"))), layout);
  EXPECT_TRUE(equal(packed, plain));
  EXPECT_TRUE(equal(state.at("state.0.momentum_buffer"), state.at("state.1.momentum_buffer")));
}

TEST(Optimizer, GroupsInheritOptionsAndSkipParametersWithoutGradients) {
  const Tensor slow = zeros({1}, {.requires_grad = true});
  const Tensor fast = zeros({1}, {.requires_grad = true});
  const Tensor unused = ones({1}, {.requires_grad = true});
  optim::SGD optimizer({slow, unused}, {.lr = 1, .momentum = 0.5, .weight_decay = 1});
  optimizer.add_param_group({fast}, {{"lr", 4}});
  EXPECT_EQ(optimizer.param_groups()[1]["momentum"], 0.5);
  optimizer.param_groups()[0]["lr"] = 2;
  (slow + fast).backward();
  optimizer.step();
  EXPECT_THAT(cat({slow, fast, unused}).to_vector(), ElementsAre(-2, -4, 1));
  optimizer.zero_grad();
  EXPECT_FALSE(fast.grad().defined());
}

TEST(Optimizer, LoadsACopyOfAStateOrNothing) {
  const Tensor a = parameter({3});
  optim::SGD first({a}, {.lr = 0.1, .momentum = 0.9, .dampening = 0.5});
  a.set_grad(randn({3}));
  first.step();
  const Tensor b = a.detach().clone().requires_grad_();
  b.set_grad(a.grad());
  optim::SGD second({b});

  const auto expect_refused = [&](const std::string& name, const Tensor& value, const std::string& message) {
    StateDict state = first.state_dict();
    state[name] = value;
    EXPECT_ERROR(message, second.load_state_dict(state));
    EXPECT_EQ(second.param_groups()[0]["momentum"], 0);
  };
  expect_refused("state.0.momentum_buffer", ones({4}), "must have shape [3], but has [4]");
  expect_refused("state.0.exp_avg", ones({3}), "unexpected entries: state.0.exp_avg");
  expect_refused("param_groups.0.params", tensor(2), "param_groups.0.params = 2, but it is now 1");
  expect_refused("param_groups.0.lr", tensor(-1.0), "lr must be at least 0");
  expect_refused("param_groups.0.lr", Tensor(), "has no \"param_groups.0.lr\"");

  second.load_state_dict(first.state_dict());
  first.step();
  second.step();
  EXPECT_TRUE(equal(a, b));
}

TEST(Optimizer, RefusesMistakes) {
  const Tensor p = parameter({2});
  EXPECT_ERROR("SGD: the list of parameters is empty", optim::SGD(std::vector<Tensor>()));
  EXPECT_ERROR("parameter 1 was given twice", optim::SGD({p, p}));
  EXPECT_ERROR("must be a leaf", optim::SGD({p * 2}));
  EXPECT_ERROR("floating-point", optim::SGD({arange(2)}));
  EXPECT_ERROR("lr must be at least 0, but is nan", optim::SGD({p}, {.lr = NAN}));
  EXPECT_ERROR("nesterov needs", optim::SGD({p}, {.nesterov = true}));
  optim::SGD optimizer({p});
  EXPECT_ERROR("no option \"rate\"", optimizer.add_param_group({parameter({1})}, {{"rate", 1}}));
  EXPECT_ERROR("given twice", optimizer.add_param_group({p}));
  EXPECT_ERROR("total_steps must be positive", optim::OneCycleLR(optimizer, 0.1, 0));
  EXPECT_ERROR("pct_start", optim::OneCycleLR(optimizer, 0.1, 5, {.pct_start = 30}));
  EXPECT_ERROR("\"cosine\"", optim::OneCycleLR(optimizer, 0.1, 5, {.anneal_strategy = "cosine"}));
  EXPECT_ERROR("2 learning rates were given for 1", optim::OneCycleLR(optimizer, {0.1, 0.2}, 5));

  const Tensor loss = sum(p * p);
  p.set_grad(ones({2}));
  optimizer.step();
  EXPECT_ERROR("changed in place", loss.backward());
}

TEST(OneCycleLR, TwentyStepsMatchPyTorch) {
  struct Case {
    optim::OneCycleOptions options;
    std::vector<double> rates;
    std::vector<double> momenta;
  };
  // torch.optim.lr_scheduler.OneCycleLR with a peak of 0.05, at the steps 0, 1, 3, 5, 7, 12, 18 and 19.
  const Case cases[] = {
      {{},
       {0.002, 0.00658359214, 0.0334164079, 0.05, 0.0475242316, 0.0250001, 0.000626999688, 2e-07},
       {0.95, 0.94045085, 0.88454915, 0.85, 0.854951557, 0.9, 0.948746396, 0.95}},
      {{.pct_start = 0.5, .anneal_strategy = "linear", .div_factor = 10, .final_div_factor = 100},
       {0.005, 0.01, 0.02, 0.03, 0.04, 0.035015, 0.005045, 5e-05},
       {0.95, 0.938888889, 0.916666667, 0.894444444, 0.872222222, 0.88, 0.94, 0.95}},
      {{.pct_start = 0.25, .base_momentum = 0.5, .max_momentum = 0.7, .three_phase = true},
       {0.002, 0.00902943725, 0.0429705627, 0.0429705627, 0.00902943725, 0.00141547347, 4.07029757e-05, 2e-07},
       {0.7, 0.670710678, 0.529289322, 0.529289322, 0.670710678, 0.7, 0.7, 0.7}}};
  for (const Case& expected : cases) {
    optim::SGD optimizer({parameter({1})});
    optim::OneCycleLR schedule(optimizer, 0.05, 20, expected.options);
    Case got;
    for (const int step : {0, 1, 3, 5, 7, 12, 18, 19}) {
      while (schedule.last_epoch() < step) schedule.step();
      got.rates.push_back(schedule.get_last_lr()[0]);
      got.momenta.push_back(optimizer.param_groups()[0]["momentum"]);
    }
    EXPECT_THAT(got.rates, Pointwise(DoubleNear(1e-10), expected.rates));
    EXPECT_THAT(got.momenta, Pointwise(DoubleNear(1e-9), expected.momenta));
    schedule.step();
    EXPECT_EQ(schedule.get_last_lr()[0], got.rates.back());
    EXPECT_ERROR("step 21 is beyond its total_steps of 20", schedule.step());
  }
}

TEST(OneCycleLR, StaysInRangeOnTheShortestRuns) {
  for (int total = 1; total <= 4; ++total) {
    for (const double pct_start : {0.0, 0.25, 0.5, 1.0}) {
      optim::SGD optimizer({parameter({1})});
      optim::OneCycleLR schedule(optimizer, 1, total, {.pct_start = pct_start});
      for (int step = 0; step < total; ++step, schedule.step()) {
        EXPECT_THAT(schedule.get_last_lr()[0], ::testing::AllOf(::testing::Gt(0), ::testing::Le(1)));
      }
    }
  }
}

TEST(OneCycleLR, HasAPeakForEachGroupAndAState) {
  optim::SGD optimizer({parameter({1})}, {.momentum = 0.5});
  optimizer.add_param_group({parameter({1})});
  optim::OneCycleLR schedule(optimizer, {1, 2}, 10, {.cycle_momentum = false});
  schedule.step();
  schedule.step();
  const StateDict at_peak = schedule.state_dict();
  EXPECT_THAT(at_peak, ElementsAre(Key("base_lrs.0"), Key("base_lrs.1"), Key("last_epoch")));
  schedule.step();
  schedule.load_state_dict(at_peak);
  EXPECT_EQ(schedule.last_epoch(), 2);
  EXPECT_THAT(schedule.get_last_lr(), ElementsAre(1, 2));
  EXPECT_EQ(optimizer.param_groups()[1]["momentum"], 0.5);
  EXPECT_ERROR("beyond", optim::OneCycleLR(optimizer, 1, 1).load_state_dict(at_peak));
}

}  // namespace
}  // namespace kiln
