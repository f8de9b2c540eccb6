#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace examples {

/// An example's flags, its --help and its exit status. A variable's present value is its flag's default.
class CommandLine {
 public:
  explicit CommandLine(const std::string& description);
  CommandLine(const CommandLine&) = delete;
  CommandLine& operator=(const CommandLine&) = delete;
  ~CommandLine();

  /// From 1 to a million.
  void add(const std::string& flag, int64_t& count, const std::string& help);
  void add(const std::string& flag, uint64_t& seed, const std::string& help);
  /// Separated by commas, each from `least` to a million.
  void add(const std::string& flag, std::vector<int64_t>& counts, const std::string& help, int64_t least);
  /// Positive.
  void add(const std::string& flag, double& rate, const std::string& help);
  void add(const std::string& flag, std::filesystem::path& path, const std::string& help, bool required = false);
  void add(const std::string& flag, std::string& text, const std::string& help);
  /// At least one.
  void add(const std::string& flag, std::vector<std::filesystem::path>& paths, const std::string& help);
  /// Takes no value.
  void add(const std::string& flag, bool& present, const std::string& help);

  /// Sets the variables and calls `body`. Returns 1, after a message, if a flag is wrong or `body` throws.
  int run(int argc, char** argv, const std::function<void()>& body);

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace examples
