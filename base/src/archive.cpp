#include "archive.h"

#include <zip.h>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <set>

#include "deflate.h"
#include "file.h"
#include "require.h"

namespace kiln {
namespace {

struct ZipError : Scoped {
  ZipError() { zip_error_init(&value); }
  ~ZipError() { zip_error_fini(&value); }

  zip_error_t value{};
};

/// An AtomicFile as what libzip writes to. To libzip it is a file that does not exist yet.
class Destination {
 public:
  explicit Destination(const std::string& path) : file_(path) {}

  // No exception may pass through libzip.
  static zip_int64_t on_command(void* self, void* data, zip_uint64_t bytes, zip_source_cmd_t command) {
    auto& destination = *static_cast<Destination*>(self);
    try {
      return destination.run(command, data, bytes);
    } catch (const std::exception&) {
      destination.failure_ = std::current_exception();
      zip_error_set(&destination.error_.value, ZIP_ER_WRITE, 0);
      return -1;
    }
  }

  void throw_any_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }
  void commit() { file_.commit(); }

 private:
  zip_int64_t run(zip_source_cmd_t command, void* data, zip_uint64_t bytes) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        zip_error_set(&error_.value, ZIP_ER_READ, ENOENT);
        return -1;
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error_.value, data, bytes);
      case ZIP_SOURCE_WRITE:
        file_.write(data, bytes);
        offset_ += bytes;
        size_ = std::max(size_, offset_);
        return static_cast<zip_int64_t>(bytes);
      case ZIP_SOURCE_SEEK_WRITE: {
        const zip_int64_t offset = zip_source_seek_compute_offset(offset_, size_, data, bytes, &error_.value);
        if (offset < 0) return -1;
        file_.seek(offset_ = offset);
        return 0;
      }
      case ZIP_SOURCE_TELL_WRITE:
        return static_cast<zip_int64_t>(offset_);
      default:
        return 0;
    }
  }

  AtomicFile file_;
  uint64_t offset_ = 0;
  uint64_t size_ = 0;
  ZipError error_;
  std::exception_ptr failure_;
};

bool add_member(zip_t* archive, const ZipContents& member, bool deflated) {
  constexpr zip_uint32_t kLevel = 6;                 // zlib's default. libzip's is the far slower 9.
  constexpr zip_uint16_t kFirstDate = (1 << 5) | 1;  // 1 January 1980.
  std::vector<zip_buffer_fragment_t> fragments;
  for (const std::string_view piece : member.pieces) {
    if (!piece.empty())
      fragments.push_back({reinterpret_cast<uint8_t*>(const_cast<char*>(piece.data())), piece.size()});
  }
  zip_source_t* source = zip_source_buffer_fragment(archive, fragments.data(), fragments.size(), 0);
  if (source == nullptr) return false;
  const zip_int64_t index = zip_file_add(archive, member.name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_file_set_dostime(archive, index, 0, kFirstDate, 0) == 0 &&
         zip_set_file_compression(archive, index, deflated ? ZIP_CM_DEFLATE : ZIP_CM_STORE, deflated ? kLevel : 0) == 0;
}

}  // namespace

