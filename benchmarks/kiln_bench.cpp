// Times one workload as pytorch/bench.py does, and prints one line of JSON. Under mpirun, the ranks share its batch.

#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "workloads.h"

namespace kiln::benchmarks {
namespace {

constexpr int64_t kWarmUp = 3;
constexpr int64_t kFewestTimedSteps = 5;
constexpr int64_t kVariableSteps = 200;
constexpr int64_t kStartSteps = 3;
constexpr double kDefaultSeconds = 3;

struct Flags {
  std::string workload;
  std::optional<double> seconds;
  std::optional<int> steps;
  std::optional<std::string> start;
  std::optional<std::string> save;
  std::optional<int> batch;
  bool int8 = false;
  bool bf16 = false;
  std::optional<std::filesystem::path> program;
};

data::Sample make_batch(const Workload& workload, const Flags& flags, int64_t step) {
  Shape shape = workload.shape;
  shape[0] = flags.batch.value_or(shape[0]);
  if (workload.variable) std::ranges::copy(variable_size(step), shape.begin() + 2);
  if (workload.loss != nullptr) {
    Shape of_target = workload.target;
    of_target[0] = shape[0];
    return {rand(shape), rand(of_target)};
  }
  Shape target = workload.per_pixel ? shape : shape.slice(0, 2);
  target.erase(1);
  return {randn(shape), randint(workload.classes, target)};
}

/// Loads the weights of a file from pytorch/trajectory.py, and returns its batch.
data::Sample load_start(const std::string& path, nn::Module& model) {
  StateDict state = load(path);
  const auto input = state.extract("batch.input");
  const auto target = state.extract("batch.target");
  if (!input || !target) throw Error(path + " lacks batch.input or batch.target; trajectory.py writes such files");
  model.load_state_dict(state);
  return {input.mapped(), target.mapped()};
}

/// `forward()`, under autocast if the flags or KILN_AUTOCAST ask for it.
Tensor run_forward(const Flags& flags, FunctionRef<Tensor()> forward) {
  const AutocastGuard autocast(flags.bf16 || is_autocast_enabled());
  return forward();
}

/// Returns the loss when training, else the model's output.
Tensor run_step(const Flags& flags, const Workload& workload, nn::Module& model, optim::Optimizer& optimizer,
                const data::Sample& batch) {
  const GradModeGuard grad_mode(model.is_training());
  Tensor result;
  if (model.is_training()) {
    optimizer.zero_grad();
    result = run_forward(flags, [&] {
      return workload.loss != nullptr ? workload.loss(model, batch.input, batch.target)
                                      : cross_entropy(model(batch.input), batch.target);
    });
    result.backward();
    optimizer.step();
  } else {
    result = run_forward(flags, [&] { return model(batch.input); });
  }
  result.materialize();
  return result.detach();
}

/// `steps` and `seconds` leave out the warm-up.
bool is_done(const Flags& flags, const Workload& workload, int64_t steps, double seconds) {
  if (flags.steps) return steps == *flags.steps;
  if (workload.variable) return steps == kVariableSteps - kWarmUp;
  if (flags.start && !flags.seconds) return steps == kStartSteps;
  return steps >= kFewestTimedSteps && seconds >= flags.seconds.value_or(kDefaultSeconds);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double milliseconds(double seconds) { return std::round(seconds * 1e7) / 1e4; }

// Not getrusage, whose peak can be that of the process that started this one.
int64_t peak_rss_mb() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (int64_t kilobytes = 0; word == "VmHWM:" && status >> kilobytes) return kilobytes / 1024;
  }
  throw Error("cannot read VmHWM from /proc/self/status");
}

nlohmann::ordered_json report_of(const std::string& workload, const std::vector<double>& times, int64_t warm_up) {
  const cache::Stats caches = cache::total();
  return {{"workload", workload},
          {"step_ms", milliseconds(median({times.begin() + warm_up, times.end()}))},
          {"first_step_ms", milliseconds(times.front())},
          {"peak_rss_mb", peak_rss_mb()},
          {"cache",
           {{"hits", caches.hits},
            {"misses", caches.misses},
            {"evictions", caches.evictions},
            {"largest", caches.largest}}}};
}

/// A program from a batch to its loss, as pytorch/wide.py writes and times them.
nlohmann::ordered_json measure_program(const Flags& flags, const std::filesystem::path& path) {
  set_flush_denormal(true);
  auto model = nn::load_exported(path);
  StateDict saved = load(std::filesystem::path(path).replace_extension(".safetensors"));
  std::vector<Tensor> batch;
  while (auto input = saved.extract("input." + std::to_string(batch.size()))) batch.push_back(input.mapped());
  optim::AdamW optimizer(model.parameters(), {.lr = 1e-4});
  const auto forward = [&] { return run_forward(flags, [&] { return model.call(batch).at(0); }); };
  std::vector<double> times;
  std::vector<double> losses;
  double timed_seconds = 0;

  for (int64_t step = 0; !is_done(flags, {}, step - kWarmUp, timed_seconds); ++step) {
    const auto start = std::chrono::steady_clock::now();
    optimizer.zero_grad();

    const Tensor loss = forward();

    loss.backward();
    optimizer.step();
    if (step < kStartSteps) losses.push_back(loss.item());
    times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    if (step >= kWarmUp) timed_seconds += times.back();
  }
  nlohmann::ordered_json report = report_of(path.stem(), times, kWarmUp);
  report["losses"] = losses;
  if (flags.save) save(model.state_dict(), *flags.save);
  // What a second graph adds to a first, with which it shares the weights' bfloat16 copies.
  const Tensor first = forward();
  const size_t before = pool::stats().used_bytes;
  const Tensor second = forward();
  report["activation_mb"] = std::round(static_cast<double>(pool::stats().used_bytes - before) / 0x1p20 * 10) / 10;
  return report;
}

nlohmann::ordered_json measure(const Flags& flags) {
  if (std::isnan(flags.seconds.value_or(0))) throw Error("--seconds must be a number");
  if (flags.program) return measure_program(flags, *flags.program);
  if (flags.workload.empty()) throw Error("a workload or --program is required");
  const Workload& workload = workloads().at(flags.workload);
  if (workload.variable && flags.start) throw Error("--start needs a workload of one shape, not " + flags.workload);
  if (flags.int8 && workload.train) throw Error("--int8 needs an inference workload, not " + flags.workload);
  distributed::init();
  manual_seed(0);
  set_flush_denormal(true);  // One batch, repeated, drives gradients into slow denormals.
  const std::unique_ptr<nn::Module> model = workload.build();
  model->train(workload.train);
  optim::SGD sgd(model->parameters(), {.lr = 0.01, .momentum = 0.9});
  optim::Adam adam(model->parameters());
  optim::Optimizer& optimizer = workload.loss != nullptr ? static_cast<optim::Optimizer&>(adam) : sgd;
  data::Sample batch = flags.start ? load_start(*flags.start, *model) : make_batch(workload, flags, 0);
  if (flags.int8) nn::quantize(*model, {batch.input});
  distributed::DataParallel parallel(*model, {.sync_batch_norm = true});
  const auto own_part = [](const data::Sample& whole) {
    return data::Sample{distributed::shard(whole.input), distributed::shard(whole.target)};
  };
  const auto rows = static_cast<double>(batch.input.size(0));
  batch = own_part(batch);
  const double share = static_cast<double>(batch.input.size(0)) / rows;
  parallel.set_share(share);

  const int64_t warm_up = flags.start ? 0 : kWarmUp;
  std::vector<double> times;
  std::vector<double> losses;
  double timed_seconds = 0;
  for (int64_t step = 0; !is_done(flags, workload, step - warm_up, timed_seconds); ++step) {
    if (workload.variable && step > 0) batch = own_part(make_batch(workload, flags, step));
    const auto start = std::chrono::steady_clock::now();
    const Tensor result = run_step(flags, workload, *model, optimizer, batch);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    times.push_back(distributed::all_reduce(took.count(), distributed::ReduceOp::Max));
    if (step >= warm_up) timed_seconds += times.back();
    if (!flags.start) continue;
    const Tensor loss = workload.train ? result : cross_entropy(result, batch.target);
    losses.push_back(distributed::all_reduce(share > 0 ? share * loss.item() : 0));
  }

  nlohmann::ordered_json report = report_of(flags.workload, times, warm_up);
  if (flags.start) report["losses"] = losses;
  if (flags.save && distributed::rank() == 0) save(model->state_dict(), *flags.save);
  return report;
}

}  // namespace
}  // namespace kiln::benchmarks

