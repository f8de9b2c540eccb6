#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct zip;
struct zip_file;

/// ZIP and ZIP64 archives. Every failure throws an Error with the path and the cause.
namespace kiln {

/// Reads members that are stored or deflated, on one thread at a time.
///
/// The sizes of its members can be trusted with an allocation: together they are at most `kMostDeflateRatio` times the
/// file's, and no member gives more than its size.
class ZipReader {
 public:
  struct Member {
    std::string name;  ///< In UTF-8, and unique.
    uint64_t size;     ///< Unpacked.
    uint64_t index;
  };

  /// A member's bytes, from front to back. The reader must outlive it.
  class Stream {
   public:
    uint64_t left() const { return left_; }
    /// Gives fewer only at the end. The read that reaches it also verifies the checksum.
    size_t read(void* to, size_t bytes);

   private:
    friend class ZipReader;
    Stream(zip_file* file, std::string place, uint64_t size);

    std::unique_ptr<zip_file, int (*)(zip_file*)> file_;
    std::string place_;
    uint64_t left_;
  };

  explicit ZipReader(std::string path);

  const std::string& path() const { return path_; }
  const std::vector<Member>& members() const { return members_; }
  /// Refuses a member that is encrypted.
  Stream open(const Member& member) const;

 private:
  std::string path_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::vector<Member> members_;
};

struct ZipContents {
  std::string name;
  std::vector<std::string_view> pieces;
};

/// Replaces the file as an AtomicFile does. The same members give the same bytes.
void write_zip(const std::string& path, const std::vector<ZipContents>& members, bool deflated);

}  // namespace kiln
