#include <kiln/kiln.h>

#include <cmath>
#include <thread>

#include "expect_error.h"
#include "expect_tensor.h"
#include "layout.h"
#include "packed.h"
#include "pending.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

using ::testing::ElementsAre;
using ::testing::Key;

Tensor parameter(const Shape& shape) { return randn(shape, {.requires_grad = true}); }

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

template <class O>
void expect_no_reorders(const optim::Hyperparameters& options, const std::vector<std::string>& states) {
  const Tensor packed = parameter({5, 7});
  const Tensor plain = packed.detach().clone().requires_grad_();
  const LayoutPtr layout = Layout::permuted({5, 7}, {1, 0});
  const PackedInput packs(array_of("test", packed), layout);
  packed.set_grad(randn({5, 7}));
  plain.set_grad(packed.grad().clone());
  O optimizer({packed, plain});
  for (const auto& [name, value] : options) optimizer.param_groups()[0][name] = value;
  optimizer.step();

  const cache::Stats before = cache::total();
  nn::utils::clip_grad_norm_({packed, plain}, 5);
  nn::utils::clip_grad_value_({packed, plain}, 0.5);
  optimizer.step();
  EXPECT_EQ(cache::total().hits + cache::total().misses, before.hits + before.misses);
  const StateDict state = optimizer.state_dict();
  EXPECT_EQ(packed_layout(array_of("test", packed)), layout);
  EXPECT_TRUE(equal(packed, plain));
  for (const std::string& name : states) {
    EXPECT_EQ(packed_layout(array_of("test", state.at("state.0." + name))), layout);
    EXPECT_TRUE(equal(state.at("state.0." + name), state.at("state.1." + name)));
  }
}

