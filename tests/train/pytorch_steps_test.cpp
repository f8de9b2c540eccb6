// Twenty steps of each optimizer, schedule and kind of clipping. benchmarks/pytorch/optim_steps.py wrote the expected
// values, by the same calls. Halfway, each run moves its state into new objects, so these test resuming too.

#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include <cmath>

namespace kiln::optim {
namespace {

using Params = std::vector<Tensor>;
using MakeOptimizer = std::function<std::shared_ptr<Optimizer>(Params)>;
using ::testing::DoubleNear;
using ::testing::Pointwise;

constexpr int kSteps = 20;
constexpr int kResumeAt = 11;

void expect_pytorch(const std::string& name, const std::vector<double>& values, double tolerance) {
  static const StateDict expected = load(KILN_TESTS_DIR "/train/pytorch_steps.safetensors");
  EXPECT_THAT(values, Pointwise(DoubleNear(tolerance), expected.at(name).to_vector<double>())) << name;
}

template <class O, class Options>
MakeOptimizer make(const Options& options) {
  return [options](const Params& params) { return std::make_shared<O>(params, options); };
}
const auto sgd = make<SGD, SGDOptions>;
const auto adam = make<Adam, AdamOptions>;
const auto adamw = make<AdamW, AdamWOptions>;
const auto rmsprop = make<RMSprop, RMSpropOptions>;

void descend(const std::string& name, const MakeOptimizer& make_one, const std::function<void(Params)>& clip = {}) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    Params params;
    for (const int size : {19, 3}) {
      params.push_back(((arange(size).to(DType::Float64) * 0.3) - 2).to(dtype).requires_grad_());
    }
    std::shared_ptr<Optimizer> optimizer;
    for (int step = 0; step < kSteps; ++step) {
      if (step % kResumeAt == 0) {
        const auto old = std::exchange(optimizer, make_one({params[0]}));
        optimizer->add_param_group({params[1]}, {{"lr", 0.005}});
        if (old) optimizer->load_state_dict(old->state_dict());
      }
      optimizer->zero_grad();
      for (const double phase : {step + 0.0, step + 0.5}) {
        for (const Tensor& param : std::span(params).first(step % 3 == 0 ? 1 : 2)) {
          std::vector<double> slope = param.to_vector<double>();
          for (double& value : slope) value = std::sin((3 * value) + phase);
          sum(param * tensor(slope, {.dtype = dtype})).backward();
        }
      }
      if (clip) clip(params);
      optimizer->step();
    }
    expect_pytorch(name, cat(params).to_vector<double>(), dtype == DType::Float32 ? 1e-5 : 1e-12);
  }
}

TEST(PyTorchSteps, Optimizers) {
  descend("sgd", sgd({}));
  descend("sgd_momentum", sgd({.lr = 0.02, .momentum = 0.9, .dampening = 0.3}));
  descend("sgd_nesterov", sgd({.lr = 0.02, .momentum = 0.8, .weight_decay = 0.1, .nesterov = true}));
  descend("sgd_maximize", sgd({.lr = 0.02, .momentum = 0.5, .dampening = 0.1, .weight_decay = 0.05, .maximize = true}));
  descend("adam", adam({}));
  descend("adam_decay", adam({.lr = 0.02, .betas = {0.5, 0.9}, .eps = 0.01, .weight_decay = 0.1, .maximize = true}));
  descend("adam_amsgrad", adam({.lr = 0.02, .betas = {0.8, 0.5}, .amsgrad = true}));
  descend("adamw", adamw({}));
  descend(
      "adamw_options",
      adamw({.lr = 0.02, .betas = {0.7, 0.6}, .eps = 0.01, .weight_decay = 0.3, .amsgrad = true, .maximize = true}));
  descend("rmsprop", rmsprop({}));
  descend("rmsprop_momentum", rmsprop({.alpha = 0.9, .weight_decay = 0.1, .momentum = 0.5, .maximize = true}));
  descend("rmsprop_centered", rmsprop({.alpha = 0.8, .eps = 0.01, .centered = true}));
  descend("rmsprop_both", rmsprop({.alpha = 0.9, .momentum = 0.7, .centered = true}));
}

void minimize(const std::string& name, const LBFGSOptions& options) {
  const Tensor x = ((arange(6).to(DType::Float64) * 0.4) - 1.2).requires_grad_();
  double calls = 0;
  StateDict state = LBFGS({x}, options).state_dict();
  for (int step = 0; step < 6; ++step) {
    LBFGS optimizer({x});
    optimizer.load_state_dict(state);
    optimizer.step([&] {
      ++calls;
      optimizer.zero_grad();
      const Tensor front = x.slice(0, 0, -1);
      Tensor loss = sum(10 * pow(x.slice(0, 1) - pow(front, 2), 2) + pow(1 - front, 2)) * (options.maximize ? -1 : 1);
      loss.backward();
      return loss;
    });
    state = optimizer.state_dict();
  }
  std::vector<double> values = x.to_vector<double>();
  values.push_back(calls);
  expect_pytorch(name, values, 1e-8);
}

TEST(PyTorchSteps, Lbfgs) {
  minimize("lbfgs", {.lr = 0.1, .max_iter = 3});
  minimize("lbfgs_wolfe", {.max_iter = 4, .max_eval = 25, .history_size = 5, .line_search_fn = "strong_wolfe"});
  minimize("lbfgs_far", {.lr = 30, .max_iter = 4, .line_search_fn = "strong_wolfe", .maximize = true});
  minimize("lbfgs_near", {.lr = 1e-3, .max_iter = 2, .max_eval = 9, .line_search_fn = "strong_wolfe"});
}

