#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace kiln {

struct JsonRules {
  std::string_view subject;  ///< What errors call the text.
  size_t most_nesting;
  size_t first_byte = 0;  ///< Of the text in its file.
};

/// Parses text from a file. Throws an Error if it is not one JSON object, is nested too deeply or repeats a key.
nlohmann::json parse_json_object(std::string_view text, const JsonRules& rules);

}  // namespace kiln
