#pragma once

#include <kiln/error.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <locale>
#include <string>

/// Between UTF-8 and characters.
namespace examples {

inline const auto& utf8() {
  return std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
}

/// `source` names the text in an error.
inline std::u32string characters_of(const std::string& bytes, const std::string& source) {
  std::u32string text(bytes.size(), 0);
  std::mbstate_t state{};
  const auto* first = reinterpret_cast<const char8_t*>(bytes.data());
  const char8_t* stop = nullptr;
  char32_t* end = nullptr;
  utf8().in(state, first, first + bytes.size(), stop, text.data(), text.data() + text.size(), end);
  const size_t good = std::min(static_cast<size_t>(stop - first), bytes.find('\0'));
  if (good < bytes.size()) {
    const auto line = 1 + std::count(first, first + good, '\n');
    throw kiln::Error(source + " is not UTF-8 text: see line " + std::to_string(line) + ". Save it as UTF-8");
  }
  text.resize(end - text.data());
  return text;
}

inline std::string bytes_of(const std::u32string& text) {
  std::string bytes(4 * text.size(), 0);
  std::mbstate_t state{};
  auto* first = reinterpret_cast<char8_t*>(bytes.data());
  const char32_t* stop = nullptr;
  char8_t* end = nullptr;
  utf8().out(state, text.data(), text.data() + text.size(), stop, first, first + bytes.size(), end);
  bytes.resize(end - first);
  return bytes;
}

/// Without a byte order mark, and with "\n" at the end of a line, whichever system saved the file.
inline std::u32string read_text(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) throw kiln::Error("cannot read the file " + path.string());
  const std::u32string saved = characters_of({std::istreambuf_iterator<char>(file), {}}, path.string());
  std::u32string text;
  for (size_t i = saved.starts_with(U'\uFEFF') ? 1 : 0; i < saved.size(); ++i) {
    if (saved[i] == '\r' && saved[i + 1] == '\n') continue;
    text += saved[i] == '\r' ? U'\n' : saved[i];
  }
  return text;
}

}  // namespace examples