ZipReader::ZipReader(std::string path) : path_(std::move(path)), archive_(nullptr, zip_discard) {
  const InputFile file(path_);
  require(file.size() > 0, "cannot read {}: it is empty", path_);
  int code = 0;
  archive_.reset(zip_open(path_.c_str(), ZIP_RDONLY, &code));
  if (!archive_) {
    const bool starts_well = file.read(0, std::min<size_t>(file.size(), 2)) == "PK";
    require(starts_well, "cannot read {}: it is not a zip archive", path_);
    ZipError error;
    zip_error_init_with_code(&error.value, code);
    fail("cannot read {}: it is a zip archive that is cut short or damaged ({})", path_,
         zip_error_strerror(&error.value));
  }

  // Members that share their packed bytes are how a small archive unpacks to a huge one.
  uint64_t room = file.size();
  std::set<std::string_view> names;
  const auto count = static_cast<uint64_t>(zip_get_num_entries(archive_.get(), 0));
  for (uint64_t index = 0; index < count; ++index) {
    zip_stat_t entry{};
    if (zip_stat_index(archive_.get(), index, 0, &entry) != 0 || entry.name == nullptr) {
      fail("cannot read {}: {}", path_, zip_strerror(archive_.get()));
    }
    const std::string_view name = entry.name;
    require(names.insert(name).second, "cannot read {}: it has two members named {:?}", path_, name);
    require(entry.comp_size <= room, "cannot read {}: its members claim more than its {} bytes", path_, file.size());
    room -= entry.comp_size;
    require(entry.comp_method == ZIP_CM_STORE || entry.comp_method == ZIP_CM_DEFLATE,
            "cannot read {}: {:?} is packed with method {}, and is neither stored nor deflated", path_, name,
            entry.comp_method);
    require(entry.size <= entry.comp_size * (entry.comp_method == ZIP_CM_STORE ? 1 : kMostDeflateRatio),
            "cannot read {}: the {} packed bytes of {:?} cannot hold the {} that it claims", path_, entry.comp_size,
            name, entry.size);
    members_.push_back({std::string(name), entry.size, index});
  }
}

ZipReader::Stream ZipReader::open(const Member& member) const {
  std::string place = fmt::format("{:?} in {}", member.name, path_);
  zip_file_t* file = zip_fopen_index(archive_.get(), member.index, 0);
  if (file == nullptr) fail("cannot read {}: {}", place, zip_strerror(archive_.get()));
  return {file, std::move(place), member.size};
}

ZipReader::Stream::Stream(zip_file* file, std::string place, uint64_t size)
    : file_(file, zip_fclose), place_(std::move(place)), left_(size) {}

size_t ZipReader::Stream::read(void* to, size_t bytes) {
  const auto read_some = [&](void* into, size_t most) {
    const zip_int64_t got = zip_fread(file_.get(), into, most);
    if (got < 0) fail("cannot read {}: it is damaged ({})", place_, zip_file_strerror(file_.get()));
    return static_cast<size_t>(got);
  };
  constexpr size_t kMostAtOnce = 1 << 30;  // zlib counts in 32 bits.
  bytes = std::min<uint64_t>(bytes, left_);
  for (size_t done = 0; done < bytes;) {
    const size_t got = read_some(static_cast<char*>(to) + done, std::min(bytes - done, kMostAtOnce));
    require(got > 0, "cannot read {}: it is cut short", place_);
    done += got;
  }
  left_ -= bytes;
  char extra = 0;
  require(left_ > 0 || read_some(&extra, 1) == 0, "cannot read {}: it is longer than the archive says", place_);
  return bytes;
}

void write_zip(const std::string& path, const std::vector<ZipContents>& members, bool deflated) {
  Destination destination(path);
  ZipError error;
  zip_source_t* source = zip_source_function_create(Destination::on_command, &destination, &error.value);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(zip_open_from_source(source, ZIP_CREATE, &error.value), zip_discard);
  if (!archive) {
    zip_source_free(source);
    fail("cannot write {}: {}", path, zip_error_strerror(&error.value));
  }
  zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1);
  for (const ZipContents& member : members) {
    require(member.name.size() <= UINT16_MAX && member.name.find('\0') == std::string::npos,
            "cannot write {}: a member's name must have at most {} bytes and no NUL, but is {:.80?}", path, UINT16_MAX,
            member.name);
    if (!add_member(archive.get(), member, deflated)) {
      fail("cannot write {:?} in {}: {}", member.name, path, zip_strerror(archive.get()));
    }
  }
  if (zip_close(archive.get()) != 0) {
    destination.throw_any_failure();
    fail("cannot write {}: {}", path, zip_strerror(archive.get()));
  }
  std::ignore = archive.release();  // zip_close has freed it.
  destination.commit();
}

}  // namespace kiln
