// The caches on their own, with numbers for entries.

#include <sched.h>

#include <cmath>
#include <future>
#include <map>
#include <thread>

#include "allocations.h"
#include "convolution/geometry.h"
#include "expect_error.h"
#include "fixture.h"
#include "fusion/epilogue.h"
#include "primitive.h"
#include "shape_tag.h"

namespace kiln::cache {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

auto& numbers = SignatureCache::create("numbers", "forward");
auto& others = SignatureCache::create("others", "forward");

std::shared_ptr<const int64_t> use(int64_t key, SignatureCache& cache = numbers) {
  return cache.get(Signature(key), [&] { return key; });
}

/// The hit rate of the last round of a loop that uses each of its keys `repeats` times in a row.
double loop(int64_t first, int64_t count, int rounds = 1, int repeats = 1) {
  int64_t hits = 0;
  for (int round = 0; round < rounds; ++round) {
    hits = -numbers.stats().hits;
    for (int64_t call = 0; call < count * repeats; ++call) {
      const int64_t key = first + (call / repeats);
      EXPECT_EQ(*use(key), key);
    }
    hits += numbers.stats().hits;
  }
  return static_cast<double>(hits) / static_cast<double>(count * repeats);
}

using Cache = EmptyCaches;

TEST_F(Cache, HoldsExactlyItsLimit) {
  for (const auto& [limit, held] : std::map<int64_t, int64_t>{{0, 0}, {1, 1}, {2, 2}, {32, 32}, {kUnbounded, 2000}}) {
    restart(limit);
    loop(0, 2000);
    const Stats stats = numbers.stats();
    EXPECT_EQ(stats.entries, held);
    EXPECT_EQ(stats.largest, held);
    EXPECT_EQ(stats.evictions, limit == 0 ? 0 : 2000 - held);
    restart(limit);
    if (held > 0) {
      EXPECT_EQ(loop(0, held, 2), 1) << limit;
    }
  }
}

TEST_F(Cache, ShrinksAndClearsFromCode) {
  loop(0, 10);
  use(0, others);
  set_limit(4);
  EXPECT_EQ(limit(), 4);
  EXPECT_EQ(total().entries, 5);
  EXPECT_EQ(loop(6, 4), 1);
  EXPECT_ERROR("but is -2", set_limit(-2));
  clear();
  EXPECT_EQ(total().entries, 0);
}

TEST_F(Cache, KeepsMostOfALongLoopAndAllOfTheNextShortOne) {
  for (const int repeats : {1, 2}) {
    restart(64);
    EXPECT_DOUBLE_EQ(loop(0, 80, 10, repeats), 1 - (17.0 / 80 / repeats));
    EXPECT_EQ(loop(100, 40, 3, repeats), 1);
    EXPECT_EQ(loop(100, 40, 7, repeats), 1);
    EXPECT_EQ(loop(200, 64, 3, repeats), 1);
  }
}

TEST_F(Cache, TakesOnANewLoopAfterItsLimitHasGrown) {
  restart(8);
  loop(0, 8);
  set_limit(16);
  loop(100, 8);
  // The new loop has the key that was on trial under the old limit.
  EXPECT_EQ(loop(7, 10, 3), 1);
}

TEST_F(Cache, KeysThatNeverReturnDoNotFlushALoop) {
  restart(16);
  loop(0, 15);
  for (int64_t round = 1; round <= 10; ++round) {
    loop(100 * round, 50);
    EXPECT_EQ(loop(0, 15), 1);
  }
}

TEST_F(Cache, TellsKeysApartByEveryBit) {
  using List = std::vector<int>;
  const std::vector<Signature> keys{Signature(),
                                    Signature(0.0),
                                    Signature(-0.0),
                                    Signature(0, 0),
                                    Signature(1.0),
                                    Signature(std::nextafter(1.0, 2.0)),
                                    Signature(std::nanf("")),
                                    Signature(List{1, 2}, List{3}),
                                    Signature(List{1}, List{2, 3})};
  for (int round = 0; round < 2; ++round) {
    for (size_t i = 0; i < keys.size(); ++i) EXPECT_EQ(*numbers.get(keys[i], [&] { return i; }), i);
  }
  EXPECT_EQ(numbers.stats().hits, std::ssize(keys));
}

TEST_F(Cache, ComparesKeysWhoseHashesAgree) {
  // The last word is mixed by an odd factor and a shift, so it can be solved for.
  const uint64_t factor = Signature(0, 1).hash() - Signature(0, 0).hash();
  uint64_t inverse = factor;
  for (int step = 0; step < 5; ++step) inverse *= 2 - (factor * inverse);
  const Signature first(1, 0);
  const uint64_t mixed = (first.hash() - Signature(2, 0).hash()) * inverse;
  const Signature second(2, mixed ^ (mixed >> 32));
  ASSERT_EQ(first.hash(), second.hash());
  for (const int64_t limit : {2, 1}) {
    restart(limit);
    for (int round = 0; round < 2; ++round) {
      EXPECT_EQ(*numbers.get(first, [] { return 1; }), 1);
      EXPECT_EQ(*numbers.get(second, [] { return 2; }), 2);
    }
  }
}

TEST_F(Cache, KeysHoldTheThreadCount) {
  for (const int threads : {1, 2, 1, 2}) {
    set_num_threads(threads);
    EXPECT_EQ(*cached(numbers, Signature(7), [&] { return threads; }), threads);
  }
  EXPECT_EQ(numbers.stats().hits, 2);
}

TEST_F(Cache, AHitAllocatesNothing) {
  const ConvGeometry geometry{.rank = 2, .batch = 8};
  const fusion::PostOps post({});
  const LayoutPtr layout = Layout::permuted({2, 3}, {1, 0});
  const auto allocations_of_a_call = [&] {
    const int64_t before = allocations();
    cached(numbers, Signature(geometry, true, post, *layout, Shape{1, 2}, 0.5), [] { return 1; });
    return allocations() - before;
  };
  EXPECT_GT(allocations_of_a_call(), 0);
  EXPECT_EQ(allocations_of_a_call(), 0);
  ShapeLimit shapes(1);
  const ShapeScope scope(shapes, std::array<int64_t, 1>{1});
  allocations_of_a_call();  // Records that the shape uses the entry.
  EXPECT_EQ(allocations_of_a_call(), 0);
}

TEST_F(Cache, AnEntryInUseOutlivesItsEviction) {
  restart(1);
  auto held = use(1);
  const std::weak_ptr<const int64_t> watch = held;
  use(2);
  EXPECT_EQ(*held, 1);
  held.reset();
  EXPECT_TRUE(watch.expired());
}

TEST_F(Cache, AFailedCreationLeavesNothing) {
  EXPECT_ERROR("no kernel", numbers.get(Signature(1), []() -> int64_t { fail("no kernel"); }));
  EXPECT_EQ(numbers.stats().entries, 0);
  EXPECT_EQ(*use(1), 1);
}

TEST_F(Cache, CreationBlocksNoOtherCall) {
  use(1);
  std::promise<void> started;
  std::promise<void> finish;
  auto slow = std::async(std::launch::async, [&] {
    return numbers.get(Signature(2), [&] {
      started.set_value();
      finish.get_future().wait();
      return int64_t{2};
    });
  });
  started.get_future().wait();
  EXPECT_EQ(loop(1, 1), 1);
  const auto quick = use(2);
  finish.set_value();
  EXPECT_EQ(slow.get(), quick);
  EXPECT_EQ(numbers.stats().entries, 2);
}

TEST_F(Cache, BypassesOnlyTheNamedOperators) {
  use(1);
  set_bypass({"numbers"});
  EXPECT_EQ(loop(1, 3, 2), 0);
  use(1, others);
  EXPECT_EQ(numbers.stats().entries, 0);
  EXPECT_EQ(others.stats().entries, 1);
  EXPECT_ERROR("\"conv\" is not an operator with a cache", set_bypass({"conv"}));
  EXPECT_EQ(loop(1, 3, 2), 0);
  set_bypass({});
  EXPECT_EQ(loop(1, 3, 2), 1);
}

TEST_F(Cache, CountsAndReports) {
  restart(2);
  for (const int64_t key : {1, 1, 1, 1, 1, 2, 3}) use(key);
  use(1, others);
  EXPECT_GT(numbers.stats().creation_seconds, 0);
  EXPECT_EQ(total().hit_rate(), 0.5);
  EXPECT_THAT(report(), AllOf(ContainsRegex("numbers +forward +4 +3 +1 +2 +2 "), ContainsRegex("total +4 +4 +1 +3 +2 "),
                              Not(HasSubstr("pooling"))));
  reset_stats();
  EXPECT_THAT(report(), ContainsRegex("total +0 +0 +0 +3 +2 +0.0"));
}

void use_for(ShapeLimit& limit, int64_t shape, std::initializer_list<int64_t> keys) {
  const ShapeScope scope(limit, std::array{shape});
  for (const int64_t key : keys) use(key);
}

TEST_F(Cache, TheLeastRecentShapeLeavesWithWhatOnlyItUses) {
  ShapeLimit model(2);
  ShapeLimit other_model(1);
  use_for(model, 1, {10, 11});
  use_for(model, 2, {10, 20, 21, 22, 23});
  use_for(other_model, 2, {20});
  use(21);
  use_for(model, 1, {});
  use_for(model, 3, {30});
  EXPECT_EQ(model.shapes_held(), 2);
  EXPECT_EQ(numbers.stats().evictions, 2);
  use_for(other_model, 3, {30});
  EXPECT_EQ(numbers.stats().evictions, 3);
  for (const int64_t key : {10, 11, 21, 30}) EXPECT_EQ(loop(key, 1), 1) << key;
  EXPECT_ERROR("at least 1 shape", ShapeLimit(0));
}

TEST_F(Cache, ScopesNestAndReachTheComputeThreads) {
  set_num_threads(2);
  ShapeLimit outer(1);
  const ShapeScope scope(outer, std::array<int64_t, 1>{1});
  {
    ShapeLimit inner(1);
    use_for(inner, 1, {10});
    parallel_for(2, 1, [](int64_t begin, int64_t) { use(begin); });
    EXPECT_EQ(numbers.stats().entries, 3);
  }
  EXPECT_EQ(numbers.stats().entries, 2);
  use_for(outer, 2, {});
  EXPECT_EQ(numbers.stats().entries, 0);
  use(3);  // For a shape that has left.
  EXPECT_EQ(numbers.stats().entries, 0);
}

using Threads = EmptyCaches;

TEST_F(Threads, ShapesThatLeaveWhileInUseLeaveNoEntryBehind) {
  {
    ShapeLimit shared(1);
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (int64_t thread = 0; thread < 8; ++thread) {
      threads.emplace_back([&, thread] {
        for (int64_t step = 0; step < 300; ++step) use_for(shared, thread + step, {step, (1000 * thread) + step});
      });
    }
  }
  EXPECT_EQ(numbers.stats().entries, 0);
}

int onednn_capacity() { return dnnl::get_primitive_cache_capacity(); }

void say(int64_t value) { std::fprintf(stderr, "%lld;", static_cast<long long>(value)); }

void say_limits() {
  use(1);
  say(limit());
  say(onednn_capacity());
  set_limit(7);
  clear();
  say(onednn_capacity());
}

struct Process {
  std::map<std::string, std::string> variables;
  void (*body)();
  std::string prints;  ///< A pattern for the whole of standard error.
};

[[noreturn]] void run_and_exit(const Process& process) {
  for (const char* name : {"KILN_CACHE_SIZE", "KILN_CACHE_STATS", "KILN_CACHE_BYPASS", "KILN_LOG", "KILN_NUM_THREADS",
                           "OMP_NUM_THREADS", "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "DNNL_PRIMITIVE_CACHE_CAPACITY"}) {
    unsetenv(name);
  }
  for (const auto& [name, value] : process.variables) setenv(name.c_str(), value.c_str(), 1);
  try {
    process.body();
  } catch (const Error& error) {
    std::fputs(error.what(), stderr);
  }
  std::exit(0);
}

/// Variables are read once and warnings are given once, so each case starts the program again.
void expect_output(const std::vector<Process>& processes) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const Process& process : processes) {
    EXPECT_EXIT(run_and_exit(process), ::testing::ExitedWithCode(0), "^" + process.prints + "$");
  }
}

