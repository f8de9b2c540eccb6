#pragma once

#include <string_view>

namespace kiln {

void check_dropout_probability(std::string_view op, std::string_view name, double p);

}  // namespace kiln
