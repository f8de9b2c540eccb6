#include "shard_index.h"

#include <filesystem>

#include "json_object.h"
#include "require.h"

namespace kiln::safetensors {
namespace {

constexpr size_t kMostIndexNesting = 16;

/// An index that came from elsewhere must not bring in other files of this machine.
std::string checked_shard(const std::string& tensor, const nlohmann::json& shard) {
  require(shard.is_string(), "its weight_map must give a file name for {:?}, but gives {}", tensor, shard.type_name());
  const auto name = shard.get<std::string>();
  const std::filesystem::path path = std::filesystem::path(name).lexically_normal();
  require(!name.empty() && name.find('\0') == std::string::npos && path.is_relative() && *path.begin() != "..",
          "its weight_map puts {:?} in {:?}, which is not a path within its folder", tensor, name);
  return path;
}

}  // namespace

ShardIndex parse_index(std::string_view text) {
  const nlohmann::json document = parse_json_object(text, {"it", kMostIndexNesting});
  const auto weight_map = document.find("weight_map");
  require(weight_map != document.end() && weight_map->is_object(),
          "it is not the index of a sharded model: it has no weight_map from names to files");
  ShardIndex index;
  for (const auto& [tensor, shard] : weight_map->items()) index.shard_of[tensor] = checked_shard(tensor, shard);
  const auto metadata = document.find("metadata");
  if (metadata == document.end() || metadata->is_null()) return index;
  require(metadata->is_object(), "its metadata must be a JSON object");
  for (const auto& [name, value] : metadata->items()) {
    index.metadata[name] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return index;
}

}  // namespace kiln::safetensors