TEST(Variables, SetTheLimitsOfBothCachesAndAreLoggedOnce) {
  const auto logged = [](const std::string& size) { return ".kiln info. KILN_CACHE_SIZE=" + size + ": [^\n]*\n"; };
  expect_output({{{}, say_limits, "256;256;7;"},
                 {{{"KILN_CACHE_SIZE", "32"}}, say_limits, logged("32") + "32;32;7;"},
                 {{{"KILN_CACHE_SIZE", "0"}}, say_limits, logged("0") + "0;1024;7;"},
                 {{{"KILN_CACHE_SIZE", "-1"}}, say_limits, logged("-1") + "-1;1024;7;"},
                 {{{"ONEDNN_PRIMITIVE_CACHE_CAPACITY", "99"}}, say_limits, "256;99;99;"},
                 {{{"DNNL_PRIMITIVE_CACHE_CAPACITY", "0"}}, say_limits, "256;0;0;"}});
}

TEST(Variables, AreNamedWhenMalformed) {
  std::vector<Process> processes{{{{"KILN_CACHE_STATS", "yes"}}, say_limits, "KILN_CACHE_STATS must be 0 or 1.*"},
                                 {{{"KILN_CACHE_BYPASS", "conv"}}, say_limits, "KILN_CACHE_BYPASS: .*convolution.*"},
                                 {{{"KILN_CACHE_SIZE", "x"}}, [] { total(); }, "KILN_CACHE_SIZE must .*"}};
  for (const std::string text : {"many", "-2", "32x", "1.5", "0x10", "99999999999999999999"}) {
    processes.push_back({{{"KILN_CACHE_SIZE", text}}, say_limits, "KILN_CACHE_SIZE must .*\"" + text + "\""});
  }
  expect_output(processes);
}

