#pragma once

#include <gtest/gtest.h>
#include <kiln/autograd.h>
#include <kiln/ops.h>
#include <kiln/random.h>
#include <kiln/settings.h>

#include <functional>

#include "environment.h"

/// What the seeded property tests share.
namespace kiln::draws {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Tensors&)>;

/// Runs `test` once for each of `count` seeds, on one to three threads. KILN_TEST_DRAWS multiplies the count.
inline void for_each_seed(int64_t count, const std::function<void()>& test) {
  const int threads = get_num_threads();
  count *= environment::integer("KILN_TEST_DRAWS", 1).value_or(1);
  for (int64_t seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    manual_seed(seed);
    set_num_threads(static_cast<int>(1 + (seed % 3)));
    test();
  }
  set_num_threads(threads);
}

inline int64_t between(int64_t low, int64_t high) { return low + default_generator().below(high - low + 1); }
inline bool one_in(int64_t count) { return between(1, count) == 1; }
template <class T = int64_t>
T pick(const std::vector<T>& options) {
  return options[between(0, std::ssize(options) - 1)];
}

/// The result of `function` on copies of the inputs, then the gradient of each that requires one.
inline Tensors results_of(const Function& function, const Tensors& inputs, DType dtype) {
  Tensors copies;
  for (const Tensor& input : inputs)
    copies.push_back(input.detach().to(dtype).clone().requires_grad_(input.requires_grad()));
  const Tensor output = function(copies);
  Generator same_every_time(1);
  const GeneratorScope scope(same_every_time);
  if (output.requires_grad()) output.backward(randn(output.shape()).to(dtype));
  Tensors results{output.detach()};
  for (const Tensor& copy : copies) {
    if (copy.grad().defined()) results.push_back(copy.grad());
  }
  return results;
}

/// To the tolerance of the parity cases, with NaN and infinities in the same places.
inline void expect_close(const Tensors& got, const Tensors& want) {
  ASSERT_EQ(got.size(), want.size());
  for (size_t i = 0; i < got.size(); ++i) {
    ASSERT_EQ(got[i].shape(), want[i].shape());
    const Tensor expected = want[i].to(DType::Float64);
    const double scale = amax(where(isfinite(expected), abs(expected), 0)).item<double>();
    EXPECT_TRUE(
        allclose(got[i].to(DType::Float64), expected, {.rtol = 0, .atol = (1e-4 * scale) + 1e-5, .equal_nan = true}))
        << "result " << i << " of shape " << want[i].shape() << " is off by " << amax(abs(got[i] - expected)).item()
        << " at a scale of " << scale;
  }
}

inline void expect_as_in_float64(const Function& function, const Tensors& inputs) {
  expect_close(results_of(function, inputs, DType::Float32), results_of(function, inputs, DType::Float64));
}

}  // namespace kiln::draws
