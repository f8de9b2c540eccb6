#include <algorithm>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <thread>

#include "arrays.h"
#include "cpu_count.h"
#include "expect_error.h"
#include "memory_use.h"
#include "parallel.h"
#include "profile.h"
#include "random_bits.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

using testing::Each;

constexpr size_t kMegabyte = size_t{1} << 20;

/// Puts back the settings that a test changes.
class Runtime : public testing::Test {
  void TearDown() override {
    set_num_threads(threads_);
    pool::set_limit(limit_);
  }

  int threads_ = get_num_threads();
  size_t limit_ = pool::limit();
};

TEST_F(Runtime, PoolReusesMemoryAtAnySize) {
  pool::release();
  const size_t used = pool::stats().used_bytes;
  std::vector<Buffer> parts(4);
  for (Buffer& part : parts) part = Buffer(kMegabyte);
  const std::byte* start = parts[0].data();
  EXPECT_GE(pool::stats().used_bytes, used + (4 * kMegabyte));
  for (const size_t i : {1, 3, 0, 2}) parts[i] = {};
  EXPECT_EQ(pool::stats().used_bytes, used);
  EXPECT_GE(pool::stats().idle_bytes, 4 * kMegabyte);
  EXPECT_GE(pool::stats().peak_used_bytes, 4 * kMegabyte);
  EXPECT_EQ(Buffer(4 * kMegabyte).data(), start);
  pool::release();
  EXPECT_EQ(pool::stats().idle_bytes, 0);
}

