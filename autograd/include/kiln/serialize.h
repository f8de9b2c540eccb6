#pragma once

#include <kiln/tensor.h>

#include <map>
#include <string>

namespace kiln {

using StateDict = std::map<std::string, Tensor>;
using Metadata = std::map<std::string, std::string>;

/// Writes a safetensors file, with every tensor in plain contiguous order. The file is replaced all at once and is on
/// the disk when this returns: a crash or a full disk leaves the old one whole. The folder must exist.
void save(const StateDict& tensors, const std::string& path, const Metadata& metadata = {});

/// Reads a safetensors file, or all shards of a model from its `model.safetensors.index.json`. F8, F16 and BF16 become
/// float32; I16, U16, I32, U32 and U64 become int64.
///
/// A damaged file throws before any tensor is allocated, with the path and the cause. So does a header of more than
/// 100,000,000 bytes or 3 levels of nesting, or a tensor of more than 8 dimensions.
///
/// It also reads the tensors in a file from `torch.save`, whose nested names it joins with dots. It runs no code.
StateDict load(const std::string& path);

/// For `load(path, TensorFileOptions{.keep_bfloat16 = true})`.
struct TensorFileOptions {
  /// BF16 stays bfloat16, in half the memory.
  bool keep_bfloat16 = false;

  // Only an unqualified call finds this. So `load` still names one function, which can be passed to std::async.
  friend StateDict load(const std::string& path, const TensorFileOptions& options);
};
/// Reads and checks only the header, whatever the types of the tensors. Of an index, it gives the "metadata",
/// and of a file from `torch.save` the numbers and strings.
Metadata load_metadata(const std::string& path);

}  // namespace kiln
