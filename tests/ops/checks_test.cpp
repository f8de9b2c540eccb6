#include <kiln/checks.h>

#include "draws.h"
#include "expect_error.h"

namespace kiln::draws {
namespace {

class Checking : Scoped {
 public:
  explicit Checking(Checks chosen) { set_checks(chosen); }
  ~Checking() { set_checks(before_); }

 private:
  Checks before_ = checks();
};

Tensor network(const Tensors& in) {
  const TensorOptions type{.dtype = in[0].dtype()};
  Tensor x = conv2d(in[0], in[1], {}, {.padding = 1});
  x = relu_(batch_norm(std::move(x), zeros({8}, type), ones({8}, type), {}, {}, {.training = true}));
  x = max_pool2d(local_response_norm(std::move(x), 3), 2);
  return log_softmax(layer_norm(linear(x.flatten(1), in[2]), 5), 1);
}

Tensors network_inputs() {
  manual_seed(0);
  return {randn({4, 3, 6, 6}), randn({8, 3, 3, 3}, {.requires_grad = true}), randn({5, 72}, {.requires_grad = true})};
}

TEST(Checks, LeaveSoundResultsAsTheyAre) {
  const Tensors expected = results_of(network, network_inputs(), DType::Float32);
  for (const Checks chosen : {Checks{.nan = true}, Checks{.reference = true}, Checks{true, true}}) {
    const Checking checking(chosen);
    expect_close(results_of(network, network_inputs(), DType::Float32), expected);
  }
}

TEST(NanCheck, NamesTheFirstOperatorEvenWhereItWouldBeFused) {
  const Checking checking({.nan = true});
  const Tensor large = full({2, 4}, 1e30);
  EXPECT_ERROR("linear forward made infinity in a result of shape [2, 2]. Its inputs were finite",
               sum(tanh(linear(large, large))).item());
  EXPECT_ERROR("log forward made NaN", relu(log(-large)));
}

TEST(NanCheck, NamesTheOperatorInBackward) {
  const Checking checking({.nan = true});
  const Tensor x = zeros({3}, {.requires_grad = true});
  EXPECT_ERROR("sqrt backward made infinity in the gradient of input 0", sum(sqrt(x * 2)).backward());
}

TEST(NanCheck, LetsMasksThrough) {
  const Checking checking({.nan = true});
  const Tensor scores = randn({3, 3}, {.requires_grad = true});
  const Tensor weights = softmax(masked_fill(scores, triu(ones({3, 3}), 1) > 0, -INFINITY), 1);
  sum(weights * randn({3, 3})).backward();
  EXPECT_EQ(weights[0][0].item(), 1);
}

TEST(ReferenceCheck, GivesBothValuesAndTheirPlace) {
  const Checking checking({.reference = true});
  // Each product needs more digits than float32 has, and nothing but those is left of their sum.
  const Tensor x = tensor({{16777215.0, 16777213.0, 16777211.0, 16777209.0}});
  const Tensor weight = tensor({{16777213.0, -16777215.0, 16777207.0, -16777209.0}});
  EXPECT_ERROR("KILN_CHECK=reference: linear forward: the result, of shape [1, 1], has", linear(x, weight));
  EXPECT_ERROR("at [0, 0], where the reference kernel has", linear(x, weight));
}

TEST(ReferenceCheck, UpdatesRunningStatisticsOnce) {
  const Checking checking({.reference = true});
  const Tensor running_mean = zeros({1});
  batch_norm(tensor({{7.0}, {13.0}}), running_mean, ones({1}), {}, {}, {.training = true});
  EXPECT_FLOAT_EQ(running_mean.item(), 1);
}

TEST(GuardZones, NoticeAWriteOnEitherSide) {
  const GuardZones zones;
  const int64_t before = GuardZones::broken();
  for (const int place : {-1, 0, 9, 10}) {
    const Tensor x = empty({10});
    float* values = x.mutable_data().data();
    EXPECT_TRUE(std::isnan(values[place]));
    values[place] = 1;
  }
  EXPECT_EQ(GuardZones::broken(), before + 2);
}

TEST(NanCheck, SeesASumOfGradients) {
  const Checking checking({.nan = true});
  const Tensor x = zeros({1}, {.requires_grad = true});
  EXPECT_ERROR("adding up gradients made infinity", (sum(x * 3e38) + sum(x * 3e38)).backward());
}

}  // namespace
}  // namespace kiln::draws
