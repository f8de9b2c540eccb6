#include <kiln/data/formats.h>
#include <kiln/ops/join.h>

#include <filesystem>

#include "file.h"
#include "tensor_arrays.h"

namespace kiln::data {
namespace {

constexpr int64_t kImageBytes = 3 * 32 * 32;

/// A record is a byte for each label, and then the image. `classes` counts the values of each label.
Sample read_cifar(std::string_view reader, const std::string& path, const Shape& classes, const ReadOptions& options) {
  const InputFile file(path);
  const std::string failure = fmt::format("{}: cannot read {}", reader, path);
  const auto size = static_cast<int64_t>(file.size());
  const std::string start = file.read(0, std::min<size_t>(file.size(), 2));
  require(start != "\x1f\x8b", "{}: it is compressed with gzip; unpack it first", failure);
  require(!start.starts_with('\x80'), "{}: it is a pickle from CIFAR's Python version; download the binary version",
          failure);
  const int64_t record = classes.size() + kImageBytes;
  require(size > 0 && size % record == 0,
          "{}: it is cut short or of another kind: its {} bytes are not one or more records of {}", failure, size,
          record);
  require(size <= options.max_bytes, "{}: its {} bytes are more than max_bytes, which is {}", failure, size,
          options.max_bytes);

  const int64_t count = size / record;
  const Array images = Array::empty({count, 3, 32, 32}, DType::UInt8);
  const Array labels = Array::empty({count}, DType::Int64);
  for (int64_t i = 0; i < count; ++i) {
    const std::string head = file.read(i * record, classes.size());
    for (int64_t kind = 0; kind < classes.size(); ++kind) {
      const int64_t label = static_cast<uint8_t>(head[kind]);
      require(label < classes[kind], "{}: image {} has the label {}, outside 0 to {}", failure, i, label,
              classes[kind] - 1);
      labels.write<int64_t>()[i] = label;
    }
    file.read((i * record) + classes.size(), images.write_bytes() + (i * kImageBytes), kImageBytes);
  }
  return {wrap(images), wrap(labels)};
}

}  // namespace

Sample read_cifar10(const std::string& path, const ReadOptions& options) {
  return read_cifar("read_cifar10", path, {10}, options);
}

Sample read_cifar100(const std::string& path, const ReadOptions& options) {
  return read_cifar("read_cifar100", path, {20, 100}, options);
}

TensorDataset CIFAR10(const std::string& folder, const SplitOptions& options) {
  std::vector<Tensor> images;
  std::vector<Tensor> labels;
  for (int number = 1; number <= (options.train ? 5 : 1); ++number) {
    const std::string name = options.train ? fmt::format("data_batch_{}.bin", number) : "test_batch.bin";
    const Sample batch = read_cifar10(std::filesystem::path(folder) / name);
    images.push_back(batch.input);
    labels.push_back(batch.target);
  }
  return TensorDataset(cat(images), cat(labels));
}

TensorDataset CIFAR100(const std::string& folder, const SplitOptions& options) {
  const Sample all = read_cifar100(std::filesystem::path(folder) / (options.train ? "train.bin" : "test.bin"));
  return TensorDataset(all.input, all.target);
}

}  // namespace kiln::data
