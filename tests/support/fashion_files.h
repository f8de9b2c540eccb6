#pragma once

#include <kiln/random.h>

#include "idx_files.h"
#include "scratch_folder.h"

namespace kiln {

/// A small stand-in for Fashion-MNIST: noise with a bright band, whose place gives the class. The images are gzipped
/// and the labels are not.
inline void write_fashion_files(const ScratchFolder& folder) {
  Generator noise;
  for (const auto& [part, count] : {std::pair<std::string, int>{"train", 300}, {"t10k", 50}}) {
    std::string images = idx_header(8, {count, 28, 28});
    std::string labels = idx_header(8, {count});
    for (int i = 0; i < count; ++i) {
      labels += static_cast<char>(i % 10);
      for (int pixel = 0; pixel < 784; ++pixel) {
        images += static_cast<char>(noise.below(50) + (pixel / 78 == i % 10 ? 200 : 0));
      }
    }
    write_gzipped(folder.path(part + "-images-idx3-ubyte.gz"), images);
    folder.write(part + "-labels-idx1-ubyte", labels);
  }
}

}  // namespace kiln
