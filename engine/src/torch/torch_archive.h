#pragma once

#include <map>

#include "archive.h"
#include "encoding.h"

namespace kiln::torch {

/// Whether the file starts as a zip archive does, and not as a safetensors file.
bool is_archive(const std::string& path);

/// The zip archive of `torch.save` or `torch.export.save`. Names leave out its one top folder.
class Archive {
 public:
  enum class Kind : uint8_t { Saved, Exported };

  /// Throws, with advice, for any other kind of file.
  Archive(const std::string& path, Kind wanted);

  bool has(const std::string& name) const { return members_.contains(name); }
  std::string text(const std::string& name, uint64_t most_bytes) const;

  /// Where a tensor lies in a member, in elements.
  struct Place {
    std::string member;
    const Encoding* encoding;
    Shape shape;
    Shape strides;
    int64_t offset;
  };
  using Allocate = FunctionRef<Array(const Shape&, DType)>;
  /// Arrays from one member share their memory.
  Array array(const Place& place, Allocate allocate);

 private:
  const ZipReader::Member& member(const std::string& name) const;
  void require_kind(Kind wanted) const;

  ZipReader zip_;
  std::map<std::string, const ZipReader::Member*> members_;
  std::map<std::string, std::pair<const Encoding*, Array>> storages_;
};

/// Runs `work`, and puts the path before a complaint that lacks it.
template <class Work>
auto naming(const std::string& path, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("cannot ")) throw;
    fail("cannot load {}: {}", path, error.what());
  }
}

}  // namespace kiln::torch
