// What optimizers and schedules save is all that they need, whatever was built in their place.

#include <kiln/kiln.h>

#include "expect_error.h"

namespace kiln::optim {
namespace {

using ::testing::ElementsAre;
using Make = std::function<std::unique_ptr<LRScheduler>(Optimizer&)>;

/// Scales an option besides the rate, and has a state of its own.
class Counting final : public LRScheduler {
 public:
  explicit Counting(Optimizer& optimizer) : LRScheduler(optimizer) {}

  StateDict state_dict() const override {
    StateDict state = LRScheduler::state_dict();
    state["calls"] = tensor(calls_);
    return state;
  }
  void load_state_dict(const StateDict& state) override {
    StateDict rest = state;
    const auto calls = rest.extract("calls").mapped().item<int64_t>();
    LRScheduler::load_state_dict(rest);
    calls_ = calls;
  }

 private:
  void apply(ParamGroup& group, double base_lr, int64_t /*step*/) const override {
    group["lr"] = base_lr / static_cast<double>(++calls_);
    group["weight_decay"] *= 0.9;
  }

  mutable int64_t calls_ = 0;
};

SGD two_groups(double lr) {
  SGD optimizer({zeros({1})}, {.lr = lr, .momentum = 0.5, .weight_decay = 0.1});
  optimizer.add_param_group({zeros({1})}, {{"lr", 3 * lr}});
  return optimizer;
}

std::vector<double> options_of(const Optimizer& optimizer) {
  std::vector<double> values;
  for (const ParamGroup& group : optimizer.param_groups()) {
    values.insert(values.end(), {group["lr"], group["momentum"], group["weight_decay"]});
  }
  return values;
}

StateDict without(StateDict state, const std::string& prefix) {
  std::erase_if(state, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  return state;
}

enum class Order : uint8_t { OptimizerBeforeMaking, OptimizerFirst, ScheduleFirst, ScheduleAlone };

void expect_to_resume(const Make& make, int saved_at, Order order) {
  SGD first = two_groups(0.1);
  const auto original = make(first);
  while (original->last_epoch() < saved_at) original->step();

  SGD second = two_groups(0.7);
  if (order == Order::OptimizerBeforeMaking) second.load_state_dict(first.state_dict());
  const auto resumed = make(second);
  if (order == Order::OptimizerFirst) second.load_state_dict(first.state_dict());
  resumed->load_state_dict(original->state_dict());
  if (order == Order::ScheduleFirst) second.load_state_dict(first.state_dict());
  for (; original->last_epoch() < 14; original->step(), resumed->step()) {
    ASSERT_EQ(options_of(second), options_of(first))
        << "at " << original->last_epoch() << " from " << saved_at << ", in order " << static_cast<int>(order);
  }
}

#define MAKER(...) [](Optimizer& o) { return std::make_unique<decltype(__VA_ARGS__)>(__VA_ARGS__); }

TEST(SavedSchedule, ResumesAtAnyStepInAnyOrderFromAnyRate) {
  const auto falling = [](int64_t step) { return 1 / static_cast<double>(step + 1); };
  const Make makers[] = {
      MAKER(StepLR(o, 3)),
      MAKER(MultiStepLR(o, {0, 5})),
      MAKER(ExponentialLR(o, 0.9)),
      MAKER(LinearLR(o)),
      MAKER(CosineAnnealingLR(o, 4)),
      MAKER(CosineAnnealingWarmRestarts(o, 2, {.T_mult = 2})),
      MAKER(OneCycleLR(o, 0.3, 14)),
      MAKER(Counting(o)),
      [&](Optimizer& o) { return std::make_unique<LambdaLR>(o, falling); },
      MAKER(SequentialLR(o, {LinearLR(o), CosineAnnealingWarmRestarts(o, 3), CosineAnnealingLR(o, 2)}, {3, 8})),
      MAKER(SequentialLR(o, {OneCycleLR(o, 0.3, 9), ExponentialLR(o, 0.5)}, {4})),
      MAKER(SequentialLR(o, {StepLR(o, 2), SequentialLR(o, {Counting(o), LinearLR(o)}, {5})}, {4}))};
  for (const Make& make : makers) {
    SCOPED_TRACE(&make - makers);
    for (int step = 0; step < 12; ++step) {
      for (const Order order :
           {Order::OptimizerBeforeMaking, Order::OptimizerFirst, Order::ScheduleFirst, Order::ScheduleAlone}) {
        expect_to_resume(make, step, order);
      }
    }
  }
}

TEST(SavedSchedule, AStateWithoutStagesGivesThemItsBaseRates) {
  const Make make = MAKER(SequentialLR(
      o, {LinearLR(o), SequentialLR(o, {StepLR(o, 1), LinearLR(o)}, {1}), OneCycleLR(o, 0.5, 10), StepLR(o, 1)},
      {1, 3, 5}));
  const Make plain = MAKER(SequentialLR(o, {LinearLR(o), SequentialLR(o, {StepLR(o, 1), LinearLR(o)}, {1})}, {1}));
  SGD first = two_groups(1);
  SGD second = two_groups(0.7);
  const auto resumed = make(second);
  resumed->load_state_dict(without(plain(first)->state_dict(), "schedulers."));
  std::vector<double> rates;
  for (int step = 0; step < 5; ++step) {
    resumed->step();
    rates.push_back(resumed->get_last_lr()[0]);
  }
  EXPECT_THAT(rates, testing::Pointwise(testing::DoubleNear(1e-12), {1.0, 1.0 / 3, 0.02, 0.26, 0.02}));
}

TEST(SavedSchedule, ASequenceThatDoesNotFitChangesNothing) {
  const Make make = MAKER(SequentialLR(o, {OneCycleLR(o, 0.3, 9), ExponentialLR(o, 0.5)}, {4}));
  SGD other = two_groups(0.1);
  const auto ahead = make(other);
  ahead->step();
  SGD optimizer = two_groups(0.2);
  const auto schedule = make(optimizer);
  const std::vector<double> before = options_of(optimizer);
  EXPECT_ERROR("has no scheduler 1", schedule->load_state_dict(without(ahead->state_dict(), "schedulers.1.")));
  StateDict state = ahead->state_dict();
  state["schedulers.1.base_lrs.0"] = tensor(NAN);
  EXPECT_ERROR("must be at least 0, but is nan", schedule->load_state_dict(state));
  state = ahead->state_dict();
  state["schedulers.2.last_epoch"] = tensor(0);
  EXPECT_ERROR("unexpected entries: schedulers.2.last_epoch", schedule->load_state_dict(state));
  EXPECT_EQ(options_of(optimizer), before);
  EXPECT_EQ(schedule->last_epoch(), 0);

  ReduceLROnPlateau plateau(optimizer);
  state = plateau.state_dict();
  state["best"] = tensor(NAN);
  EXPECT_ERROR("\"best\" is NaN", plateau.load_state_dict(state));
}

TEST(SavedOptimizer, HoldsTheRateThatANewScheduleStartsFrom) {
  SGD scheduled = two_groups(1);
  const StateDict unscheduled = scheduled.state_dict();
  ExponentialLR(scheduled, 0.5).step();
  SGD optimizer = two_groups(7);
  optimizer.load_state_dict(scheduled.state_dict());
  EXPECT_THAT(CosineAnnealingWarmRestarts(optimizer, 5).get_last_lr(), ElementsAre(1, 3));
  optimizer.load_state_dict(unscheduled);
  optimizer.param_groups()[0]["lr"] = 2;
  EXPECT_THAT(CosineAnnealingWarmRestarts(optimizer, 5).get_last_lr(), ElementsAre(2, 3));
}

Tensor with_gradient() {
  const Tensor param = ones({2}, {.requires_grad = true});
  param.set_grad(tensor({1.0, -2.0}));
  return param;
}

void expect_whole_or_empty(Optimizer&& optimizer, const std::vector<std::string>& names) {
  optimizer.step();
  const StateDict state = optimizer.state_dict();
  for (const std::string& name : names) {
    StateDict partial = state;
    ASSERT_EQ(partial.erase("state.0." + name), 1);
    EXPECT_ERROR("but no \"state.0." + name + '"', optimizer.load_state_dict(partial));
  }
  EXPECT_ERROR("but no \"state.0.step\"",
               optimizer.load_state_dict(without(without(state, "initial_lrs."), "state.0.step")));
  EXPECT_EQ(optimizer.state_dict().size(), state.size());
  optimizer.load_state_dict(without(state, "state.0."));
  EXPECT_EQ(optimizer.state_dict().size(), state.size() - names.size());
}

TEST(SavedOptimizer, RefusesPartOfAParametersEntries) {
  expect_whole_or_empty(Adam({with_gradient()}), {"step", "exp_avg", "exp_avg_sq"});
  expect_whole_or_empty(AdamW({with_gradient()}, {.amsgrad = true}),
                        {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"});
  expect_whole_or_empty(RMSprop({with_gradient()}, {.momentum = 0.5, .centered = true}),
                        {"step", "square_avg", "grad_avg", "momentum_buffer"});
}

TEST(SavedOptimizer, AnOptionMayHaveBeenTurnedOnSinceTheLastStep) {
  for (const bool is_from_first_release : {false, true}) {
    const Tensor a = with_gradient();
    RMSprop first({a});
    first.step();
    first.param_groups()[0]["momentum"] = 0.5;
    StateDict state = first.state_dict();
    if (is_from_first_release) state = without(without(state, "initial_lrs."), "state.0.momentum_buffer");
    const Tensor b = a.detach().clone().requires_grad_();
    b.set_grad(a.grad());
    RMSprop second({b});
    second.load_state_dict(state);
    first.step();
    second.step();
    EXPECT_TRUE(equal(a, b));
  }
}

TEST(Optimizer, ARefusedGroupLeavesItsParametersFreeToAdd) {
  const Tensor first = zeros({1});
  const Tensor second = zeros({1});
  SGD optimizer({first});
  EXPECT_ERROR("parameter 2 was given twice", optimizer.add_param_group({second, first}));
  EXPECT_ERROR("lr must be at least 0", optimizer.add_param_group({second}, {{"lr", -1}}));
  optimizer.add_param_group({second});
  SGD moved = std::move(optimizer);
  EXPECT_ERROR("parameter 2 was given twice", moved.add_param_group({second}));
}

}  // namespace
}  // namespace kiln::optim
