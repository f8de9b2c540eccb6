#include "safetensors.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "array_math.h"
#include "encoding.h"
#include "file.h"
#include "json_object.h"
#include "shard_index.h"
#include "transient.h"

namespace kiln::safetensors {
namespace {

using nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";
constexpr uint64_t kLengthBytes = sizeof(uint64_t);

struct Entry {
  std::string name;
  std::string dtype;
  const Encoding* encoding;  ///< Null for a type that cannot be loaded.
  Shape shape;
  uint64_t begin;
  uint64_t end;
};

struct Header {
  std::vector<Entry> entries;
  Metadata metadata;
  uint64_t data_start = 0;
};

/// Names the files that are often mistaken for weights in this format.
void refuse_lookalikes(std::string_view start) {
  require(!start.starts_with("version https://git-lfs"),
          "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  const bool is_pickle = start.size() >= 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  require(!is_pickle,
          "it is a pickle such as PyTorch's torch.save wrote before version 1.6; convert it with "
          "torch.save(torch.load(path), new_path)");
  require(!start.starts_with("\x1f\x8b"), "it is compressed with gzip; unpack it first");
  require(!start.starts_with("<"), "it is a web page, not a safetensors file; download the raw file");
}

uint64_t header_length(std::string_view start, uint64_t file_size) {
  uint64_t length = 0;
  std::memcpy(&length, start.data(), std::min<size_t>(kLengthBytes, start.size()));
  // A real length may begin with any bytes, but it is small.
  if (length > kMostHeaderBytes || file_size < kLengthBytes) refuse_lookalikes(start);
  require(file_size > kLengthBytes, "it is empty or truncated: it has only {} bytes", file_size);
  require(std::string_view("{ \t\r\n").find(start[kLengthBytes]) != std::string_view::npos,
          "it is not a safetensors file: no JSON header starts at byte {}", kLengthBytes);
  require(length <= kMostHeaderBytes, "its header claims {} bytes, but the limit is {}", length, kMostHeaderBytes);
  require(length <= file_size - kLengthBytes, "it is truncated: its header ends at byte {}, but it has {} bytes",
          kLengthBytes + length, file_size);
  return length;
}

Shape parse_sizes(const std::string& name, const json& entry, const char* field) {
  const auto is_size = [](const json& value) { return value.is_number_unsigned() && value.get<int64_t>() >= 0; };
  const auto list = entry.find(field);
  require(list != entry.end() && list->is_array() && std::all_of(list->begin(), list->end(), is_size),
          "the {} of \"{}\" must be a list of whole numbers from 0 to 2^63 - 1", field, name);
  require(list->size() <= Shape::kMaxRank, "the {} of \"{}\" has {} numbers, but the limit is {}", field, name,
          list->size(), Shape::kMaxRank);
  return list->get<std::vector<int64_t>>();
}

Entry parse_entry(const std::string& name, const json& entry) {
  require(entry.contains("dtype") && entry["dtype"].is_string(), "\"{}\" has no dtype", name);
  const auto dtype = entry["dtype"].get<std::string>();
  const Encoding* encoding = Encoding::named(dtype);
  const Shape shape = parse_sizes(name, entry, "shape");
  check_shape('"' + name + '"', shape);
  const Shape offsets = parse_sizes(name, entry, "data_offsets");
  if (encoding == nullptr) {
    require(offsets.size() == 2 && offsets[0] <= offsets[1],
            "the data_offsets of \"{}\" must be a start and an end, but are {}", name, offsets);
  } else {
    const uint64_t bytes = static_cast<uint64_t>(shape.numel()) * encoding->bytes;
    require(offsets.size() == 2 && offsets[1] - offsets[0] == static_cast<int64_t>(bytes),
            "\"{}\" is {} of shape {}, which takes {} bytes, but its data_offsets are {}", name, dtype, shape, bytes,
            offsets);
  }
  return {name, dtype, encoding, shape, static_cast<uint64_t>(offsets[0]), static_cast<uint64_t>(offsets[1])};
}

Metadata parse_metadata(const json& metadata) {
  if (metadata.is_null()) return {};
  require(metadata.is_object() && std::all_of(metadata.begin(), metadata.end(), std::mem_fn(&json::is_string)),
          "its {} must map names to strings", kMetadataKey);
  return metadata.get<Metadata>();
}

/// The tensors must tile the rest of the file, so loading takes memory in proportion to its size.
void check_tiling(Header& header, uint64_t file_size) {
  std::ranges::sort(header.entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  uint64_t end = 0;
  std::string_view previous;
  for (const Entry& entry : header.entries) {
    require(entry.begin >= end, R"(the data of "{}" and "{}" overlap)", previous, entry.name);
    require(entry.begin == end, "the {} bytes before \"{}\" belong to no tensor", entry.begin - end, entry.name);
    end = entry.end;
    previous = entry.name;
  }
  end += header.data_start;
  require(end <= file_size, "it is truncated: its tensors end at byte {}, but it has {} bytes", end, file_size);
  require(end == file_size, "its last {} bytes belong to no tensor", file_size - end);
}

/// Runs a check of the file's contents, and puts the path before its complaint.
template <class Check>
auto checked(const std::string& path, const Check& check) {
  try {
    return check();
  } catch (const Error& error) {
    fail("cannot load {}: {}", path, error.what());
  }
}

std::string start_of(const InputFile& file) { return file.read(0, std::min<uint64_t>(file.size(), 32)); }

/// The values are of no interest to one who wants the metadata, so any type will do then.
enum class Purpose : uint8_t { Tensors, Metadata };

Header read_header(const InputFile& file, const std::string& path, Purpose purpose) {
  const std::string start = start_of(file);
  const uint64_t length = checked(path, [&] { return header_length(start, file.size()); });
  const std::string text = file.read(kLengthBytes, length);
  return checked(path, [&] {
    const json document = parse_json_object(text, {"its header", kMostNesting, kLengthBytes});
    Header header{.data_start = kLengthBytes + length};
    for (const auto& [name, entry] : document.items()) {
      if (name == kMetadataKey) {
        header.metadata = parse_metadata(entry);
      } else {
        const Entry& parsed = header.entries.emplace_back(parse_entry(name, entry));
        require(parsed.encoding != nullptr || purpose == Purpose::Metadata,
                "\"{}\" has the dtype {}, which is not supported; convert it to F32 or I64", name, parsed.dtype);
      }
    }
    check_tiling(header, file.size());
    return header;
  });
}

size_t bytes_of(const Array& array) { return static_cast<size_t>(array.numel()) * size_of(array.dtype); }

void read_tensors(const InputFile& file, const std::string& path, FunctionRef<bool(const std::string&)> is_wanted,
                  bool keeps_bfloat16, const TransientArrays& memory, Arrays& arrays) {
  const Header header = read_header(file, path, Purpose::Tensors);
  for (const Entry& entry : header.entries) {
    if (!is_wanted(entry.name)) continue;
    const Encoding& encoding = entry.encoding->as_read(keeps_bfloat16);
    const Array& array = arrays[entry.name] = memory.make(entry.shape, encoding.dtype);
    try {
      uint64_t offset = header.data_start + entry.begin;
      encoding.read_values(
          array, [&](void* to, size_t bytes) { file.read(std::exchange(offset, offset + bytes), to, bytes); });
    } catch (const Error& error) {
      fail("cannot load \"{}\" from {}: {}", entry.name, path, error.what());
    }
  }
}

/// `save` takes any name, but the length of its header ends in zeros, which text does not have.
bool is_index(const InputFile& file, const std::string& path) {
  return path.ends_with(".json") && start_of(file).find(std::string(4, '\0')) == std::string::npos;
}

ShardIndex read_index(const InputFile& file, const std::string& path) {
  return checked(path, [&] {
    refuse_lookalikes(start_of(file));
    require(file.size() <= kMostHeaderBytes, "it has {} bytes, but the limit for an index is {}", file.size(),
            kMostHeaderBytes);
    return parse_index(file.read(0, file.size()));
  });
}

/// A tensor that the index does not list is loaded too, if only one shard has it.
Arrays read_shards(const ShardIndex& index, const std::filesystem::path& folder, bool keeps_bfloat16) {
  std::set<std::string> shards;
  for (const auto& [name, shard] : index.shard_of) shards.insert(shard);
  std::map<std::string, std::string> found_in;
  for (const std::string& shard : shards) {
    for (const Entry& entry : read_header(InputFile(folder / shard), folder / shard, Purpose::Tensors).entries) {
      const auto listed = index.shard_of.find(entry.name);
      if (listed != index.shard_of.end() && listed->second != shard) continue;
      const auto [other, is_new] = found_in.emplace(entry.name, shard);
      require(is_new, "it does not list \"{}\", which both {} and {} hold", entry.name, other->second, shard);
    }
  }
  for (const auto& [name, shard] : index.shard_of) {
    require(found_in.contains(name), "it puts \"{}\" in {}, which does not hold it", name, shard);
  }
  const TransientArrays memory;
  Arrays arrays;
  for (const std::string& shard : shards) {
    const auto is_wanted = [&](const std::string& name) { return found_in[name] == shard; };
    read_tensors(InputFile(folder / shard), folder / shard, is_wanted, keeps_bfloat16, memory, arrays);
  }
  return arrays;
}

/// Padded so that the data starts at a multiple of 8.
std::string header_text(const json& header, const std::string& path) {
  try {
    std::string text = header.dump();
    text.resize(static_cast<size_t>(round_up(std::ssize(text), kLengthBytes)), ' ');
    require(text.size() <= kMostHeaderBytes, "cannot save {}: its header takes {} bytes, but the limit is {}", path,
            text.size(), kMostHeaderBytes);
    return text;
  } catch (const json::type_error&) {
    fail("cannot save {}: names and metadata must be valid UTF-8", path);
  }
}

}  // namespace

void write(const Arrays& arrays, const std::string& path, const Metadata& metadata) {
  // The widest elements go first, so that every tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Array>> ordered(arrays.begin(), arrays.end());
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& item) { return size_of(item.second.dtype); });
  json header = json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  uint64_t offset = 0;
  for (const auto& [name, array] : ordered) {
    require(name != kMetadataKey, "cannot save {}: the format reserves the name \"{}\"", path, name);
    require(array.defined(), "cannot save {}: the tensor \"{}\" is undefined", path, name);
    header[name] = {{"dtype", Encoding::of(array.dtype).name},
                    {"shape", std::vector(array.shape.begin(), array.shape.end())},
                    {"data_offsets", {offset, offset + bytes_of(array)}}};
    offset += bytes_of(array);
  }
  const std::string text = header_text(header, path);
  const uint64_t length = text.size();

  AtomicFile file(path);
  file.write(&length, kLengthBytes);
  file.write(text);
  for (const auto& [name, array] : ordered) file.write(to_contiguous(array).read_bytes(), bytes_of(array));
  file.commit();
}

Arrays read(const std::string& path, bool keeps_bfloat16) {
  const InputFile file(path);
  if (is_index(file, path)) {
    const ShardIndex index = read_index(file, path);
    return checked(path, [&] { return read_shards(index, std::filesystem::path(path).parent_path(), keeps_bfloat16); });
  }
  Arrays arrays;
  read_tensors(file, path, [](const std::string& /*name*/) { return true; }, keeps_bfloat16, TransientArrays(), arrays);
  return arrays;
}

Metadata read_metadata(const std::string& path) {
  const InputFile file(path);
  return is_index(file, path) ? read_index(file, path).metadata : read_header(file, path, Purpose::Metadata).metadata;
}

}  // namespace kiln::safetensors
