#pragma once

#include <string_view>

namespace kiln {

bool is_utf8(std::string_view text);

}  // namespace kiln