TEST_F(Runtime, PoolKeepsItsLimitAndSparesLiveBuffers) {
  pool::set_limit(100'000);
  Generator generator(1);
  std::vector<std::pair<Buffer, std::string>> live(16);
  for (int round = 0; round < 500; ++round) {
    auto& [buffer, contents] = live[static_cast<size_t>(generator.below(16))];
    ASSERT_TRUE(!buffer || std::memcmp(buffer.data(), contents.data(), contents.size()) == 0);
    contents.assign(static_cast<size_t>(generator.below(200'000)), static_cast<char>(1 + (round % 100)));
    buffer = Buffer(contents.size());
    contents.copy(buffer.data<char>(), contents.size());
    ASSERT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % 64, 0);
    ASSERT_LE(pool::stats().idle_bytes, 100'000);
  }
}

TEST_F(Runtime, PoolGivesUpWhatAGrowingBufferLeavesBehind) {
  pool::release();
  const size_t mapped = address_space_in_use();
  for (size_t size = 300; size < 340; size += 8) {
    const Buffer grown(size * kMegabyte);
    EXPECT_LT(pool::stats().idle_bytes, kMegabyte);
  }
  pool::release();
  EXPECT_LT(address_space_in_use(), mapped + (100 * kMegabyte));
}

TEST_F(Runtime, PoolMakesDoWithLittleAddressSpace) {
  expect_fits_in(40 * kMegabyte, [] {
    std::vector<Buffer> kept;
    for (const size_t size : {20, 25, 30}) {
      std::memset(Buffer(size * kMegabyte).data(), 0, size * kMegabyte);
      // These stay in what the large one has left, and must not keep the rest of it mapped.
      for (int i = 0; i < 3; ++i) std::memset(kept.emplace_back(100'000).data(), 7, 100'000);
      kept[kept.size() - 2] = {};
    }
    EXPECT_ERROR("out of memory", Buffer{50 * kMegabyte});
    for (const Buffer& buffer : kept) {
      EXPECT_TRUE(!buffer || std::count(buffer.data(), buffer.data() + 100'000, std::byte{7}) == 100'000);
    }
  });
}

TEST_F(Runtime, PoolReportsAnImpossibleRequest) {
  for (const size_t bytes : {size_t{1} << 58, SIZE_MAX}) EXPECT_ERROR("out of memory", Buffer{bytes});
}

TEST_F(Runtime, ParallelLoopsCoverEachIndexOnce) {
  set_num_threads(3);
  for (const auto& [count, grain, parts] :
       std::vector<std::array<int64_t, 3>>{{0, 1, 1}, {9, 5, 1}, {10, 5, 2}, {100, 0, 3}}) {
    EXPECT_EQ(Partition(count, grain).parts(), parts);
    std::vector<int> visits(static_cast<size_t>(count));
    parallel_for(count, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) ++visits[static_cast<size_t>(i)];
    });
    EXPECT_THAT(visits, Each(1));
  }
}

TEST_F(Runtime, ParallelLoopsDoNotNestAndPassOnErrors) {
  set_num_threads(2);
  parallel_for(2, 1, [](int64_t, int64_t) { EXPECT_EQ(available_threads(), 1); });
  {
    const SerialScope serial;
    EXPECT_EQ(available_threads(), 1);
  }
  EXPECT_EQ(available_threads(), 2);
  EXPECT_ERROR("part 1", parallel_for(2, 1, [](int64_t begin, int64_t) { require(begin == 0, "part {}", begin); }));
  EXPECT_ERROR("from 1 to 1024, but is 0", set_num_threads(0));
}

TEST(CpuCount, ReadsQuotasOfBothCgroupVersions) {
  struct Case {
    std::string groups;
    std::map<std::string, std::string> files;
    std::optional<int> cores;
  };
  const std::string v1 = "5:memory:/job\n4:cpu,cpuacct:/job\n0::/\n";
  const std::vector<Case> cases{
      {"", {}, std::nullopt},
      {"0::/\n", {{"cpu.max", "max 100000\n"}}, std::nullopt},
      {"0::/\n", {{"cpu.max", "150000 100000\n"}}, 2},
      {"0::/\n", {{"cpu.max", "1000 100000\n"}}, 1},
      {"0::/a/b:c\n", {{"a/cpu.max", "300000 100000\n"}, {"a/b:c/cpu.max", "800000 100000\n"}}, 3},
      {"0::/not/mounted\n", {{"cpu.max", "400000 100000\n"}}, 4},
      {"0::/\n", {{"cpu.max", "100000 0\n"}}, std::nullopt},
      {v1, {{"cpu,cpuacct/job/cpu.cfs_quota_us", "250000\n"}, {"cpu,cpuacct/job/cpu.cfs_period_us", "100000\n"}}, 3},
      {v1, {{"cpu,cpuacct/cpu.cfs_quota_us", "-1\n"}, {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}, std::nullopt}};
  for (const auto& [groups, files, cores] : cases) {
    const ScratchFolder root;
    root.write("proc/self/cgroup", groups);
    for (const auto& [name, contents] : files) root.write("sys/fs/cgroup/" + name, contents);
    EXPECT_EQ(quota_share(cgroup_quotas(root.path())), cores) << testing::PrintToString(files);
  }
  EXPECT_GE(allowed_cores(), 1);
}

TEST(Generator, IsItsSeedAndPosition) {
  Generator generator(7);
  generator.take(5);
  Generator resumed(7, 5);
  EXPECT_EQ(generator.uniform(), resumed.uniform());
  EXPECT_EQ(generator.position(), 6);
  const std::set<double> draws{Generator(7).uniform(), Generator(8).uniform(), generator.fork(0).uniform(),
                               generator.fork(1).uniform(), Generator(8).fork(0).uniform()};
  EXPECT_EQ(draws.size(), 5);
  EXPECT_ERROR("must be positive, but is 0", generator.below(0));
  // SplitMix64's first output from the state 0.
  Generator zero;
  EXPECT_EQ(RandomBits(zero, 1)[0], 0xe220a8397b1dcdaf);
}

TEST(Generator, AScopeBindsOnlyItsThread) {
  Generator own;
  const Generator* outer = &default_generator();
  {
    const GeneratorScope scope(own);
    EXPECT_EQ(&default_generator(), &own);
    std::thread([&] { EXPECT_EQ(&default_generator(), outer); }).join();
  }
  EXPECT_EQ(&default_generator(), outer);
}

TEST_F(Runtime, RandomFillsIgnoreThreadsLayoutAndPrecision) {
  const auto draw = [](int threads, const Array& array) {
    set_num_threads(threads);
    manual_seed(3);
    fill_normal(array, 0, 1);
    return values_of(to_dtype(array, DType::Float32));
  };
  const Shape shape{2, 5, 5000};
  const Values expected = draw(1, Array::empty(shape));
  EXPECT_EQ(draw(3, Array::empty(shape)), expected);
  EXPECT_EQ(draw(2, Array::channels_last(shape)), expected);
  const Values wide = draw(1, Array::empty(shape, DType::Float64));
  EXPECT_EQ(draw(3, Array::channels_last(shape, DType::Float64)), wide);
  // They come from uniform numbers that have more bits after float32's.
  for (size_t i = 0; i < wide.size(); ++i) ASSERT_NEAR(wide[i], expected[i], 1e-4);
}

TEST(Random, DistributionsHaveTheirMomentsAndBounds) {
  manual_seed(0);
  constexpr int kCount = 100'000;
  const auto check = [](const Array& array, double mean, double variance) {
    Values values = values_of(array);
    double squares = 0;
    for (const double value : values) squares += (value - mean) * (value - mean);
    EXPECT_NEAR(std::reduce(values.begin(), values.end()) / kCount, mean, 4 * std::sqrt(variance / kCount));
    EXPECT_NEAR(squares / kCount, variance, 0.02 * variance);
    return values;
  };
  const Array reals = Array::empty({kCount});
  fill_normal(reals, 1, 2);
  check(reals, 1, 4);
  fill_uniform(reals, -1, 5);
  EXPECT_THAT(check(reals, 2, 3), Each(testing::AllOf(testing::Ge(-1), testing::Lt(5))));
  const Array integers = Array::empty({kCount}, DType::Int64);
  fill_integers(integers, -2, 3);
  EXPECT_THAT(check(integers, 0, 2), Each(testing::AnyOf(-2, -1, 0, 1, 2)));
}

TEST(Random, RoundingNeverReachesTheUpperBound) {
  const Array array = Array::empty({1000});
  fill_uniform(array, 1e6, 1e6 + 1);
  EXPECT_THAT(values_of(array), Each(testing::Lt(1e6 + 1)));
}

TEST(Profiler, CountsSpansOnlyWhileOn) {
  const auto call = [](const char* op) { const profile::Span span({op, "forward", "plain"}, {2, 3}, 1); };
  profiler::start();
  call("forgotten");
  profiler::start();
  for (int i = 0; i < 3; ++i) call("counted");
  profiler::stop();
  call("late");
  const std::string table = profiler::table();
  EXPECT_THAT(table, testing::ContainsRegex("\ncounted +forward +plain +3 "));
  EXPECT_EQ(std::ranges::count(table, '\n'), 3) << table;
}

[[noreturn]] void profile_with_a_bad_log_level() {
  setenv("KILN_PROFILE", "1", 1);
  setenv("KILN_LOG", "loud", 1);
  try {
    profiler::start();
  } catch (const Error& error) {
    std::fputs(error.what(), stderr);
  }
  std::exit(0);
}

TEST(ProfilerDeathTest, ABadLogLevelDoesNotAbortAtExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // Settings are read once, so this needs a new process.
  EXPECT_EXIT(profile_with_a_bad_log_level(), testing::ExitedWithCode(0), "KILN_LOG must be");
}

TEST(Profiler, TraceIsJsonWhateverTheNames) {
  const ScratchFolder folder;
  profiler::start();
  {
    const profile::Span outer({"a \"b\"\\\n", "backward", "jit"}, {2, 3});
    const profile::Span inner({"caf\xe9", "", "plain"});
  }
  profiler::stop();
  profiler::write_trace(folder.path("trace.json"));
  const auto events = nlohmann::json::parse(folder.read("trace.json")).at("traceEvents");
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0].at("name"), "caf\uFFFD");
  EXPECT_EQ(events[1].at("name"), "a \"b\"\\\n backward");
  EXPECT_EQ(events[1].at("args").at("shape"), "[2, 3]");
  EXPECT_ERROR("missing/trace.json: No such file", profiler::write_trace(folder.path("missing/trace.json")));
}

}  // namespace
}  // namespace kiln
