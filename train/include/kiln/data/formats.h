#pragma once

#include <kiln/data/dataset.h>
#include <kiln/serialize.h>

#include <string>
#include <vector>

/// Files of arrays, and the data sets that come in them. A damaged file throws an Error with its path and the cause.
namespace kiln::data {

struct ReadOptions {
  /// A file that would give a larger tensor is refused, before anything is allocated.
  int64_t max_bytes = int64_t{4} << 30;
};

/// Reads a file in the IDX format of MNIST, gzipped or not. 16-bit and 32-bit integers become int64.
Tensor read_idx(const std::string& path, const ReadOptions& options = {});

/// Reads what `numpy.save` writes, gzipped or not. float16 becomes float32; integers wider than 8 bits become int64.
Tensor read_npy(const std::string& path, const ReadOptions& options = {});

struct ReadNpzOptions {
  /// The arrays to read. By default, all.
  std::vector<std::string> names;
  /// If they would take more together, the file is refused before anything is allocated.
  int64_t max_bytes = ReadOptions().max_bytes;
};

/// Reads what `numpy.savez` or `savez_compressed` writes, with the types of `read_npy`.
StateDict read_npz(const std::string& path, const ReadNpzOptions& options = {});

struct WriteNpzOptions {
  bool compressed = false;
};

/// These two write what `numpy.load` reads, and replace the file all at once.
void write_npy(const Tensor& tensor, const std::string& path);
void write_npz(const StateDict& tensors, const std::string& path, const WriteNpzOptions& options = {});

/// Reads one file of CIFAR's binary version: uint8 images of shape [N, 3, 32, 32], and int64 labels.
Sample read_cifar10(const std::string& path, const ReadOptions& options = {});
/// With the 100 fine labels.
Sample read_cifar100(const std::string& path, const ReadOptions& options = {});

struct SplitOptions {
  /// False gives the test set.
  bool train = true;
};

// These read a folder that holds a data set's files under their published names. Images are uint8, labels int64.

/// Images of shape [1, 28, 28].
TensorDataset MNIST(const std::string& folder, const SplitOptions& options = {});
TensorDataset FashionMNIST(const std::string& folder, const SplitOptions& options = {});
/// Images of shape [3, 32, 32].
TensorDataset CIFAR10(const std::string& folder, const SplitOptions& options = {});
TensorDataset CIFAR100(const std::string& folder, const SplitOptions& options = {});

}  // namespace kiln::data
