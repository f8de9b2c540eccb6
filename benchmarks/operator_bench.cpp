// Prints the median time of one operator's call, in microseconds. operators.py holds the same calls for PyTorch.

#include <kiln/kiln.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>

using namespace kiln;

namespace {

using Call = std::function<Tensor()>;
using Clock = std::chrono::steady_clock;

std::map<std::string, Call> calls() {
  const Tensor x = randn({1024, 1024});
  const Tensor y = randn({1024, 1024});
  const Tensor flat = x.flatten();
  const Tensor weights = x.abs();
  const Tensor mask = x > 0;
  const Tensor bounds = linspace(-3, 3, 256);
  const Tensor rows = randint(1024, {1024});
  const Tensor columns = randint(1024, {1024, 1024});
  const Tensor anywhere = randint(flat.numel(), {flat.numel()});
  const Tensor labels = randint(1000, {100000});
  const Tensor heads = randn({8, 8, 128, 64});
  const Tensor points = randn({1024, 64});
  const Tensor sides = randn({1024, 16, 16});
  const Tensor systems = sides.matmul(sides.mT()) + eye(16);
  const Tensor large = randn({512, 512});
#define CALL(...) [=]() -> Tensor { return __VA_ARGS__; }
  return {
      {"sin", CALL(sin(x))},
      {"erf", CALL(erf(x))},
      {"atan2", CALL(atan2(x, y))},
      {"remainder", CALL(x % 0.3)},
      {"logaddexp", CALL(logaddexp(x, y))},
      {"addcmul", CALL(addcmul(x, x, y, {.value = 2}))},
      {"max(dim)", CALL(x.max(1).values)},
      {"prod", CALL(x.prod(0))},
      {"logsumexp", CALL(x.logsumexp(1))},
      {"var_mean", CALL(var_mean(x, 0).var)},
      {"cumsum", CALL(x.cumsum(1))},
      {"median", CALL(x.median(1).values)},
      {"argsort", CALL(x.argsort())},
      {"bucketize", CALL(bucketize(x, bounds))},
      {"unique", CALL(unique(labels, {.return_counts = true}).values)},
      {"x[rows]", CALL(x[rows])},
      {"x[mask]", CALL(x[mask])},
      {"nonzero", CALL(mask.nonzero())},
      {"scatter_add", CALL(x.scatter_add(1, columns, y))},
      {"scatter_reduce, 1D", CALL(flat.scatter_reduce(0, anywhere, flat, "amax"))},
      {"index_add", CALL(x.index_add(0, rows, y))},
      {"repeat_interleave", CALL(heads.repeat_interleave(4, 1))},
      {"roll", CALL(heads.roll({3, 3}, {1, 2}))},
      {"einsum", CALL(einsum("bhid,bhjd->bhij", {heads, heads}))},
      {"cdist", CALL(cdist(points, points))},
      {"cosine_similarity", CALL(cosine_similarity(x, y))},
      {"solve, 1024 of 16x16", CALL(linalg::solve(systems, sides))},
      {"cholesky, 1024 of 16x16", CALL(linalg::cholesky(systems))},
      {"solve, 512x512", CALL(linalg::solve(large, large))},
      {"multinomial", CALL(weights.multinomial(1))},
  };
}

}  // namespace

int main(int count, char** arguments) {
  const auto all = calls();
  if (count != 2 || !all.contains(arguments[1])) {
    std::fputs("Give the name of one call in benchmarks/operator_bench.cpp\n", stderr);
    return 2;
  }
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::milliseconds(300); times.size() < 5 || Clock::now() < end;) {
    const auto start = Clock::now();
    all.at(arguments[1])().materialize();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  std::printf("%.1f\n", times[times.size() / 2]);
}