TEST(PyTorchSteps, Clipping) {
  using namespace nn::utils;
  const MakeOptimizer plain = sgd({.lr = 0.02});
  descend("clip_norm", plain, [](const Params& params) { clip_grad_norm_(params, 5.6); });
  descend("clip_norm_1", plain, [](const Params& params) { clip_grad_norm_(params, 20, {.norm_type = 1}); });
  descend("clip_norm_3", plain, [](const Params& params) { clip_grad_norm_(params, 2, {.norm_type = 3}); });
  descend("clip_norm_inf", plain, [](const Params& params) { clip_grad_norm_(params, 1, {.norm_type = INFINITY}); });
  descend("clip_value", plain, [](const Params& params) { clip_grad_value_(params, 0.7); });
}

/// Any schedule behind one interface.
struct Schedule {
  template <class S>
  Schedule(S schedule) {
    const auto held = std::make_shared<S>(std::move(schedule));
    state_dict = [held] { return held->state_dict(); };
    load_state_dict = [held](const StateDict& state) { held->load_state_dict(state); };
    if constexpr (std::is_same_v<S, ReduceLROnPlateau>) {
      step = [held](double metric) { held->step(metric); };
    } else {
      step = [held](double /*metric*/) { held->step(); };
    }
  }

  std::function<StateDict()> state_dict;
  std::function<void(const StateDict&)> load_state_dict;
  std::function<void(double)> step;
};

using Schedules = std::vector<Schedule>;

void follow(const std::string& name, Schedules (*make_them)(Optimizer&)) {
  std::shared_ptr<Optimizer> optimizer;
  Schedules schedules;
  std::vector<double> rows;
  for (int step = 0; step < kSteps; ++step) {
    if (step % kResumeAt == 0) {
      const auto old = std::exchange(optimizer, adam({.lr = 0.1})({zeros({1})}));
      optimizer->add_param_group({zeros({1})}, {{"lr", 0.4}});
      const Schedules old_schedules = std::exchange(schedules, make_them(*optimizer));
      if (old) optimizer->load_state_dict(old->state_dict());
      for (size_t i = 0; i < old_schedules.size(); ++i) schedules[i].load_state_dict(old_schedules[i].state_dict());
    }
    const auto groups = optimizer->param_groups();
    rows.insert(rows.end(), {groups[0]["lr"], groups[1]["lr"], groups[0]["beta1"]});
    for (const Schedule& schedule : schedules) schedule.step(2 + std::sin(step));
  }
  expect_pytorch(name, rows, 1e-14);
}

#define FOLLOW(name, ...) follow(name, [](Optimizer& o) { return Schedules{__VA_ARGS__}; })

TEST(PyTorchSteps, Schedules) {
  FOLLOW("step", StepLR(o, 6));
  FOLLOW("multi_step", MultiStepLR(o, {0, 9, 4, 9}, {.gamma = 0.5}));
  FOLLOW("exponential", ExponentialLR(o, 0.9));
  FOLLOW("linear", LinearLR(o));
  FOLLOW("linear_down", LinearLR(o, {.start_factor = 1, .end_factor = 0, .total_iters = 15}));
  FOLLOW("cosine", CosineAnnealingLR(o, 20));
  FOLLOW("cosine_again", CosineAnnealingLR(o, 6, {.eta_min = 0.01}));
  FOLLOW("restarts", CosineAnnealingWarmRestarts(o, 7));
  FOLLOW("restarts_longer", CosineAnnealingWarmRestarts(o, 2, {.T_mult = 3, .eta_min = 0.01}));
  FOLLOW("lambda", LambdaLR(o, [](int64_t step) { return 1 / (static_cast<double>(step) + 2); }));
  FOLLOW("warm_up",
         SequentialLR(o, {LinearLR(o, {.start_factor = 0.1, .total_iters = 8}), CosineAnnealingLR(o, 10), StepLR(o, 2)},
                      {5, 15}));
  FOLLOW("chained", LinearLR(o), CosineAnnealingLR(o, 20));
  FOLLOW("one_cycle", OneCycleLR(o, 0.05, 20));
  FOLLOW("one_cycle_linear",
         OneCycleLR(o, {0.05, 0.2}, 20,
                    {.pct_start = 0.5, .anneal_strategy = "linear", .div_factor = 10, .final_div_factor = 100}));
  FOLLOW("one_cycle_three",
         OneCycleLR(o, 0.05, 20, {.pct_start = 0.25, .base_momentum = 0.5, .max_momentum = 0.7, .three_phase = true}));
  FOLLOW("after_cycle", SequentialLR(o,
                                     {OneCycleLR(o, {0.05, 0.2}, 10), ExponentialLR(o, 0.5),
                                      LambdaLR(o, [](int64_t step) { return std::sqrt(step); })},
                                     {6, 14}));
  FOLLOW("around_cycle", SequentialLR(o, {LinearLR(o), StepLR(o, 2), OneCycleLR(o, 0.05, 9), LinearLR(o)}, {3, 6, 15}));
  FOLLOW(
      "nested",
      SequentialLR(o, {SequentialLR(o, {LinearLR(o), CosineAnnealingWarmRestarts(o, 4)}, {3}), OneCycleLR(o, 0.05, 8)},
                   {13}));
  FOLLOW("plateau", ReduceLROnPlateau(o));
  FOLLOW("plateau_rel",
         ReduceLROnPlateau(o, {.factor = 0.5, .patience = 1, .threshold = 0.2, .cooldown = 2, .min_lr = 0.02}));
  FOLLOW("plateau_abs",
         ReduceLROnPlateau(o, {.mode = "max", .patience = 2, .threshold = 0.05, .threshold_mode = "abs", .eps = 1e-3}));
}

}  // namespace
}  // namespace kiln::optim
