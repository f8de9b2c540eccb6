#include "support/command_line.h"

#include <CLI/CLI.hpp>
#include <cstdio>

namespace examples {

CommandLine::CommandLine(const std::string& description) : app_(std::make_unique<CLI::App>(description)) {
  app_->option_defaults()->always_capture_default();
}

CommandLine::~CommandLine() = default;

void CommandLine::add(const std::string& flag, int64_t& count, const std::string& help) {
  app_->add_option(flag, count, help)->check(CLI::Range(1, 1'000'000));
}

void CommandLine::add(const std::string& flag, uint64_t& seed, const std::string& help) {
  app_->add_option(flag, seed, help);
}

void CommandLine::add(const std::string& flag, std::vector<int64_t>& counts, const std::string& help, int64_t least) {
  app_->add_option(flag, counts, help)->delimiter(',')->check(CLI::Range(least, int64_t{1'000'000}));
}

void CommandLine::add(const std::string& flag, double& rate, const std::string& help) {
  app_->add_option(flag, rate, help)->check(CLI::PositiveNumber);
}

void CommandLine::add(const std::string& flag, std::filesystem::path& path, const std::string& help, bool required) {
  app_->add_option(flag, path, help)->type_name("PATH")->required(required);
}

void CommandLine::add(const std::string& flag, std::string& text, const std::string& help) {
  app_->add_option(flag, text, help);
}

void CommandLine::add(const std::string& flag, std::vector<std::filesystem::path>& paths, const std::string& help) {
  app_->add_option(flag, paths, help)->type_name("PATH")->required();
}

void CommandLine::add(const std::string& flag, bool& present, const std::string& help) {
  app_->add_flag(flag, present, help);
}

int CommandLine::run(int argc, char** argv, const std::function<void()>& body) {
  // Results reach a log file as they come.
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  try {
    app_->parse(argc, argv);
    body();
    return 0;
  } catch (const CLI::ParseError& error) {
    return app_->exit(error) == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", std::filesystem::path(argv[0]).filename().c_str(), error.what());
    return 1;
  }
}

}  // namespace examples