int main(int argc, char** argv) {
  using namespace kiln::benchmarks;
  CLI::App app("Times one workload and prints one line of JSON.");
  try {
    Flags flags;
    CLI::Option* workload = app.add_option("workload", flags.workload)->check(CLI::IsMember(workloads()));
    CLI::Option* seconds = app.add_option("--seconds", flags.seconds, "Time steps for this long after warm-up (3)");
    seconds->check(CLI::Range(0.0, 1e6));
    app.add_option("--steps", flags.steps, "Time this many steps after warm-up")
        ->check(CLI::Range(1, 1'000'000'000))
        ->excludes(seconds);
    CLI::Option* start = app.add_option("--start", flags.start,
                                        "Start from trajectory.py's file, without warm-up, and print the losses");
    app.add_option("--save", flags.save, "Write the model's state after the last step");
    app.add_option("--batch", flags.batch, "The samples in a batch, in place of the workload's own")
        ->check(CLI::Range(1, 1'000'000))
        ->excludes(start);
    app.add_flag("--int8", flags.int8, "Quantize an inference workload, with its batch for calibration");
    app.add_flag("--bf16", flags.bf16, "Run the forward pass under autocast");
    app.add_option("--program", flags.program, "In place of a workload, a .pt2 file from pytorch/wide.py")
        ->excludes(workload, start, app.get_option("--batch"), app.get_option("--int8"));
    app.parse(argc, argv);
    const nlohmann::ordered_json report = measure(flags);
    if (kiln::distributed::rank() == 0) std::cout << report << '\n';
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "kiln_bench: " << error.what() << '\n';
    return 1;
  }
}
