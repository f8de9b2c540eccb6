// The time and memory of jobs at one size and at ten times that. Neither should grow more than tenfold.

#include <kiln/kiln.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <stdexcept>

#include "support/command_line.h"

using namespace kiln;

namespace {

constexpr TensorOptions kLearned{.requires_grad = true};

void growing_tensors(int64_t scale) {
  for (int64_t i = 0; i < 2 * scale; ++i) ones({(260 + (4 * i)) << 18});
}

void broadcast_matmul(int64_t scale) {
  sum(matmul(ones({1024, 1024}, kLearned), ones({20 * scale, 1024, 2}))).backward();
}

void minibatches(int64_t scale) {
  const Tensor features = ones({50000 * scale, 33}).slice(1, 0, 32);
  for (const Tensor& batch : split(randperm(features.size(0)), 64)) index_select(features, 0, batch);
}

void chunks(int64_t scale) {
  const Tensor x = ones({500 * scale, 32, 64}, kLearned);
  sum(cat(chunk(x, x.size(0)))).backward();
}

void views_of_views(int64_t scale) {
  const Tensor x = ones({32, 500 * scale, 64}, kLearned);
  Tensor state = zeros({32, 64});
  for (int64_t t = 0; t < x.size(1); ++t) state = std::move(state) + x.transpose(0, 1)[t];
  sum(state).backward();
}

void writes_to_slices(int64_t scale) {
  const Tensor x = ones({32, 64}, kLearned);
  const Tensor buffer = zeros({500 * scale, 32, 64});
  for (int64_t t = 0; t < buffer.size(0); ++t) buffer[t].copy_(x * t);
  sum(buffer).backward();
}

void lookups(int64_t scale) {
  const Tensor table = ones({5000 * scale, 64}, kLearned);
  Tensor state = zeros({32, 64});
  for (int64_t t = 0; t < 100 * scale; ++t) state = std::move(state) + embedding(randint(table.size(0), {32}), table);
  sum(state).backward();
}

void unread_results(int64_t scale) {
  nn::Linear layer(1024, 128);
  std::vector<Tensor> results(20 * scale);
  for (Tensor& result : results) result = layer(ones({256, 1024})).detach();
}

void stacked_weights(int64_t scale) {
  const Tensor weights = ones({10 * scale, 512, 512});
  const Tensor x = ones({4, 512});
  for (int64_t i = 0; i < 20 * weights.size(0); ++i) linear(x, weights[i % weights.size(0)]).materialize();
}

Tensor signal(int64_t scale) { return ones({1, 1, 1000000 * scale}, kLearned); }
void long_pad(int64_t scale) { sum(pad(signal(scale), {2, 2}, {.mode = "reflect"})).backward(); }
void long_flip(int64_t scale) { sum(flip(signal(scale), 2)).backward(); }
void long_resize(int64_t scale) { sum(interpolate(signal(scale), {.scale_factor = 1.5, .mode = "linear"})).backward(); }
void long_pooling(int64_t scale) { sum(adaptive_avg_pool1d(signal(scale), 700001 * scale)).backward(); }

void parameter_groups(int64_t scale) {
  optim::SGD optimizer({ones({4}, kLearned)}, {.lr = 0.1});
  for (int64_t i = 0; i < 2000 * scale; ++i) optimizer.add_param_group({ones({4}, kLearned)});
}

void deep_model(int64_t scale) {
  nn::Sequential model;
  for (int64_t i = 0; i < 2000 * scale; ++i) model.push_back(nn::Linear(2, 2));
  model.load_state_dict(model.state_dict());
}

struct Job {
  const char* name;
  void (*run)(int64_t scale);
};

constexpr std::array kJobs{Job{"growing tensors", growing_tensors},
                           Job{"broadcast matmul", broadcast_matmul},
                           Job{"minibatches", minibatches},
                           Job{"chunks", chunks},
                           Job{"views of views", views_of_views},
                           Job{"writes to slices", writes_to_slices},
                           Job{"lookups", lookups},
                           Job{"unread results", unread_results},
                           Job{"stacked weights", stacked_weights},
                           Job{"long pad", long_pad},
                           Job{"long flip", long_flip},
                           Job{"long resize", long_resize},
                           Job{"long pooling", long_pooling},
                           Job{"parameter groups", parameter_groups},
                           Job{"deep model", deep_model}};

struct Cost {
  double milliseconds;
  double megabytes;
};

/// On one thread, in a process of its own, whose peak of resident memory is then the job's.
Cost cost_of(const Job& job, int64_t scale) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    set_num_threads(1);
    job.run(scale);
    _exit(0);
  }
  int status = 0;
  rusage usage{};
  if (child < 0 || wait4(child, &status, 0, &usage) < 0 || status != 0) {
    throw std::runtime_error(std::string("the job \"") + job.name + "\" failed");
  }
  const auto milliseconds = [](const timeval& time) {
    return (1e3 * static_cast<double>(time.tv_sec)) + (1e-3 * static_cast<double>(time.tv_usec));
  };
  return {milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime), static_cast<double>(usage.ru_maxrss) / 1024};
}

void print_table(const std::string& filter) {
  std::printf("%-20s%12s%12s%8s%12s%12s%8s\n", "job", "ms at 1x", "ms at 10x", "ratio", "MB at 1x", "MB at 10x",
              "ratio");
  for (const Job& job : kJobs) {
    if (std::string_view(job.name).find(filter) == std::string_view::npos) continue;
    const Cost small = cost_of(job, 1);
    const Cost large = cost_of(job, 10);
    std::printf("%-20s%12.1f%12.1f%8.1f%12.0f%12.0f%8.1f\n", job.name, small.milliseconds, large.milliseconds,
                large.milliseconds / small.milliseconds, small.megabytes, large.megabytes,
                large.megabytes / small.megabytes);
  }
}

}  // namespace

int main(int argc, char** argv) {
  examples::CommandLine command_line(
      "Prints the CPU time and the peak memory of jobs at one size and at ten times it.");
  std::string filter;
  command_line.add("--only", filter, "Runs only the jobs with this in their name");
  return command_line.run(argc, argv, [&] { print_table(filter); });
}
