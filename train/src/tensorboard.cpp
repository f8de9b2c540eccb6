// An event file is a run of TFRecords, each of which holds one `tensorflow.Event` as a protocol buffer.

#include <crc32c/crc32c.h>
#include <fcntl.h>
#include <kiln/tensorboard.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <charconv>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <mutex>

#include "distributed/job.h"
#include "file.h"
#include "image/codecs.h"
#include "protobuf.h"
#include "require.h"
#include "tensor_arrays.h"
#include "utf8.h"

namespace kiln {
namespace {

using protobuf::field;

// The numbers of the fields, by message.
enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum SummaryField { kValue = 1 };
enum ValueField { kTag = 1, kSimpleValue = 2, kImage = 4 };
enum ImageField { kHeight = 1, kWidth = 2, kChannels = 3, kEncoded = 4 };
enum SessionLogField { kStatus = 1 };
constexpr int64_t kStatusStart = 1;

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// CRC-32C, which is not zlib's CRC, rotated and offset as TFRecords ask.
std::string checksum(std::string_view bytes) {
  return bytes_of(std::rotr(crc32c::Crc32c(bytes.data(), bytes.size()), 15) + 0xa282ead8);
}

std::string summary(std::string_view op, std::string_view tag, const std::string& content) {
  require(!tag.empty(), "{}: the tag is empty", op);
  require(is_utf8(tag), "{}: a tag must be valid UTF-8, but is {:?}", op, tag);  // TensorBoard would stop at it.
  return field(kSummary, field(kValue, field(kTag, tag) + content));
}

double now() { return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(); }

/// TensorBoard reads a folder's files in the order of their names. Another host's clock may have been ahead.
std::string next_file_name(const std::string& folder) {
  constexpr std::string_view kPrefix = "events.out.tfevents.";
  const auto name_at = [&](double time) { return fmt::format("{}{:017.6f}.kiln.{}", kPrefix, time, unique_token()); };
  std::string name = name_at(now());
  std::error_code unlistable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unlistable)) {
    const std::string other = entry.path().filename();
    if (!other.starts_with(kPrefix) || other < name) continue;
    double second = 0;
    std::from_chars(other.data() + kPrefix.size(), other.data() + other.size(), second, std::chars_format::fixed);
    name = std::max(name, name_at(std::floor(second) + 1));
  }
  return name;
}

}  // namespace

class SummaryWriter::EventFile {
 public:
  explicit EventFile(const std::string& folder) {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    require(!error, "SummaryWriter: cannot create the folder \"{}\": {}", folder, error.message());
    path_ = folder + "/" + next_file_name(folder);
    file_ = FileDescriptor(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file_) fail_to_write();
  }

  void add(int64_t step, const std::string& content) {
    const std::string event = field(kWallTime, now()) + field(kStep, step) + content;
    const std::string length = bytes_of<uint64_t>(event.size());
    const std::string record = length + checksum(length) + event + checksum(event);
    const std::scoped_lock lock(mutex_);
    // After a failure, the next record goes over the torn one, which would hide all that follow it.
    for (size_t done = 0; done < record.size();) {
      const ssize_t count = TEMP_FAILURE_RETRY(
          pwrite(file_.get(), record.data() + done, record.size() - done, static_cast<off_t>(size_ + done)));
      if (count < 0) fail_to_write();
      done += static_cast<size_t>(count);
    }
    size_ += record.size();
  }

 private:
  [[noreturn]] void fail_to_write() const {
    const std::string cause = std::generic_category().message(errno);
    fail("SummaryWriter: cannot write {}: {}", path_, cause);
  }

  std::string path_;
  FileDescriptor file_;
  size_t size_ = 0;
  std::mutex mutex_;
};

SummaryWriter::SummaryWriter(const std::string& log_dir, const SummaryWriterOptions& options) {
  if (options.disable || distributed::job::rank() != 0) return;
  file_ = std::make_shared<EventFile>(log_dir);
  file_->add(0, field(kFileVersion, "brain.Event:2"));
  if (!options.purge_step) return;
  // TensorBoard purges at each start of a session but the folder's first, and earlier runs may have logged none.
  for (int i = 0; i < 2; ++i) file_->add(*options.purge_step, field(kSessionLog, field(kStatus, kStatusStart)));
}

void SummaryWriter::add_scalar(std::string_view tag, double value, int64_t global_step) {
  if (file_) file_->add(global_step, summary("add_scalar", tag, field(kSimpleValue, static_cast<float>(value))));
}

void SummaryWriter::add_scalar(std::string_view tag, const Tensor& value, int64_t global_step) {
  const Shape shape = array_of("add_scalar", value).shape;
  require(shape.numel() == 1, "add_scalar: \"{}\" must be a single number, but has shape {}", tag, shape);
  add_scalar(tag, value.item<double>(), global_step);
}

void SummaryWriter::add_image(std::string_view tag, const Tensor& image, int64_t global_step) {
  if (!file_) return;
  const std::string png = image::encode_png("add_image", image);
  const std::string content = field(kHeight, image.size(-2)) + field(kWidth, image.size(-1)) +
                              field(kChannels, image.dim() == 2 ? 1 : image.size(0)) + field(kEncoded, png);
  file_->add(global_step, summary("add_image", tag, field(kImage, content)));
}

void SummaryWriter::add_images(std::string_view tag, const Tensor& images, int64_t global_step) {
  if (file_) add_image(tag, make_grid(images, {.padding = 0}), global_step);
}

}  // namespace kiln
