#pragma once

#include <map>
#include <string>
#include <string_view>

namespace kiln::safetensors {

/// What `model.safetensors.index.json` says about a model that is spread over several files.
struct ShardIndex {
  std::map<std::string, std::string> shard_of;  ///< For each tensor, a path within the index's folder.
  std::map<std::string, std::string> metadata;  ///< A value that is no string is given as JSON.
};

/// Throws an Error that gives the cause alone.
ShardIndex parse_index(std::string_view text);

}  // namespace kiln::safetensors
