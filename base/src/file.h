#pragma once

#include <kiln/scoped.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

/// Files whose every failure throws an Error with the path and the cause.
namespace kiln {

/// Owns an open file.
class FileDescriptor {
 public:
  explicit FileDescriptor(int number = -1) : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor();

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

/// 16 random hexadecimal digits, for a file name that no other process chooses.
std::string unique_token();

/// A regular file, open for reading at any offset.
class InputFile {
 public:
  explicit InputFile(std::string path);

  uint64_t size() const { return size_; }
  void read(uint64_t offset, void* data, size_t bytes) const;
  std::string read(uint64_t offset, size_t bytes) const;

 private:
  std::string path_;
  FileDescriptor file_;
  uint64_t size_ = 0;
};

/// Replaces a file all at once. Whether the disk fills, the process is killed or the power fails, the path holds
/// either the old contents or the new. A symbolic link is followed, and the old file's permissions are kept.
///
/// The bytes go to a hidden file in the same folder, under a name that no other writer ever has, on any host. Later
/// writers in that folder remove one whose process is known to have died, or that has not changed for a day.
class AtomicFile : Scoped {
 public:
  explicit AtomicFile(std::string path);
  /// Discards what was written, unless it was committed.
  ~AtomicFile();

  void write(const void* data, size_t bytes);
  void write(std::string_view text) { write(text.data(), text.size()); }
  /// Where the next write starts.
  void seek(uint64_t offset);
  /// Returns once the new contents are on the disk under the path.
  void commit();

 private:
  void check(bool succeeded) const;

  std::string path_;
  std::string target_;  ///< The path with its links resolved.
  std::string folder_;
  std::string partial_;
  FileDescriptor file_;
};

}  // namespace kiln
