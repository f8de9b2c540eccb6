// The life of a process and its OpenMP settings. Each scenario runs in a new process, where Kiln is still unused.

#include <gmock/gmock.h>
#include <kiln/kiln.h>
#include <omp.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <fstream>
#include <latch>
#include <map>
#include <thread>

#include "scratch_folder.h"

namespace kiln {
namespace {

using Variables = std::map<std::string, std::string>;

/// Ends the scenario's process if `condition` is false.
void insist(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "wrong: %s\n", what);
  _exit(1);
}

void expect_success(Variables variables, const std::function<void()>& scenario) {
  SCOPED_TRACE(testing::PrintToString(variables));
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  variables.emplace("MALLOC_PERTURB_", "165");  // Freed memory is overwritten, so a late use of it shows.
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  EXPECT_EXIT((alarm(120), scenario(), std::exit(0)), testing::ExitedWithCode(0), "");
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
}

void in_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    body();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  insist(status == 0, "the forked child's status");
}

bool is_close(const Tensor& got, const Tensor& wanted) {
  return amax(abs(got - wanted)).item() <= 1e-4 * amax(abs(wanted)).item();
}

/// Runs most kinds of primitive, forward and backward, and compares with float64. Each `side` needs new ones.
void compute(int64_t side = 12) {
  const Tensor x = randn({6, 16, side, side});
  const std::vector<Tensor> weights{randn({32, 16, 3, 3}) / 12, randn({32, 1, 2, 2}) / 6, randn({96, 64}) / 8,
                                    rand({96})};
  std::map<DType, std::vector<Tensor>> results;
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    std::vector<Tensor> w;
    w.reserve(weights.size());
    for (const Tensor& weight : weights) w.push_back(weight.to(dtype).detach().requires_grad_());
    Tensor y = conv_transpose2d(silu(conv2d(x.to(dtype), w[0], {}, {.stride = 2})), w[1], {}, {.stride = 2});
    y = adaptive_avg_pool2d(batch_norm(y, {}, {}, {}, {}, {.training = true}), 64).view({-1, 64});
    y = softmax(layer_norm(linear(y, w[2]), 96, w[3], {}), 1);
    results[dtype] = autograd::grad({sum(y * y)}, w);
  }
  insist(std::ranges::equal(results[DType::Float32], results[DType::Float64], is_close), "a gradient");
}

/// Its samples take primitives of many sizes, and hold their own number.
struct Convolved {
  static int64_t size() { return 96; }
  static std::pair<Tensor, int64_t> get(int64_t index) {
    const Tensor image = conv2d(ones({2, 8 + index, 9}), ones({2, 2, 2, 2}), {}, {.dilation = 2});
    return {mean(image) * index / 8, index};
  }
};

/// Loops over all samples on workers, and calls `midway` in the loop.
void load(const std::function<void()>& midway) {
  data::DataLoader loader(Convolved(), {.batch_size = 4, .num_workers = 2, .prefetch_factor = 6});
  int64_t seen = 0;
  for (const auto& [values, numbers] : loader) {
    insist(equal(numbers, arange(seen, seen + 4)) && allclose(values, numbers.to(DType::Float32)), "a batch");
    seen += 4;
    if (seen == 8) midway();
  }
  insist(seen == Convolved::size(), "the number of samples");
}

int own_cpu_count() {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  return CPU_COUNT(&cpus);
}

class OpenMpSetting : public testing::TestWithParam<std::pair<const char*, const char*>> {};

TEST_P(OpenMpSetting, LeavesResultsRight) {
  expect_success({GetParam(), {"KILN_NUM_THREADS", "5"}}, [] {
    compute();
    set_kernels(Kernels::OneDnn);
    compute();
  });
}

INSTANTIATE_TEST_SUITE_P(Process, OpenMpSetting,
                         testing::Values(std::pair("OMP_THREAD_LIMIT", "1"), std::pair("OMP_THREAD_LIMIT", "3"),
                                         std::pair("OMP_DYNAMIC", "true"), std::pair("OMP_MAX_ACTIVE_LEVELS", "0"),
                                         std::pair("OMP_NUM_THREADS", "3,2"), std::pair("KMP_DEVICE_THREAD_LIMIT", "2"),
                                         std::pair("KMP_LIBRARY", "serial")));

TEST(Process, OpenMpSettingsMayChangeBetweenCalls) {
  expect_success({}, [] {
    set_num_threads(5);
    compute();
    omp_set_dynamic(1);
    omp_set_num_threads(7);
    compute();
    insist(omp_get_dynamic() != 0 && omp_get_max_threads() == 7, "the user's settings");
    omp_set_max_active_levels(0);
    compute();
  });
}

TEST(Process, OneThreadOfTheUsersOwnTeamMayCompute) {
  expect_success({{"KILN_KERNELS", "onednn"}}, [] {
    std::latch done(1);
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 0) {
      compute();
      done.count_down();
    } else {
      done.wait();
    }
  });
}

TEST(Process, AThreadThatTheUserPinnedStaysPinned) {
  expect_success({}, [] {
    compute();
    std::thread([] {
      cpu_set_t one;
      CPU_ZERO(&one);
      CPU_SET(sched_getcpu(), &one);
      sched_setaffinity(0, sizeof one, &one);
      compute();
      insist(own_cpu_count() == 1, "the thread's mask");
    }).join();
  });
}

/// Each sample is the number of CPUs that its worker may use. The first ones wait until `workers` are at work together.
struct Meeting {
  static int64_t size() { return 8; }
  std::pair<Tensor, int64_t> get(int64_t index) const {
    if (index < workers) together->arrive_and_wait();
    return {linear(ones({2}), ones({2, 2})).clone(), own_cpu_count()};
  }
  int workers;
  std::shared_ptr<std::latch> together = std::make_shared<std::latch>(workers);
};

