#pragma once

#include <kiln/tensor.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace kiln {

struct SummaryWriterOptions {
  /// For a resumed run: TensorBoard hides what earlier writers in the folder logged from this step on.
  std::optional<int64_t> purge_step;
  bool disable = false;
};

/// Logs to a new event file in a folder, for `tensorboard --logdir`. Each event is in the file when its call returns,
/// so there is nothing to flush or close. Threads may share a writer. In a job of several ranks, only rank 0 writes.
class SummaryWriter {
 public:
  /// Creates the folder if need be.
  explicit SummaryWriter(const std::string& log_dir, const SummaryWriterOptions& options = {});

  /// A tag is UTF-8 text. TensorBoard groups tags by what comes before a slash.
  void add_scalar(std::string_view tag, double value, int64_t global_step);
  void add_scalar(std::string_view tag, const Tensor& value, int64_t global_step);
  /// An image as `write_png` takes it.
  void add_image(std::string_view tag, const Tensor& image, int64_t global_step);
  /// A batch of shape [N, C, H, W], as one grid.
  void add_images(std::string_view tag, const Tensor& images, int64_t global_step);

 private:
  class EventFile;
  std::shared_ptr<EventFile> file_;
};

}  // namespace kiln
