#pragma once

#include <map>
#include <string>

#include "array.h"

/// The safetensors format: the length of a JSON header, the header, then the tensors' little-endian bytes.
namespace kiln::safetensors {

using Arrays = std::map<std::string, Array>;
using Metadata = std::map<std::string, std::string>;

/// The format's own limit.
inline constexpr uint64_t kMostHeaderBytes = 100'000'000;
/// The header, a tensor's entry, and its shape.
inline constexpr int kMostNesting = 3;

void write(const Arrays& arrays, const std::string& path, const Metadata& metadata = {});
/// Both check the whole header against the file before any memory is taken for tensors. A path that ends in ".json"
/// may be the index of a sharded model.
Arrays read(const std::string& path, bool keeps_bfloat16 = false);
Metadata read_metadata(const std::string& path);

}  // namespace kiln::safetensors
