#include <gmock/gmock.h>

#include "process.h"

namespace kiln {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

TEST(VariableSize, PrintsARowForEachLimit) {
  const Outcome outcome =
      run_program({"variable_size", "--sizes", "3", "--passes", "2", "--limits", "0,2,-1", "--shape-limits", "1"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(std::ranges::count(outcome.out, '\n'), 5);
  EXPECT_THAT(outcome.out, ContainsRegex("\n0 entries +0.0% +0 +0 "));
  EXPECT_THAT(outcome.out, ContainsRegex("\n2 entries +[0-9.]+% +[0-9]+ +2 "));
  EXPECT_THAT(outcome.out, ContainsRegex("\nunbounded +100.0% "));
  EXPECT_THAT(outcome.out, HasSubstr("\n1 shapes "));
}

TEST(VariableSize, ExplainsItsFlags) {
  EXPECT_THAT(run_program({"variable_size", "--help"}).out, HasSubstr("--shape-limits"));
  for (const char* flag : {"--limits=-2", "--shape-limits=0", "--sizes=0", "--passes=x"}) {
    const Outcome outcome = run_program({"variable_size", flag});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(std::string(flag, 7)));
  }
}

TEST(CacheBench, PrintsThreeCostsForEachCall) {
  const Outcome outcome = run_program({"cache_bench", "--seconds", "0.001"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  for (const std::string name : {"convolution lookup", "conv2d call", "linear call"}) {
    EXPECT_THAT(outcome.out, ContainsRegex(name + "( +[0-9.]+){4}\n"));
  }
}

}  // namespace
}  // namespace kiln
