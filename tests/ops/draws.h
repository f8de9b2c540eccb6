#pragma once

#include <gtest/gtest.h>
#include <kiln/autograd.h>
#include <kiln/ops.h>
#include <kiln/profiler.h>
#include <kiln/random.h>
#include <kiln/settings.h>

#include <functional>

#include "environment.h"
#include "forced_autocast.h"
#include "guard_zones.h"
#include "kernel_scope.h"
#include "layouts.h"

/// What the seeded property tests share.
namespace kiln::draws {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Tensors&)>;

/// Runs `test` once for each of `count` seeds, on one to three threads and with guard zones around all memory.
/// KILN_TEST_DRAWS multiplies the count. With --gtest_shuffle, each run and each repeat has seeds of its own.
inline void for_each_seed(int64_t count, const std::function<void()>& test) {
  const int threads = get_num_threads();
  count *= environment::integer("KILN_TEST_DRAWS", 1).value_or(1);
  const int64_t first = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() * count : 0;
  const GuardZones zones;
  const int64_t broken = GuardZones::broken();
  for (int64_t seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    manual_seed(seed);
    set_num_threads(static_cast<int>(1 + (seed % 3)));
    test();
    EXPECT_EQ(GuardZones::broken(), broken) << "a kernel wrote outside its memory";
  }
  set_num_threads(threads);
}

/// The profile of the draws, which names the kernels that they reached.
inline std::string profile_of(int64_t count, const std::function<void()>& test) {
  profiler::start();
  for_each_seed(count, test);
  profiler::stop();
  return profiler::table();
}

inline int64_t between(int64_t low, int64_t high) { return low + default_generator().below(high - low + 1); }
inline bool one_in(int64_t count) { return between(1, count) == 1; }
template <class T = int64_t>
T pick(const std::vector<T>& options) {
  return options[between(0, std::ssize(options) - 1)];
}

inline Shape several(int64_t count, const std::vector<int64_t>& options) {
  Shape values;
  while (values.size() < count) values.push_back(pick(options));
  return values;
}

inline Tensor argument(const Shape& shape) { return randn(shape, {.requires_grad = !one_in(6)}); }

/// Values that every floating-point type holds exactly.
inline Tensor rounded(const Tensor& x) {
  return x.detach().to(DType::BFloat16).to(DType::Float32).requires_grad_(x.requires_grad());
}

/// The result of `function` on copies of the inputs, then the gradient of each that requires one. With `any_layout`,
/// the order in memory of each input, and of the upstream gradient, is drawn.
inline Tensors results_of(const Function& function, const Tensors& inputs, DType dtype, bool any_layout = false) {
  const auto order = [&] { return any_layout && one_in(2) ? static_cast<Order>(between(1, 3)) : Order::Contiguous; };
  Tensors copies;
  for (const Tensor& input : inputs) {
    copies.push_back(laid_out(input.detach().to(dtype), order()).detach().requires_grad_(input.requires_grad()));
  }
  const Tensor output = function(copies);
  const Order upstream_order = order();
  Generator same_every_time(1);
  const GeneratorScope scope(same_every_time);
  if (output.requires_grad()) output.backward(laid_out(rounded(randn(output.shape())).to(dtype), upstream_order));
  Tensors results{output.detach()};
  for (const Tensor& copy : copies) {
    if (copy.grad().defined()) results.push_back(copy.grad());
  }
  return results;
}

/// To the tolerance of the parity cases, with NaN and infinities in the same places.
inline void expect_close(const Tensors& got, const Tensors& want, double relative = 1e-4, double absolute = 1e-5) {
  ASSERT_EQ(got.size(), want.size());
  for (size_t i = 0; i < got.size(); ++i) {
    ASSERT_EQ(got[i].shape(), want[i].shape());
    const Tensor expected = want[i].to(DType::Float64);
    const double scale = amax(where(isfinite(expected), abs(expected), 0)).item<double>();
    EXPECT_TRUE(allclose(got[i].to(DType::Float64), expected,
                         {.rtol = 0, .atol = (relative * scale) + absolute, .equal_nan = true}))
        << "result " << i << " of shape " << want[i].shape() << " is off by " << amax(abs(got[i] - expected)).item()
        << " at a scale of " << scale;
  }
}

inline void expect_as_in_float64(const Function& function, const Tensors& inputs) {
  const Tensors expected = results_of(function, inputs, DType::Float64);
  expect_close(results_of(function, inputs, DType::Float32, /*any_layout=*/true), expected);
  const NoGradGuard inference;
  expect_close(results_of(function, inputs, DType::Float32, /*any_layout=*/true), {expected[0]});
}

/// The same in bfloat16, to the tolerance of KILN_CHECK=reference: with inputs of that type, or else under autocast.
inline void expect_as_in_float64_when_narrow(const Function& function, Tensors inputs) {
  for (Tensor& input : inputs) input = rounded(input);
  const Tensors expected = results_of(function, inputs, DType::Float64);
  const bool autocasts = !one_in(3);
  const bool follows_a_layer = one_in(2);
  SCOPED_TRACE(testing::Message() << "autocasts " << autocasts << ", follows a layer " << follows_a_layer);
  const auto narrow = [&](Tensors x) {
    if (!autocasts) return function(x);
    const ForcedAutocast autocast;
    if (follows_a_layer) x[0] = x[0].to(DType::BFloat16);
    return function(x);
  };
  const DType dtype = autocasts ? DType::Float32 : DType::BFloat16;
  expect_close(results_of(narrow, inputs, dtype, /*any_layout=*/true), expected, 0x1p-6, 0x1p-5);
  const NoGradGuard inference;
  expect_close(results_of(narrow, inputs, dtype, /*any_layout=*/true), {expected[0]}, 0x1p-6, 0x1p-5);
}

/// One draw in three is also made in bfloat16.
inline void expect_right_in_any_type(const Function& function, const Tensors& inputs) {
  expect_as_in_float64(function, inputs);
  if (one_in(3)) expect_as_in_float64_when_narrow(function, inputs);
}

}  // namespace kiln::draws
