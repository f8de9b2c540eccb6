#include <kiln/data/formats.h>
#include <kiln/ops/reduction.h>

#include <filesystem>

#include "data/array_file.h"
#include "tensor_arrays.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

const Encoding& encoding_of(const ArrayFile& file, uint8_t code) {
  constexpr std::pair<uint8_t, std::string_view> kNames[] = {{0x08, "u1"}, {0x09, "i1"}, {0x0b, "i2"},
                                                             {0x0c, "i4"}, {0x0d, "f4"}, {0x0e, "f8"}};
  for (const auto& [known, name] : kNames) {
    if (known == code) return *find_encoding(name);
  }
  file.refuse(fmt::format("{:#04x} is not one of IDX's element types", code));
}

Tensor read_named(std::string_view dataset, const fs::path& folder, const std::string& name) {
  for (const fs::path& path : {folder / name, folder / (name + ".gz")}) {
    if (std::error_code ignored; fs::is_regular_file(path, ignored)) return read_idx(path);
  }
  fail("{}: the folder {} holds neither {} nor {}.gz", dataset, folder.string(), name, name);
}

TensorDataset read_mnist(std::string_view dataset, const std::string& folder, const SplitOptions& options) {
  const std::string part = options.train ? "train" : "t10k";
  const Tensor images = read_named(dataset, folder, part + "-images-idx3-ubyte");
  const Tensor labels = read_named(dataset, folder, part + "-labels-idx1-ubyte");
  const std::string files = fmt::format("{}: the {} files in {}", dataset, part, folder);
  require(labels.dim() == 1 && labels.numel() > 0 && images.shape() == Shape{labels.numel(), 28, 28},
          "{} must hold 28x28 images and a label for each, but have shapes {} and {}", files, images.shape(),
          labels.shape());
  require(images.dtype() == DType::UInt8 && labels.dtype() == DType::UInt8, "{} must hold uint8, but hold {} and {}",
          files, images.dtype(), labels.dtype());
  const Tensor classes = labels.to(DType::Int64);
  require(amax(classes).item<int64_t>() <= 9, "{} have a label outside 0 to 9", files);
  return TensorDataset(images.unsqueeze(1), classes);
}

}  // namespace

Tensor read_idx(const std::string& path, const ReadOptions& options) {
  ArrayFile file("read_idx", path);
  const std::string magic = file.read(4, "header");
  if (magic[0] != 0 || magic[1] != 0) file.refuse("it is not an IDX file, which starts with two zero bytes");
  const int rank = static_cast<uint8_t>(magic[3]);
  if (rank > Shape::kMaxRank) {
    file.refuse(fmt::format("it has {} dimensions, and the most is {}", rank, Shape::kMaxRank));
  }
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    shape.push_back(static_cast<int64_t>(file.read_unsigned(4, std::endian::big, "next dimension")));
  }
  return wrap(file.read_values(shape, encoding_of(file, static_cast<uint8_t>(magic[2])), std::endian::big, options));
}

TensorDataset MNIST(const std::string& folder, const SplitOptions& options) {
  return read_mnist("MNIST", folder, options);
}

TensorDataset FashionMNIST(const std::string& folder, const SplitOptions& options) {
  return read_mnist("FashionMNIST", folder, options);
}

}  // namespace kiln::data