TEST(Optimizer, WorksInTheParametersLayoutWithoutReorders) {
  expect_no_reorders<optim::SGD>({{"momentum", 0.9}, {"weight_decay", 0.1}}, {"momentum_buffer"});
  expect_no_reorders<optim::AdamW>({{"amsgrad", 1}}, {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"});
  expect_no_reorders<optim::RMSprop>({{"momentum", 0.9}, {"centered", 1}},
                                     {"square_avg", "grad_avg", "momentum_buffer"});
}

bool gradient_waits(const Tensor& param) {
  return pending_as<PendingInPieces>(array_of("test", param.grad())) != nullptr;
}

/// The parameters, gradients and state after two steps on a small batch, whose weight gradient waits unless it is read.
template <class O>
StateDict steps_on_a_small_batch(const optim::Hyperparameters& options, bool read_first) {
  manual_seed(1);
  const Tensor weight = parameter({131, 301});
  const Tensor twin = parameter({131, 301});
  O optimizer({weight, twin});
  for (const auto& [name, value] : options) optimizer.param_groups()[0][name] = value;
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    linear(randn({9, 301}), weight).backward(randn({9, 131}));
    twin.set_grad(weight.grad());
    if (read_first) weight.grad().to_vector();
    EXPECT_EQ(gradient_waits(weight), !read_first);
    optimizer.step();
    EXPECT_FALSE(gradient_waits(weight));
  }
  StateDict all = optimizer.state_dict();
  all.insert({{"weight", weight}, {"twin", twin}, {"gradient", weight.grad()}});
  return all;
}

template <class O>
void expect_the_same_bits_either_way(const optim::Hyperparameters& options) {
  const StateDict fused = steps_on_a_small_batch<O>(options, false);
  for (const auto& [name, tensor] : steps_on_a_small_batch<O>(options, true)) {
    EXPECT_TRUE(equal(fused.at(name), tensor)) << name;
  }
}

TEST(Optimizer, GivesTheSameBitsWhetherOrNotAGradientWaitedForIt) {
  const int threads = get_num_threads();
  for (const int count : {1, 3}) {
    set_num_threads(count);
    expect_the_same_bits_either_way<optim::SGD>({{"momentum", 0.9}, {"weight_decay", 0.1}});
    expect_the_same_bits_either_way<optim::Adam>({{"amsgrad", 1}});
    expect_the_same_bits_either_way<optim::RMSprop>({{"centered", 1}, {"momentum", 0.5}});
  }
  set_num_threads(threads);
}

TEST(Optimizer, AWaitingGradientIsOfTheValuesThatBackwardSaw) {
  enum class Writer : uint8_t { OfTheBatch, OfTheUpstream, Step };
  for (const Writer writer : {Writer::OfTheBatch, Writer::OfTheUpstream, Writer::Step}) {
    const Tensor weight = zeros({40, 50}, {.requires_grad = true});
    const Tensor batch = full({8, 50}, 2.0, {.requires_grad = true});
    const Tensor upstream = full({8, 40}, 3.0);
    optim::SGD optimizer({weight, batch}, {.lr = 0.5, .weight_decay = 1});
    linear(batch, weight).backward(upstream);
    ASSERT_TRUE(gradient_waits(weight));
    if (writer == Writer::OfTheBatch) batch.detach().zero_();
    if (writer == Writer::OfTheUpstream) upstream.zero_();
    optimizer.step();
    EXPECT_TRUE(equal(weight.grad(), full({40, 50}, 48.0)));
    EXPECT_TRUE(equal(weight, full({40, 50}, -24.0)));
  }
}

TEST(Optimizer, AnotherThreadMayRefillTheBatchDuringAStep) {
  for (int round = 0; round < 20; ++round) {
    const Tensor weight = zeros({512, 1024}, {.requires_grad = true});
    const Tensor batch = ones({64, 1024});
    optim::SGD optimizer({weight}, {.lr = 1});
    sum(linear(batch, weight)).backward();
    std::jthread refill([&] {
      std::this_thread::sleep_for(std::chrono::microseconds(50 * round));
      batch.zero_();
    });
    optimizer.step();
    refill.join();
    ASSERT_TRUE(equal(weight, full(weight.shape(), -64.0))) << round;
  }
}

TEST(Optimizer, AStepThatRunsOutOfMemoryChangesNothing) {
  struct Failing final : Pending {
    std::vector<const Array*> inputs() const override { return {}; }
    Array run(bool /*last_use*/) const override { throw Error("out of memory"); }
  };
  const Tensor first = zeros({40, 50}, {.requires_grad = true});
  const Tensor second = zeros({3}, {.requires_grad = true});
  optim::Adam optimizer({first, second}, {.lr = 1});
  const size_t entries = optimizer.state_dict().size();
  sum(linear(ones({8, 50}), first)).backward();
  second.set_grad(wrap(deferred({3}, {1}, DType::Float32, std::make_shared<Failing>())));
  EXPECT_ERROR("out of memory", optimizer.step());
  EXPECT_TRUE(equal(first, zeros({40, 50})));
  EXPECT_EQ(optimizer.state_dict().size(), entries);

  second.set_grad(ones({3}));
  optimizer.step();
  EXPECT_TRUE(allclose(first, full({40, 50}, -1.0)));
  EXPECT_EQ(optimizer.state_dict().at("state.0.step").item<int64_t>(), 1);
}

TEST(ClipGradNorm, ReturnsTheNormAndHidesNoNaN) {
  using nn::utils::clip_grad_norm_;
  const Tensor large = parameter({200, 200});
  const Tensor small = parameter({2});
  EXPECT_EQ(clip_grad_norm_({large}, 1).item(), 0);
  large.set_grad(full({200, 200}, 0x1p100).t());  // Its squares overflow float32.
  EXPECT_EQ(clip_grad_norm_({large, small, large}, 100).item(), 200 * 0x1p100);
  EXPECT_TRUE(allclose(large.grad(), full({200, 200}, 0.5)));

  small.set_grad(tensor({NAN, 1.0F}));
  EXPECT_ERROR("the norm of the gradients is nan", clip_grad_norm_({small}, 1, {.error_if_nonfinite = true}));
  nn::utils::clip_grad_value_({small}, 0.25);
  EXPECT_VALUES(small.grad(), NAN, 0.25);
  EXPECT_VALUES(clip_grad_norm_({small, large}, 1, {.norm_type = INFINITY}), NAN);
  EXPECT_VALUES(small.grad(), NAN, NAN);
  EXPECT_ERROR("max_norm must be at least 0, but is -1", clip_grad_norm_({small}, -1));
  EXPECT_ERROR("norm_type must be positive", clip_grad_norm_({small}, 1, {.norm_type = 0}));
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
  EXPECT_ERROR("AdamW: betas must be below 1, but are 0.9 and 1", optim::AdamW({p}, {.betas = {0.9, 1}}));
  EXPECT_ERROR("RMSprop: alpha must be at least 0", optim::RMSprop({p}, {.alpha = -1}));
  optim::SGD optimizer({p});
  optim::Adam other({p});
  EXPECT_ERROR("Adam: the saved state has no", other.load_state_dict(optimizer.state_dict()));
  EXPECT_ERROR("step_size must be positive", optim::StepLR(optimizer, 0));
  EXPECT_ERROR("gamma must be at least 0", optim::ExponentialLR(optimizer, -1));
  EXPECT_ERROR("start_factor must be above 0", optim::LinearLR(optimizer, {.start_factor = 0}));
  EXPECT_ERROR("T_max must be positive", optim::CosineAnnealingLR(optimizer, 0));
  EXPECT_ERROR("T_0 and T_mult must be positive", optim::CosineAnnealingWarmRestarts(optimizer, 0));
  EXPECT_ERROR("there are 1 and 1", optim::SequentialLR(optimizer, {optim::StepLR(optimizer, 1)}, {3}));
  EXPECT_ERROR("another optimizer", optim::SequentialLR(optimizer, {optim::StepLR(other, 1)}, {}));
  EXPECT_ERROR("-1 follows 0", optim::SequentialLR(other, {optim::StepLR(other, 1), optim::StepLR(other, 1)}, {-1}));
  EXPECT_ERROR("\"best\"", optim::ReduceLROnPlateau(optimizer, {.mode = "best"}));
  EXPECT_ERROR("factor must be", optim::ReduceLROnPlateau(optimizer, {.factor = 1}));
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

TEST(OneCycleLR, CyclesMomentumAndKeepsItsLastValues) {
  optim::SGD optimizer({parameter({1})});
  optim::OneCycleLR schedule(optimizer, 0.05, 10);
  while (schedule.last_epoch() < 2) schedule.step();
  EXPECT_EQ(optimizer.param_groups()[0]["momentum"], 0.85);
  while (schedule.last_epoch() < 10) schedule.step();
  EXPECT_DOUBLE_EQ(schedule.get_last_lr()[0], 2e-7);
  EXPECT_ERROR("step 11 is beyond its total_steps of 10", schedule.step());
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
  EXPECT_THAT(at_peak, ElementsAre(Key("base_lrs.0"), Key("base_lrs.1"), Key("last_epoch"), Key("last_lrs.0"),
                                   Key("last_lrs.1")));
  schedule.step();
  schedule.load_state_dict(at_peak);
  EXPECT_EQ(schedule.last_epoch(), 2);
  EXPECT_THAT(schedule.get_last_lr(), ElementsAre(1, 2));
  EXPECT_EQ(optimizer.param_groups()[1]["momentum"], 0.5);
  EXPECT_ERROR("beyond", optim::OneCycleLR(optimizer, 1, 1).load_state_dict(at_peak));
}

TEST(CosineAnnealingLR, AFinishedRunResumesOnALongerCurve) {
  const Tensor weight = ones({1}, {.requires_grad = true});
  optim::SGD first({weight}, {.lr = 1});
  optim::CosineAnnealingLR finished(first, 2);
  for (int step = 0; step < 2; ++step) finished.step();
  optim::SGD second({weight}, {.lr = 1});
  optim::CosineAnnealingLR longer(second, 6);
  longer.load_state_dict(finished.state_dict());
  longer.step();
  EXPECT_NEAR(longer.get_last_lr()[0], 0.5, 1e-12);
}

TEST(Optimizer, TheNanCheckNamesAStep) {
  const Tensor weight = ones({1}, {.requires_grad = true});
  weight.set_grad(zeros({1}));
  optim::Adam adam({weight}, {.eps = 0});
  set_checks({.nan = true});
  EXPECT_ERROR("Adam's step made NaN", adam.step());
  set_checks({});
}

TEST(Lbfgs, BacksAwayFromALossThatIsNotFinite) {
  const Tensor x = tensor({3.0}, {.requires_grad = true});
  optim::LBFGS optimizer({x}, {.lr = 50, .max_eval = 100, .line_search_fn = "strong_wolfe"});
  optimizer.step([&] {
    optimizer.zero_grad();
    Tensor loss = sum(x - log(x));
    loss.backward();
    return loss;
  });
  EXPECT_NEAR(x.item(), 1, 1e-2);
}

TEST(Lbfgs, RefusesWhatItCannotDo) {
  const Tensor x = ones({2}, {.requires_grad = true});
  optim::LBFGS optimizer({x});
  EXPECT_ERROR("step needs a closure", optimizer.step());
  EXPECT_ERROR("only one group", optimizer.add_param_group({ones({1}, {.requires_grad = true})}));
  EXPECT_ERROR("must return the loss", optimizer.step([&] { return x * 2; }));
  EXPECT_ERROR("line_search_fn must be", optim::LBFGS({x}, {.line_search_fn = "wolfe"}));
  StateDict state = optimizer.state_dict();
  state["shared.move"] = ones({3});
  EXPECT_ERROR("move", optimizer.load_state_dict(state));
}

}  // namespace
}  // namespace kiln
