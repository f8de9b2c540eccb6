// A libFuzzer target for each parser of files. scripts/fuzz.sh builds and runs it.

#include <kiln/data/formats.h>
#include <kiln/error.h>
#include <kiln/image.h>
#include <kiln/nn/exported.h>
#include <kiln/ops.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>

#include "../train/image_files.h"
#include "../train/zip_files.h"
#include "archive.h"
#include "file.h"
#include "idx_files.h"
#include "safetensors.h"
#include "shard_index.h"
#include "torch/saved_file.h"

namespace {

using namespace kiln;
using namespace std::string_literals;

// Small limits keep runs quick, and let the fuzzer's own limit catch an allocation that escapes them.
constexpr data::ReadOptions kSmall{.max_bytes = 1 << 20};

void read_pictures(const std::string& path) {
  for (const ImageMode mode : {ImageMode::Unchanged, ImageMode::Gray, ImageMode::RGBA, ImageMode::Raw}) {
    read_image(path, {.mode = mode, .apply_exif_orientation = true, .max_pixels = 1 << 16}).contiguous();
  }
}

/// The members of one of the tests' archives.
std::vector<ZipMember> members_of(const std::string& name) {
  const ZipReader archive(std::getenv("TORCH_FILES") + ("/" + name));
  std::vector<ZipMember> members;
  for (const ZipReader::Member& member : archive.members()) {
    std::string& contents = members.emplace_back(member.name, std::string(member.size, '\0')).contents;
    archive.open(member).read(contents.data(), contents.size());
  }
  return members;
}

/// An archive's checksums would refuse nearly every change. So the input becomes one member of a sound archive.
void put_in_archive(const std::string& path, std::vector<ZipMember> members, const std::string& ending) {
  const InputFile file(path);
  for (ZipMember& member : members) {
    if (member.name.ends_with(ending)) member.contents = file.read(0, file.size());
  }
  std::ofstream(path, std::ios::binary) << zip64_file(members);
}

void read_pickle(const std::string& path) {
  static const auto members = members_of("checkpoint.pt");
  put_in_archive(path, members, "data.pkl");
  torch::read_tensors(path);
}

void read_graph(const std::string& path) {
  static const auto members = members_of("pairs.pt2");
  put_in_archive(path, members, "model.json");
  nn::load_exported(path);
}

const std::map<std::string, void (*)(const std::string&)> kParsers{
    {"safetensors",
     [](const std::string& path) {
       safetensors::read_metadata(path);
       safetensors::read(path);
     }},
    {"index",
     [](const std::string& path) {
       const InputFile file(path);
       safetensors::parse_index(file.read(0, file.size()));
     }},
    {"idx", [](const std::string& path) { data::read_idx(path, kSmall); }},
    {"npy", [](const std::string& path) { data::read_npy(path, kSmall); }},
    {"npz", [](const std::string& path) { data::read_npz(path, {.max_bytes = kSmall.max_bytes}); }},
    {"cifar",
     [](const std::string& path) {
       (std::ifstream(path, std::ios::ate).tellg() % 2 == 0 ? data::read_cifar100 : data::read_cifar10)(path, kSmall);
     }},
    {"image", read_pictures},
    {"pt", read_pickle},
    {"pt2", read_graph}};

void write_seeds() {
  const std::string exif = "\xff\xe1\0\x1c"s + "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"s;
  const std::string header = "{'descr': '<f2', 'fortran_order': False, 'shape': (2, 3), }\n";
  const std::string npy = "\x93NUMPY\x01\0"s + static_cast<char>(header.size()) + '\0' + header + std::string(12, 1);
  const std::string files[] = {
      idx_header(0x0b, {2, 3}) + std::string(12, 1),
      npy,
      zip64_file({{"a.npy", npy}, {"b.npy", npy, 8}}),
      std::string(3073, 1),
      std::string(3074, 1),
      PngFile{.rows = {{1, 2}}}.bytes(),
      PngFile{.colour = PngFile::Palette, .chunks = png_chunk("PLTE", "abcdef"), .rows = {{0, 1}}}.bytes(),
      PngFile{.colour = PngFile::GrayAlpha, .depth = 16, .rows = {{1, 2, 3, 4, 5, 6, 7, 8}}}.bytes(),
      PngFile{.chunks = png_chunk("eXIf", exif.substr(10)), .rows = {{1, 2}}}.bytes(),
      R"({"metadata": {"total_size": 8}, "weight_map": {"a": "one", "b": "parts/../two"}})",
      JpegFile().bytes().insert(2, exif),
      JpegFile{.left = {1, 2, 3, 4}, .progressive = true}.bytes()};
  for (size_t i = 0; i < std::size(files); ++i) {
    const std::string name = "seed" + std::to_string(i);
    std::ofstream(name, std::ios::binary) << files[i];
    write_gzipped(name + ".gz", files[i]);
  }
  for (const std::string name : {"checkpoint.pt", "protocol4.pt", "pairs.pt2", "branches.pt2"}) {
    for (const ZipMember& member : members_of(name)) {
      if (member.name.ends_with(".pkl") || member.name.ends_with("model.json"))
        std::ofstream("seed." + name, std::ios::binary) << member.contents;
    }
  }
  data::write_npz({{"a", ones({2})}, {"b", arange(3)}}, "seed.npz", {.compressed = true});
  safetensors::write({{"a", Array::empty({2, 0})}, {"b", Array::empty({2}, DType::Int64)}}, "seed", {{"key", "value"}});
}

}  // namespace

// The working folder is the corpus.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  write_seeds();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  static const auto parse = kParsers.at(std::getenv("PARSER"));
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes, size, 0) != static_cast<ssize_t>(size)) std::abort();
  try {
    parse("/proc/self/fd/" + std::to_string(file));
  } catch (const Error& error) {
    // The one right way to refuse a file.
    if (*error.what() == '\0') std::abort();
  }
  return 0;
}
