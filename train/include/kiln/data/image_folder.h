#pragma once

#include <kiln/data/dataset.h>
#include <kiln/image.h>

#include <string>
#include <vector>

namespace kiln::data {

/// The paths of the JPEG and PNG files below a folder, in a fixed order. Whatever is hidden is left out.
std::vector<std::string> list_images(const std::string& folder);

struct ImageFolderOptions {
  Transform transform;
  /// The names that the labels count, such as the training set's. By default, those of the subfolders in order.
  std::vector<std::string> classes;
  /// Accepts a subfolder without images.
  bool allow_empty = false;
  ReadImageOptions image = {.mode = ImageMode::RGB};
};

/// The JPEG and PNG files below a folder that has a subfolder for each class. An image is decoded each time that it is
/// read. Other files, and whatever is hidden, are left out.
class ImageFolder {
 public:
  struct Entry {
    std::string path;
    int64_t label;
  };

  explicit ImageFolder(const std::string& root, ImageFolderOptions options = {});

  int64_t size() const { return static_cast<int64_t>(samples_.size()); }
  Sample get(int64_t index) const;
  const std::vector<std::string>& classes() const { return options_.classes; }
  const std::vector<Entry>& samples() const { return samples_; }

 private:
  ImageFolderOptions options_;
  std::vector<Entry> samples_;
};

}  // namespace kiln::data
