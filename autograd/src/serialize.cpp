#include <kiln/serialize.h>

#include "safetensors.h"
#include "tensor_impl.h"
#include "torch/saved_file.h"
#include "torch/torch_archive.h"

namespace kiln {

void save(const StateDict& tensors, const std::string& path, const Metadata& metadata) {
  safetensors::Arrays arrays;
  for (const auto& [name, tensor] : tensors) arrays[name] = optional_array(tensor);
  safetensors::write(arrays, path, metadata);
}

StateDict load(const std::string& path, const TensorFileOptions& options) {
  const bool keeps = options.keep_bfloat16;
  StateDict tensors;
  for (auto& [name, array] :
       torch::is_archive(path) ? torch::read_tensors(path, keeps) : safetensors::read(path, keeps))
    tensors[name] = wrap(std::move(array));
  return tensors;
}

StateDict load(const std::string& path) { return load(path, TensorFileOptions()); }

Metadata load_metadata(const std::string& path) {
  return torch::is_archive(path) ? torch::read_metadata(path) : safetensors::read_metadata(path);
}

}  // namespace kiln
