#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "environment.h"
#include "expect_error.h"
#include "file.h"
#include "log.h"
#include "require.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

constexpr const char* kVariable = "KILN_TEST_SETTING";

TEST(Environment, UnsetAndEmptyAreAlike) {
  for (const bool empty : {true, false}) {
    empty ? setenv(kVariable, "", 1) : unsetenv(kVariable);
    EXPECT_EQ(environment::text(kVariable), std::nullopt);
    EXPECT_EQ(environment::integer(kVariable, 0), std::nullopt);
    EXPECT_TRUE(environment::flag(kVariable, true));
    EXPECT_FALSE(environment::flag(kVariable, false));
  }
}

TEST(Environment, IntegersAreWholeAndInRange) {
  for (const int value : {-1, 0, 8}) {
    setenv(kVariable, std::to_string(value).c_str(), 1);
    EXPECT_EQ(environment::integer(kVariable, -1, 8), value);
  }
  for (const std::string text : {"-2", "9", "4.0", "4k", "four", "99999999999999999999"}) {
    setenv(kVariable, text.c_str(), 1);
    EXPECT_ERROR("KILN_TEST_SETTING must be a whole number from -1 to 8, but is \"" + text + '"',
                 environment::integer(kVariable, -1, 8));
  }
}

TEST(Environment, FlagsAreZeroOrOne) {
  setenv(kVariable, "0", 1);
  EXPECT_FALSE(environment::flag(kVariable, true));
  setenv(kVariable, "1", 1);
  EXPECT_TRUE(environment::flag(kVariable, false));
  setenv(kVariable, "off", 1);
  EXPECT_ERROR("must be 0 or 1, but is \"off\"", environment::flag(kVariable, true));
}

TEST(Require, ThrowsOnlyOnFailure) {
  EXPECT_NO_THROW(require(true, "unused {}", 1));
  EXPECT_ERROR("op: 3 is not {4}", require(false, "op: {} is not {}", 3, "{4}"));
}

// The level is read once, so each of these needs a process of its own.
[[noreturn]] void log_at(const char* level) {
  setenv("KILN_LOG", level, 1);
  try {
    logging::debug("one");
    logging::info("two");
    logging::warn("three {}");
  } catch (const Error& error) {
    std::fputs(error.what(), stderr);
  }
  std::_Exit(0);
}

TEST(LogDeathTest, FollowsTheLevel) {
  const auto exits = testing::ExitedWithCode(0);
  EXPECT_EXIT(log_at(""), exits, testing::Eq("[kiln info] two\n[kiln warning] three {}\n"));
  EXPECT_EXIT(log_at("debug"), exits, testing::StartsWith("[kiln debug] one\n"));
  EXPECT_EXIT(log_at("off"), exits, testing::IsEmpty());
  EXPECT_EXIT(log_at("loud"), exits, "KILN_LOG must be .* but is \"loud\"");
}

void replace_file(const std::string& path, const std::string& contents) {
  AtomicFile file(path);
  file.write(contents);
  file.commit();
}

TEST(InputFile, ReadsAtAnOffsetAndNamesFailures) {
  const ScratchFolder folder;
  const InputFile file(folder.write("a", "012345"));
  EXPECT_EQ(file.size(), 6);
  EXPECT_EQ(file.read(2, 3), "234");
  EXPECT_ERROR("/a: it ends before byte 7", file.read(4, 3));
  EXPECT_ERROR("/b: No such file", InputFile{folder.path("b")});
  EXPECT_ERROR("it is a folder", InputFile{folder.path()});
  ASSERT_EQ(mkfifo(folder.path("pipe").c_str(), 0600), 0);
  EXPECT_ERROR("not a regular file", InputFile{folder.path("pipe")});
}

TEST(AtomicFile, ChangesNothingUntilCommitted) {
  const ScratchFolder folder;
  const std::string path = folder.write("a", "old");
  {
    AtomicFile file(path);
    file.write("abandoned");
    EXPECT_EQ(folder.read("a"), "old");
  }
  EXPECT_EQ(folder.read("a"), "old");
  EXPECT_THAT(folder.names(), ElementsAre("a"));
  replace_file(path, "new");
  EXPECT_EQ(folder.read("a"), "new");
  EXPECT_THAT(folder.names(), ElementsAre("a"));
}

TEST(AtomicFile, KeepsLinksAndPermissions) {
  const ScratchFolder folder;
  fs::create_symlink("a", folder.path("link"));
  replace_file(folder.path("link"), "first");
  fs::permissions(folder.path("a"), fs::perms::owner_all);
  replace_file(folder.path("link"), "second");
  EXPECT_TRUE(fs::is_symlink(folder.path("link")));
  EXPECT_EQ(folder.read("a"), "second");
  EXPECT_EQ(fs::status(folder.path("a")).permissions(), fs::perms::owner_all);
}

