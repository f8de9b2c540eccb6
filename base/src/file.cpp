#include "file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>

#include "require.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartialPrefix = ".kiln-partial-";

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

/// How partial files start whose process numbers, which follow, mean the same to their writers as to this process.
std::string local_prefix() {
  std::string place;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> place;
  std::error_code unknown;
  const fs::path processes = fs::read_symlink("/proc/self/ns/pid", unknown);
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  place = place.empty() || unknown ? unique_token() : place + processes.string() + host.data();
  return fmt::format("{}{:016x}-", kPartialPrefix, std::hash<std::string>()(place));
}

// Locks would not tell: on a shared file system they may hold only within each host.
bool is_abandoned(const fs::path& partial, const std::string& prefix, time_t now) {
  constexpr time_t kDay = 24 * 60 * 60;
  const std::string name = partial.filename();
  if (name.starts_with(prefix)) {
    const auto process = static_cast<pid_t>(std::strtol(name.c_str() + prefix.size(), nullptr, 10));
    if (process > 0 && kill(process, 0) != 0 && errno == ESRCH) return true;
  }
  struct stat status{};
  return lstat(partial.c_str(), &status) == 0 && status.st_mtime <= now - kDay;
}

/// A writer that was wrongly given up fails to commit, and harms no file.
void remove_abandoned(const std::string& folder, const std::string& prefix, time_t now) {
  // A large folder is listed only now and then, or filling it would take quadratic time.
  constexpr int64_t kEntriesPerWrite = 64;
  static std::array<std::atomic<int64_t>, 61> writes_to_skip_by_folder{};
  auto& writes_to_skip = writes_to_skip_by_folder[std::hash<std::string>()(folder) % writes_to_skip_by_folder.size()];
  if (writes_to_skip-- > 0) return;
  int64_t entries = 0;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error), ++entries) {
    const fs::path& path = entry->path();
    if (path.filename().native().starts_with(kPartialPrefix) && is_abandoned(path, prefix, now)) unlink(path.c_str());
  }
  writes_to_skip = entries / kEntriesPerWrite;
}

}  // namespace

std::string unique_token() {
  std::random_device device;
  return fmt::format("{:08x}{:08x}", device(), device());
}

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
  const std::string prefix = local_prefix();
  partial_ = fmt::format("{}/{}{}-{}", folder_, prefix, getpid(), unique_token());
  file_ = FileDescriptor(open(partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE));
  check(static_cast<bool>(file_));
  // The new file tells the time by the clock of its server.
  if (struct stat made{}; fstat(file_.get(), &made) == 0) remove_abandoned(folder_, prefix, made.st_mtime);
  if (S_ISREG(old.st_mode)) fchmod(file_.get(), old.st_mode & ACCESSPERMS);  // Some file systems have no permissions.
}

AtomicFile::~AtomicFile() {
  if (file_) unlink(partial_.c_str());
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) fail("cannot write {}: {}", path_, last_error());
}

void AtomicFile::write(const void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(file_.get(), static_cast<const char*>(data) + done, bytes - done));
    check(count >= 0);
    done += static_cast<size_t>(count);
  }
}

void AtomicFile::seek(uint64_t offset) { check(lseek(file_.get(), static_cast<off_t>(offset), SEEK_SET) >= 0); }

void AtomicFile::commit() {
  check(fsync(file_.get()) == 0 && rename(partial_.c_str(), target_.c_str()) == 0);
  file_ = FileDescriptor();
  // A folder that cannot be listed, or whose file system cannot sync one, still has the file.
  const FileDescriptor folder(open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  check(!folder || fsync(folder.get()) == 0 || errno == EINVAL);
}

}  // namespace kiln