TEST(Process, OpenMpsPinningLeavesTheLoaderAllCpus) {
  for (const Variables& pinning : {Variables{{"OMP_PROC_BIND", "true"}}, Variables{{"OMP_PLACES", "threads"}}}) {
    expect_success(pinning, [] {
      const int cpus = omp_get_num_procs();
      compute();
      data::DataLoader loader(Meeting{std::min(cpus, 2)}, {.num_workers = 2});
      for (const auto& [values, allowed] : loader) insist(allowed.item<int64_t>() == cpus, "a worker's mask");
    });
  }
}

TEST(Process, AForkedChildAndItsParentCompute) {
  expect_success({{"KILN_NUM_THREADS", "2"}}, [] {
    compute();
    in_child([] {
      compute(14);
      in_child([] { compute(); });
    });
    compute(16);
  });
}

TEST(Process, BothSidesOfAForkFinishALoadersLoop) {
  expect_success({}, [] {
    pid_t child = -1;
    load([&] { child = fork(); });
    load([] {});
    if (child == 0) std::exit(0);
    int status = -1;
    waitpid(child, &status, 0);
    insist(status == 0, "the forked child's status");
  });
}

TEST(Process, AChildComputesWhateverAnotherThreadWasDoing) {
  expect_success({}, [] {
    const std::jthread other([](const std::stop_token& stop) {
      for (int64_t i = 0; !stop.stop_requested(); ++i) Convolved::get(i % 500);
    });
    for (int64_t i = 0; i < 20; ++i)
      in_child([=] { insist(Convolved::get(i).first.item() == static_cast<float>(i), "a value"); });
  });
}

TEST(Process, AChildComputesThoughAnotherThreadWasInitializing) {
  for (int microseconds = 0; microseconds < 4000; microseconds = (2 * microseconds) + 25) {
    expect_success({}, [=] {
      const std::jthread other([] { Convolved::get(1); });
      usleep(microseconds);
      in_child([] { insist(Convolved::get(2).first.item() == 2, "a value"); });
    });
  }
}

TEST(Process, ExitsInsideALoadersLoop) {
  for (int run = 0; run < 3; ++run) {
    expect_success({}, [] { load([] { std::exit(0); }); });
    expect_success({}, [] { load([] { std::thread([] { std::exit(0); }).join(); }); });
  }
}

struct Blocked {
  static int64_t size() { return 2; }
  static std::pair<Tensor, int64_t> get(int64_t index) {
    if (index == 1) {
      stuck.count_down();
      pause();
    }
    return {ones({1}), index};
  }
  static inline std::latch stuck{1};
};

TEST(Process, ExitsThoughADatasetNeverReturns) {
  expect_success({}, [] {
    data::DataLoader loader(Blocked(), {.num_workers = 1});
    const auto first = loader.begin();
    Blocked::stuck.wait();
    std::exit(0);
  });
}

/// Leaves packed weights, a pending result and a graph for its destructor, which finishes with them.
class LastWords {
 public:
  void begin() {
    x_ = randn({4, 32, 9, 9});
    optim::SGD optimizer(model_.parameters());
    sum(model_(x_)).backward();
    optimizer.step();
    pending_ = model_(x_);
  }

  ~LastWords() {
    const ScratchFolder folder;
    save(model_.state_dict(), folder.path("weights"));
    StateDict saved = kiln::load(folder.path("weights"));
    const Tensor weight = saved.at("weight").to(DType::Float64).requires_grad_();
    const Tensor wanted = conv2d(x_.to(DType::Float64), weight, saved.at("bias").to(DType::Float64), {.stride = 2});
    insist(is_close(pending_, wanted), "the pending result");
    insist(is_close(autograd::grad({sum(pending_)}, {model_.weight})[0], autograd::grad({sum(wanted)}, {weight})[0]),
           "the gradient");
    compute(18);
    cache::clear();
    load([] {});
  }

 private:
  nn::Conv2d model_{32, 32, 3, {.stride = 2}};
  Tensor x_;
  Tensor pending_;
};

TEST(Process, ComputesAndSavesInAStaticDestructor) {
  for (const bool on_main_thread : {true, false}) {
    expect_success({}, [=] {
      static LastWords words;
      words.begin();
      compute();
      if (!on_main_thread) std::thread([] { std::exit(0); }).join();
    });
  }
}

TEST(Process, ComputesAndSavesInAThreadsLastDestructor) {
  const auto work = [] {
    thread_local LastWords words;
    words.begin();
  };
  expect_success({}, [&] {
    std::thread(work).join();
    work();
  });
}

rlim_t mapped_bytes() {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * static_cast<rlim_t>(sysconf(_SC_PAGESIZE));
}

TEST(Process, ALackOfMemoryForAPrimitiveDoesNotLast) {
  expect_success({{"KILN_NUM_THREADS", "1"}}, [] {
    for (const rlim_t spare_kb : {0, 300, 1000, 3000, 33000, 34000}) {
      in_child([=] {
        const Tensor x = randn({4, 32, 24, 24});
        const Tensor weight = randn({32, 32, 3, 3}, {.requires_grad = true});
        rlimit limit{mapped_bytes() + (spare_kb << 10), RLIM_INFINITY};
        setrlimit(RLIMIT_AS, &limit);
        try {
          sum(conv2d(x, weight, {}, {.stride = 2})).backward();
        } catch (const Error& error) {
          insist(std::string_view(error.what()).find("out of memory") != std::string_view::npos, error.what());
        } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): small allocations fail so.
        }
        limit.rlim_cur = RLIM_INFINITY;
        setrlimit(RLIMIT_AS, &limit);
        compute();
      });
    }
  });
}

}  // namespace
}  // namespace kiln
