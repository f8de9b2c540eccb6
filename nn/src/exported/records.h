#pragma once

#include <nlohmann/json.hpp>

#include "encoding.h"

/// The small records of PyTorch's schema that every part of a `.pt2` file uses. A record of the wrong form throws
/// json::exception.
namespace kiln::nn::exported {

using nlohmann::json;

/// The name and the value of a union's one member.
std::pair<std::string, const json&> member_of(const json& record);
const json& list_at(const json& record, const char* key);
int64_t integer_of(const json& number);
double real_of(const json& number);

/// Null for a type that Kiln lacks.
const Encoding* encoding_of(const json& scalar_type);

/// What a file says of a tensor.
struct Description {
  explicit Description(const json& record);

  const Encoding* encoding;
  Shape fixed;    ///< Its sizes, with -1 for those that depend on the inputs.
  Shape sizes;    ///< At export, with -1 for those that depended on values.
  Shape strides;  ///< The same.
};

}  // namespace kiln::nn::exported
