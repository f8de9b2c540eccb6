#include <gmock/gmock.h>
#include <kiln/nn/linear.h>
#include <kiln/random.h>

#include "onnx_cases.h"
#include "operator_table.h"

namespace kiln::table {
namespace {

TEST_P(Operator, ExportsToOnnxOrIsRefusedByName) {
  const Row& row = GetParam();
  const auto inputs = [&](uint64_t seed) {
    manual_seed(seed);
    std::vector<Tensor> all;
    all.reserve(row.inputs.size());
    for (const Input& input : row.inputs) all.push_back(input().detach());
    // As in PyTorch, squares overflow in a file. Only Kiln's kernels switch to float64 for them.
    if (std::string_view(row.name).ends_with("of_huge_values")) all[0] = all[0] * 1e-15;
    return all;
  };
  std::string name = testing::UnitTest::GetInstance()->current_test_info()->test_suite_name();
  name = name.substr(0, name.find('/')) + "-" + row.name;
  nn::Identity no_state;
  OnnxCase exported(name, no_state, [&](std::vector<Tensor>& x) { return std::vector{row.call({x, false})}; });
  try {
    if (exported.save_for_any_batch_or_one(inputs(1))) exported.add_call_on_other_batch(inputs(3));
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), testing::ContainsRegex(kRefusedInOnnx));
    return;
  }
  exported.add_call(inputs(2));
}

}  // namespace
}  // namespace kiln::table
