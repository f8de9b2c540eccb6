#include "file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "require.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

const char* kind_of(const struct stat& status) { return S_ISDIR(status.st_mode) ? "a folder" : "not a regular file"; }

fs::path follow_links(const std::string& path) {
  constexpr int kMostLinks = 40;
  fs::path target = path;
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(target, not_a_link);
    if (not_a_link) return target;
    target = target.parent_path() / next;
  }
  fail("cannot write {}: its symbolic links form a loop", path);
}

bool is_named(const FileDescriptor& file, const std::string& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.get(), &opened) == 0 && lstat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

// A lock dies with its process, so a partial file that can be locked has no writer.
void remove_if_abandoned(const std::string& path) {
  const FileDescriptor file(open(path.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (file && flock(file.get(), LOCK_EX | LOCK_NB) == 0 && is_named(file, path)) unlink(path.c_str());
}

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (number_ >= 0) close(number_);
}

// O_NONBLOCK keeps a named pipe from hanging the call.
InputFile::InputFile(std::string path)
    : path_(std::move(path)), file_(open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  struct stat status{};
  if (!file_ || fstat(file_.get(), &status) != 0) fail("cannot read {}: {}", path_, last_error());
  require(S_ISREG(status.st_mode), "cannot read {}: it is {}", path_, kind_of(status));
  size_ = static_cast<uint64_t>(status.st_size);
}

void InputFile::read(uint64_t offset, void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(file_.get(), static_cast<char*>(data) + done, bytes - done, static_cast<off_t>(offset + done)));
    if (count < 0) fail("cannot read {}: {}", path_, last_error());
    require(count > 0, "cannot read {}: it ends before byte {}", path_, offset + bytes);
    done += static_cast<size_t>(count);
  }
}

std::string InputFile::read(uint64_t offset, size_t bytes) const {
  std::string text(bytes, '\0');
  read(offset, text.data(), bytes);
  return text;
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  require(!path_.empty(), "cannot write a file whose path is empty");
  const fs::path target = follow_links(path_);
  target_ = target;
  folder_ = target.has_parent_path() ? target.parent_path() : ".";
  struct stat old{};
  if (stat(target_.c_str(), &old) == 0) {
    require(S_ISREG(old.st_mode), "cannot write {}: it is {}", path_, kind_of(old));
    check(access(target_.c_str(), W_OK) == 0);
  }
  create_partial();
  if (S_ISREG(old.st_mode)) fchmod(file_.get(), old.st_mode & ACCESSPERMS);  // Some file systems have no permissions.
}

AtomicFile::~AtomicFile() {
  if (file_) unlink(partial_.c_str());
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) fail("cannot write {}: {}", path_, last_error());
}

// The names do not depend on the target, so a folder never holds more of them than it once had writers at a time.
void AtomicFile::create_partial() {
  for (int slot = 0; !file_; ++slot) {
    partial_ = fmt::format("{}/.kiln-partial-{}", folder_, slot);
    remove_if_abandoned(partial_);
    FileDescriptor file(open(partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE));
    check(file || errno == EEXIST);
    if (!file) continue;
    // Another writer may remove the file before it is locked. Where there are no locks, none does.
    TEMP_FAILURE_RETRY(flock(file.get(), LOCK_EX));
    if (is_named(file, partial_)) file_ = std::move(file);
  }
}

void AtomicFile::write(const void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(file_.get(), static_cast<const char*>(data) + done, bytes - done));
    check(count >= 0);
    done += static_cast<size_t>(count);
  }
}

void AtomicFile::commit() {
  check(fsync(file_.get()) == 0 && rename(partial_.c_str(), target_.c_str()) == 0);
  file_ = FileDescriptor();
  // A folder that cannot be listed, or whose file system cannot sync one, still has the file.
  const FileDescriptor folder(open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  check(!folder || fsync(folder.get()) == 0 || errno == EINVAL);
}

}  // namespace kiln
