// The runner must fail whatever it does not check.

#include "runner.h"

#include <kiln/ops/creation.h>
#include <kiln/serialize.h>

#include <cmath>
#include <filesystem>
#include <set>

#include "call.h"
#include "expect_error.h"
#include "scratch_folder.h"

namespace kiln::parity {
namespace {

Tensor one_by_two(float first, float second) {
  Tensor result = zeros({1, 2});
  result[0][0].fill_(first);
  result[0][1].fill_(second);
  return result;
}

/// A correct sum over the first axis, but for `changes`. An undefined tensor removes one.
void write_case(const std::string& path, const std::string& op, const std::string& attrs, StateDict changes = {}) {
  changes.insert({{"input.input", one_by_two(10, INFINITY)},
                  {"output", one_by_two(10, INFINITY)[0]},
                  {"grad_output", one_by_two(3, 4)[0]},
                  {"grad.input", one_by_two(3, 4)}});
  std::erase_if(changes, [](const auto& item) { return !item.second.defined(); });
  save(changes, path, {{"op", op}, {"attrs", attrs}});
}

TEST(ParityRunner, EveryOperatorHasACommittedCase) {
  std::set<std::string> covered;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(KILN_CASES_DIR)) {
    if (entry.path().extension() == ".safetensors") covered.insert(load_metadata(entry.path())["op"]);
  }
  for (const auto& [name, call] : operators()) EXPECT_TRUE(covered.contains(name)) << name;
}

TEST(ParityRunner, TakesNumbersListsAndNulls) {
  const ScratchFolder folder;
  for (const char* attrs : {R"({"dim": 0})", R"({"dim": [0], "keepdim": null})"}) {
    write_case(folder.path("case"), "sum", attrs, {{"output", one_by_two(10.0009F, INFINITY)[0]}});
    EXPECT_NO_THROW(run_case(folder.path("case"))) << attrs;
  }
}

TEST(ParityRunner, FailsOnWrongOrUnknownTensors) {
  const ScratchFolder folder;
  const std::vector<std::tuple<std::string, Tensor, std::string>> faults{
      {"output", one_by_two(10.0012F, INFINITY)[0], "output has 10 at element 0, not 10.0012"},
      {"output", one_by_two(NAN, INFINITY)[0], "not nan"},
      {"output", one_by_two(10, -INFINITY)[0], "not -inf"},
      {"output", one_by_two(10, INFINITY), "output has shape [2], not [1, 2]"},
      {"output", {}, "output is missing"},
      {"grad.input", one_by_two(3, 5), "grad.input has 4 at element 1, not 5"},
      {"after.input", one_by_two(0, INFINITY), "after.input has 10"},
      {"grad_output", {}, "grad_output is missing"},
      {"input.extra", zeros({1}), "unknown tensor input.extra"},
      {"grad.extra", zeros({1}), "unknown tensor grad.extra"},
      {"after.extra", zeros({1}), "unknown tensor after.extra"},
      {"extra", zeros({1}), "unknown tensor extra"}};
  for (const auto& fault : faults) {
    write_case(folder.path("case"), "sum", R"({"dim": 0})", {{std::get<0>(fault), std::get<1>(fault)}});
    EXPECT_ERROR(std::get<2>(fault), run_case(folder.path("case")));
  }
}

TEST(ParityRunner, FailsOnWrongOrUnknownMetadata) {
  const ScratchFolder folder;
  const std::vector<std::array<std::string, 3>> faults{
      {"summ", "{}", "unknown operator summ"},
      {"sum", R"({"dim": 0, "extra": null})", "unknown attribute extra"},
      {"sum", R"({"dim": 0.5})", "dim must be a whole number or a list of them, but is 0.5"},
      {"sum", R"({"keepdim": "no"})", "keepdim must be true or false"},
      {"sum", "[]", "must be a JSON object"},
      {"sum", std::string(100'000, '['), "nested deeper"},
      {"add", "{}", "the argument other is missing"},
      {"max_pool1d", "{}", "kernel_size is missing"}};
  for (const auto& [op, attrs, message] : faults) {
    write_case(folder.path("case"), op, attrs);
    EXPECT_ERROR(message, run_case(folder.path("case")));
  }
}

TEST(ParityRunner, CountsAFolderAndNamesFailures) {
  const ScratchFolder folder;
  std::ostringstream report;
  EXPECT_ERROR("No such file", run_folder(folder.path("missing"), report));
  folder.write("notes.txt", "not a case");
  EXPECT_ERROR("holds no .safetensors files", run_folder(folder.path(), report));
  write_case(folder.path("good.safetensors"), "sum", R"({"dim": 0})");
  EXPECT_TRUE(run_folder(folder.path(), report));
  folder.write("broken.safetensors", "");
  EXPECT_FALSE(run_folder(folder.path(), report));
  EXPECT_THAT(report.str(), testing::MatchesRegex(
                                "1 passed, 0 failed\nFAILED broken.safetensors: .*truncated.*\n1 passed, 1 failed\n"));
}

}  // namespace
}  // namespace kiln::parity
