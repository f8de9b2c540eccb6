#include <fmt/ranges.h>
#include <kiln/data/image_folder.h>
#include <kiln/ops/creation.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <set>

#include "image/codecs.h"
#include "log.h"
#include "require.h"

namespace kiln::data {
namespace {

namespace fs = std::filesystem;

/// Sorted, and without what is hidden: macOS leaves a "._cat.jpg" beside "cat.jpg", and it is no image.
std::vector<fs::path> visible_entries(std::string_view op, const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.') && name != "__MACOSX" && name != "@eaDir") entries.push_back(entry->path());
  }
  require(!error, "{}: cannot list {}: {}", op, folder.string(), error.message());
  std::ranges::sort(entries);
  return entries;
}

bool is_folder(const fs::path& path) {
  std::error_code broken_link;
  return fs::is_directory(path, broken_link);
}

bool is_unsupported_image(const fs::path& path) {
  constexpr std::array kExtensions{".avif", ".bmp", ".gif", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp"};
  return std::ranges::count(kExtensions, image::lower_case_extension(path)) > 0;
}

struct Walk {
  std::string_view op;
  std::vector<std::string> images;
  std::vector<std::string> unsupported;
  std::set<fs::path> ancestors;  ///< A link to one of these would never end.

  void visit(const fs::path& folder) {
    std::error_code unlistable;
    const fs::path real = fs::canonical(folder, unlistable);
    if (!ancestors.insert(real).second) return;
    const std::vector<fs::path> entries = visible_entries(op, folder);
    std::vector<fs::path> subfolders;
    for (const fs::path& entry : entries) {
      if (is_folder(entry)) {
        subfolders.push_back(entry);
      } else if (image::format_by_extension(entry)) {
        images.push_back(entry);
      } else if (is_unsupported_image(entry)) {
        unsupported.push_back(entry);
      }
    }
    for (const fs::path& subfolder : subfolders) visit(subfolder);
    ancestors.erase(real);
  }

  void warn_of_unsupported() const {
    if (unsupported.empty()) return;
    logging::warn(fmt::format("{}: left out {} image(s) that are neither JPEG nor PNG, such as {}", op,
                              unsupported.size(), unsupported.front()));
  }
};

}  // namespace

std::vector<std::string> list_images(const std::string& folder) {
  Walk walk{.op = "list_images"};
  walk.visit(folder);
  walk.warn_of_unsupported();
  return std::move(walk.images);
}

ImageFolder::ImageFolder(const std::string& root, ImageFolderOptions options) : options_(std::move(options)) {
  std::vector<fs::path> folders = visible_entries("ImageFolder", root);
  std::erase_if(folders, [](const fs::path& entry) { return !is_folder(entry); });
  require(!folders.empty(), "ImageFolder: {} must have a subfolder for each class, but has none", root);
  std::vector<std::string>& names = options_.classes;
  if (names.empty()) {
    for (const fs::path& folder : folders) names.push_back(folder.filename());
  }

  std::map<std::string, int64_t> labels;
  for (int64_t label = 0; label < std::ssize(names); ++label) labels.emplace(names[label], label);

  std::error_code unlistable;
  Walk walk{.op = "ImageFolder", .ancestors = {fs::canonical(root, unlistable)}};
  for (const fs::path& folder : folders) {
    const auto label = labels.find(folder.filename());
    require(label != labels.end(), "ImageFolder: {} is not one of the classes {}", folder.string(), names);
    walk.visit(folder);
    require(!walk.images.empty() || options_.allow_empty,
            "ImageFolder: {} holds no JPEG or PNG file; remove it, or set allow_empty", folder.string());
    for (std::string& path : std::exchange(walk.images, {})) samples_.push_back({std::move(path), label->second});
  }
  walk.warn_of_unsupported();
}

Sample ImageFolder::get(int64_t index) const {
  require(index >= 0 && index < size(), "ImageFolder: it has {} images, and no image {}", size(), index);
  const auto& [path, label] = samples_[static_cast<size_t>(index)];
  Tensor pixels = read_image(path, options_.image);
  try {
    if (options_.transform) pixels = options_.transform(std::move(pixels));
  } catch (const Error& error) {
    fail("ImageFolder: cannot transform {}: {}", path, error.what());
  }
  return {pixels, full({}, label)};
}

}  // namespace kiln::data