TEST(AtomicFile, RefusesWhatItCannotReplace) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo(folder.path("pipe").c_str(), 0600), 0);
  fs::create_symlink("loop", folder.path("loop"));
  EXPECT_ERROR("missing/a: No such file", replace_file(folder.path("missing/a"), ""));
  EXPECT_ERROR("it is a folder", replace_file(folder.path(), ""));
  EXPECT_ERROR("not a regular file", replace_file(folder.path("pipe"), ""));
  EXPECT_ERROR("form a loop", replace_file(folder.path("loop"), ""));
  EXPECT_ERROR("path is empty", replace_file("", ""));
}

TEST(AtomicFile, AFailedWriteLeavesTheOldFile) {
  const ScratchFolder folder;
  const std::string path = folder.write("a", "old");
  // A limit on file size stands in for a full disk.
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{4096, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  std::string message;
  try {
    replace_file(path, std::string(10000, 'x'));
  } catch (const Error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(message, "cannot write " + path + ": File too large");
  EXPECT_EQ(folder.read("a"), "old");
  EXPECT_THAT(folder.names(), ElementsAre("a"));
}

TEST(AtomicFileDeathTest, KilledWritersDoNotPileUpFiles) {
  const ScratchFolder folder;
  const auto die_writing = [&](const char* name) {
    AtomicFile file(folder.path(name));
    file.write("half");
    std::raise(SIGKILL);
  };
  folder.write("a", "old");
  for (const char* name : {"a", "b", "c"}) EXPECT_EXIT(die_writing(name), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(folder.read("a"), "old");
  EXPECT_EQ(folder.names().size(), 2);
  replace_file(folder.path("d"), "new");
  EXPECT_THAT(folder.names(), ElementsAre("a", "d"));
}

TEST(AtomicFile, WritersDoNotMix) {
  const ScratchFolder folder;
  {
    std::vector<std::jthread> writers;
    for (const char letter : {'a', 'b', 'c', 'd'}) {
      writers.emplace_back([&folder, letter] {
        for (int round = 0; round < 10; ++round) {
          replace_file(folder.path("shared"), std::string(5000, letter));
          const std::string seen = folder.read("shared");
          EXPECT_EQ(seen, std::string(5000, seen[0]));
        }
      });
    }
  }
  EXPECT_THAT(folder.names(), ElementsAre("shared"));
}

// Where locks hold only within a host, another host's file looks just like these: present, and not locked.
TEST(AtomicFile, LeavesOtherHostsFilesUntilTheyAreADayOld) {
  const ScratchFolder folder;
  const std::string foreign = ".kiln-partial-0123456789abcdef-2147483647-0123456789abcdef";
  const auto age_all = [&](int hours) {
    for (const std::string& name : folder.names()) {
      fs::last_write_time(folder.path(name), fs::file_time_type::clock::now() - std::chrono::hours(hours));
    }
  };
  for (const std::string& name : {foreign, std::string(".kiln-partial-0"), std::string(".other")})
    folder.write(name, "theirs");
  age_all(23);
  replace_file(folder.path("a"), "ours");
  EXPECT_THAT(folder.names(), ElementsAre(".kiln-partial-0", foreign, ".other", "a"));
  EXPECT_EQ(folder.read(".kiln-partial-0"), "theirs");
  age_all(25);
  replace_file(folder.path("b"), "ours");
  EXPECT_THAT(folder.names(), ElementsAre(".other", "a", "b"));
}

TEST(AtomicFile, AWriterWhoseFileWasRemovedFailsAndTakesNoOther) {
  const ScratchFolder folder;
  AtomicFile first(folder.path("a"));
  first.write("first");
  fs::remove(folder.path(*folder.names().begin()));
  AtomicFile second(folder.path("b"));
  second.write("second");
  EXPECT_ERROR("/a: No such file", first.commit());
  second.commit();
  EXPECT_THAT(folder.names(), ElementsAre("b"));
  EXPECT_EQ(folder.read("b"), "second");
}

TEST(AtomicFileDeathTest, AnotherProcessLeavesALiveWritersFile) {
  const ScratchFolder folder;
  AtomicFile file(folder.path("a"));
  file.write("parent");
  EXPECT_EXIT((replace_file(folder.path("b"), "child"), std::_Exit(0)), testing::ExitedWithCode(0), "");
  file.commit();
  EXPECT_EQ(folder.read("a") + folder.read("b"), "parentchild");
}

TEST(AtomicFile, ListsALargeFolderOnlyNowAndThen) {
  const ScratchFolder folder;
  for (int i = 0; i < 200; ++i) folder.write(std::to_string(i), "");
  replace_file(folder.path("a"), "");
  const std::string stale = folder.write(".kiln-partial-0", "");
  fs::last_write_time(stale, fs::file_time_type::clock::now() - std::chrono::days(2));
  int writes = 0;
  for (; writes < 10 && fs::exists(stale); ++writes) replace_file(folder.path("a"), "");
  EXPECT_EQ(writes, 4);
}

}  // namespace
}  // namespace kiln
