#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "scratch_folder.h"

namespace kiln {

struct Outcome {
  int status = -1;  ///< -1 if it was killed.
  std::string out;
  std::string err;
};

struct ProcessOptions {
  /// Kills the program as soon as its standard error holds this.
  std::string kill_at;
  /// Puts that off until it has written this many bytes of a file.
  std::optional<rlim_t> kill_after_writing;
  /// Makes its standard error a terminal.
  bool terminal = false;
};

inline void kill_program(pid_t process, const ProcessOptions& options) {
  if (!options.kill_after_writing) {
    kill(process, SIGKILL);
    return;
  }
  // Past this limit, a write ends the process with SIGXFSZ.
  const rlimit file_size{*options.kill_after_writing, *options.kill_after_writing};
  const rlimit no_core{0, 0};
  prlimit(process, RLIMIT_CORE, &no_core, nullptr);
  prlimit(process, RLIMIT_FSIZE, &file_size, nullptr);
}

/// Runs one of the programs in the build's bin folder, or any other by its absolute path.
inline Outcome run_program(std::vector<std::string> words, const ProcessOptions& options = {}) {
  words[0] = std::filesystem::path(KILN_BIN_DIR) / words[0];
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();

  int ends[2] = {-1, -1};
  if (options.terminal) {
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (unlockpt(ends[0]) == 0) ends[1] = open(ptsname(ends[0]), O_RDWR | O_NOCTTY | O_CLOEXEC);
  } else {
    EXPECT_EQ(pipe2(ends, O_CLOEXEC), 0);
  }
  const ScratchFolder folder;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, folder.path("out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  const bool started = ends[1] >= 0 && posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (!started) {
    close(ends[0]);
    ADD_FAILURE() << "cannot start " << words[0];
    return {};
  }

  Outcome outcome;
  for (char byte = 0; read(ends[0], &byte, 1) == 1;) {
    outcome.err += byte;
    if (!options.kill_at.empty() && outcome.err.ends_with(options.kill_at)) kill_program(child, options);
  }
  int status = 0;
  waitpid(child, &status, 0);
  close(ends[0]);
  if (WIFEXITED(status)) outcome.status = WEXITSTATUS(status);
  outcome.out = folder.read("out");
  return outcome;
}

}  // namespace kiln
