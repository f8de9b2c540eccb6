#include "environment.h"

#include <charconv>
#include <cstdlib>

#include "require.h"

namespace kiln::environment {

std::optional<std::string> text(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<int64_t> integer(const char* name, int64_t least, int64_t most) {
  const auto value = text(name);
  if (!value) return std::nullopt;
  int64_t number = 0;
  const char* end = value->data() + value->size();
  const auto [stop, error] = std::from_chars(value->data(), end, number);
  if (error != std::errc() || stop != end || number < least || number > most) {
    const std::string upper = most == std::numeric_limits<int64_t>::max() ? "up" : fmt::format("to {}", most);
    fail("{} must be a whole number from {} {}, but is \"{}\"", name, least, upper, *value);
  }
  return number;
}

bool flag(const char* name, bool fallback) {
  const auto value = text(name);
  if (!value) return fallback;
  require(value == "0" || value == "1", "{} must be 0 or 1, but is \"{}\"", name, *value);
  return value == "1";
}

}  // namespace kiln::environment