TEST(Variables, BypassAndPrintTheTableAtExit) {
  const auto body = [] { loop(0, 3, 2); };
  expect_output({{{{"KILN_CACHE_STATS", "1"}}, body, "operator .*\nnumbers +forward +3 +3 +0 +3 +3 .*\ntotal .*"},
                 {{{"KILN_CACHE_STATS", "1"}, {"KILN_CACHE_BYPASS", "pooling, numbers"}}, body, ".*total +0 +6 .*"},
                 {{{"KILN_CACHE_STATS", "0"}}, body, ""}});
}

TEST(Thrashing, IsReportedOnceAndOnlyWhenItLasts) {
  const std::string warning = ".kiln warning. the numbers forward cache is thrashing[^\n]*KILN_CACHE_SIZE[^\n]*\n";
  const auto slightly_too_long = [] { loop(0, 320, 10); };
  const auto far_too_long = [] { loop(0, 5000, 2); };
  const auto one_change_of_loop = [] {
    loop(0, 256, 3);
    loop(1000, 256, 3);
  };
  const auto rare_strangers = [] {
    set_limit(32);
    for (int64_t round = 1; round <= 200; ++round) {
      loop(0, 30);
      use(100 * round);
    }
  };
  expect_output({{{}, slightly_too_long, warning},
                 {{}, far_too_long, warning},
                 {{}, one_change_of_loop, ""},
                 {{}, rare_strangers, ""}});
}

TEST(ThreadCount, FollowsTheAffinityMask) {
  const auto on_one_cpu = [] {
    cpu_set_t mask{};
    CPU_SET(sched_getcpu(), &mask);
    say(sched_setaffinity(0, sizeof mask, &mask));
    say(get_num_threads());
  };
  expect_output({{{}, on_one_cpu, "0;1;"}});
}

}  // namespace
}  // namespace kiln::cache
