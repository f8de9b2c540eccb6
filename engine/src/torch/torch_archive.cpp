#include "torch/torch_archive.h"

#include <algorithm>

#include "file.h"

namespace kiln::torch {
namespace {

// PyTorch does not compress. These leave room for a file that was zipped again, and none for a bomb.
constexpr uint64_t kMostGrowth = 16;
constexpr uint64_t kSpareBytes = uint64_t{128} << 20;

std::string top_folder(const std::vector<ZipReader::Member>& members) {
  for (const ZipReader::Member& member : members) {
    const size_t start = member.name.find('/') + 1;
    const std::string rest = member.name.substr(start);
    if (rest == "data.pkl" || rest == "archive_format") return member.name.substr(0, start);
  }
  return "";
}

}  // namespace

bool is_archive(const std::string& path) {
  const InputFile file(path);
  const std::string start = file.read(0, std::min<uint64_t>(file.size(), 9));
  // A header of 67,324,752 bytes starts the same way.
  return start.starts_with("PK\3\4") && !start.ends_with(std::string(4, '\0') + '{');
}

Archive::Archive(const std::string& path, Kind wanted) : zip_(path) {
  const std::string top = top_folder(zip_.members());
  uint64_t total = 0;
  for (const ZipReader::Member& one : zip_.members()) {
    total += one.size;
    if (one.name.starts_with(top)) members_[one.name.substr(top.size())] = &one;
  }
  require_kind(wanted);
  const uint64_t limit = (kMostGrowth * InputFile(path).size()) + kSpareBytes;
  require(total <= limit, "it unpacks to {} bytes, but the limit for a file of its size is {}", total, limit);
  require(!has("byteorder") || text("byteorder", 16).starts_with("little"),
          "it was saved on a big-endian machine; load and save it with PyTorch on this one");
}

void Archive::require_kind(Kind wanted) const {
  const auto has_under = [&](const std::string& folder) {
    const auto next = members_.lower_bound(folder);
    return next != members_.end() && next->first.starts_with(folder);
  };
  constexpr const char* kExport = "torch.export.save(torch.export.export(model, example_inputs), path)";
  require(!has("constants.pkl") && !has_under("code/"),
          "it is a TorchScript file. Export the Python model with {} for nn::load_exported, or save its state_dict() "
          "for load",
          kExport);
  require(has("models/model.json") || !has_under("data/aotinductor/"),
          "it is an AOTInductor package, which holds compiled code and no graph. Save the program itself, with {}",
          kExport);
  require(!has("serialized_exported_program.json") &&
              (!has("models/model.json") || has("data/weights/model_weights_config.json")),
          "it is an exported program in an older format. Export it again, with PyTorch 2.14");
  if (wanted == Kind::Saved) {
    require(!has("archive_format"), "it is an exported program; nn::load_exported reads those");
    require(has("data.pkl"), "it is a zip archive, but not one from torch.save{}",
            std::ranges::any_of(members_, [](const auto& one) { return one.first.ends_with(".npy"); })
                ? "; data::read_npz reads it"
                : "");
  } else {
    require(!has("data.pkl"),
            "it is a file from torch.save, which holds no graph; load reads its tensors. For a model, use {}", kExport);
    require(has("models/model.json"), "it holds no program named \"model\". Write it with {}", kExport);
  }
}

const ZipReader::Member& Archive::member(const std::string& name) const {
  const auto found = members_.find(name);
  require(found != members_.end(), "it lacks the member {:.200?}", name);
  return *found->second;
}

std::string Archive::text(const std::string& name, uint64_t most_bytes) const {
  const ZipReader::Member& source = member(name);
  require(source.size <= most_bytes, "its {} has {} bytes, but the limit is {}", name, source.size, most_bytes);
  std::string bytes(source.size, '\0');
  zip_.open(source).read(bytes.data(), bytes.size());
  return bytes;
}

Array Archive::array(const Place& place, Allocate allocate) {
  const auto& [name, encoding, shape, strides, offset] = place;
  check_shape("a tensor", shape);
  require(strides.size() == shape.size(), "a tensor of shape {} has the strides {}", shape, strides);
  if (shape.numel() == 0) return Array::empty(shape, encoding->dtype);
  const auto count = static_cast<int64_t>(member(name).size / encoding->bytes);
  int64_t room = offset >= 0 ? count - 1 - offset : -1;
  for (int64_t axis = 0; axis < shape.size() && room >= 0; ++axis) {
    const int64_t steps = shape[axis] - 1;
    if (steps > 0) room = strides[axis] < 0 || strides[axis] > room / steps ? -1 : room - (strides[axis] * steps);
  }
  require(room >= 0, "a tensor of shape {}, strides {} and offset {} lies outside the {} elements of {:.200?}", shape,
          strides, offset, count, name);

  auto& [read_as, storage] = storages_[name];
  if (!storage.defined()) {
    read_as = encoding;
    storage = allocate({count}, encoding->dtype);
    ZipReader::Stream stream = zip_.open(member(name));
    encoding->read_values(storage, [&](void* to, size_t bytes) { stream.read(to, bytes); });
  }
  require(read_as == encoding, "it uses {:.200?} both as {} and as {}", name, read_as->name, encoding->name);
  Shape steps = strides;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) steps[axis] = contiguous_strides(shape)[axis];  // The file's may be anything.
  }
  return storage.as_strided(shape, steps, offset);
}

}  // namespace kiln::torch
