#pragma once

#include <fmt/format.h>
#include <kiln/error.h>

namespace kiln {

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_error(format, fmt::make_format_args(args...));
}

/// Throws an Error unless `condition` holds, in every build type. The message is formatted only on failure.
template <class... Args>
void require(bool condition, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!condition) [[unlikely]] {
    throw_error(format, fmt::make_format_args(args...));
  }
}

}  // namespace kiln
