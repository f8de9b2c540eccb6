#include <fmt/ranges.h>
#include <kiln/data/formats.h>

#include <algorithm>
#include <charconv>
#include <deque>
#include <ranges>

#include "array_math.h"
#include "data/array_file.h"
#include "file.h"
#include "tensor_arrays.h"

namespace kiln::data {
namespace {

// NumPy's own limit. The header of an array of plain numbers takes about 100 bytes.
constexpr uint64_t kMostHeaderBytes = 10'000;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kExtension = ".npy";

struct Header {
  std::optional<std::string> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

/// Reads a Python literal like {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  HeaderParser(const ArrayFile& file, std::string_view text) : file_(&file), text_(text), rest_(text) {}

  Header parse() {
    Header header;
    list("{", "}", [&] {
      const std::string key = quoted();
      expect(":");
      if (key == "descr" && !header.descr) {
        if (skip("[")) file_->refuse("it holds records with named fields; save each field as an array of its own");
        header.descr = quoted();
      } else if (key == "fortran_order" && !header.fortran_order) {
        header.fortran_order = skip("True");
        if (!*header.fortran_order) expect("False");
      } else if (key == "shape" && !header.shape) {
        header.shape = sizes();
      } else {
        file_->refuse(fmt::format("its header has the unknown or repeated key {:?}", key));
      }
    });
    skip_space();
    if (!rest_.empty()) refuse("nothing more");
    if (!header.descr || !header.fortran_order || !header.shape) {
      file_->refuse("its header lacks one of descr, fortran_order and shape");
    }
    return header;
  }

 private:
  [[noreturn]] void refuse(std::string_view wanted) const {
    file_->refuse(fmt::format("its header is damaged: character {} should be {}", text_.size() - rest_.size(), wanted));
  }

  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool skip(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!skip(token)) refuse(token);
  }

  template <class ReadItem>
  void list(std::string_view open, std::string_view close, const ReadItem& read_item) {
    expect(open);
    while (!skip(close)) {
      read_item();
      if (!skip(",")) return expect(close);
    }
  }

  std::string quoted() {
    const std::string_view quote = skip("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    std::string text(rest_.substr(0, rest_.find(quote)));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  Shape sizes() {
    Shape shape;
    list("(", ")", [&] {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0) refuse("a size from 0 to 2^63 - 1");
      rest_.remove_prefix(static_cast<size_t>(end - rest_.data()));
      skip("L");  // Python 2 wrote it.
      if (shape.size() == Shape::kMaxRank) file_->refuse(fmt::format("it has more than {} dimensions", shape.size()));
      shape.push_back(size);
    });
    return shape;
  }

  const ArrayFile* file_;
  std::string_view text_;
  std::string_view rest_;
};

Header read_header(ArrayFile& file) {
  const std::string magic = file.read(8, "header");
  if (magic.starts_with("PK")) file.refuse("it is a zip archive such as an .npz file, which read_npz reads");
  if (!magic.starts_with(kMagic)) file.refuse("it is not an .npy file, which numpy.save writes");
  const int version = static_cast<uint8_t>(magic[6]);
  if (version < 1 || version > 3) file.refuse(fmt::format("its format is version {}, not 1, 2 or 3", version));
  const uint64_t length = file.read_unsigned(version == 1 ? 2 : 4, std::endian::little, "header's length");
  if (length > kMostHeaderBytes) {
    file.refuse(fmt::format("its header claims {} bytes, but the limit is {}", length, kMostHeaderBytes));
  }
  return HeaderParser(file, file.read(length, "header")).parse();
}

const Encoding& encoding_of(const ArrayFile& file, const Header& header) {
  std::string_view type = *header.descr;
  if (type.find_first_of("<>|=") == 0) type.remove_prefix(1);
  if (type == "O") file.refuse("it holds pickled Python objects, such as rows of unequal length, and not numbers");
  const Encoding* encoding = find_encoding(type);
  if (encoding == nullptr) {
    file.refuse(fmt::format("its type {:?} is not bool, an integer, float16, float32 or float64", *header.descr));
  }
  return *encoding;
}

Tensor read_array(ArrayFile file, const ReadOptions& options) {
  const Header header = read_header(file);
  const std::endian order = header.descr->starts_with('>') ? std::endian::big : std::endian::little;
  Array values = file.read_values(*header.shape, encoding_of(file, header), order, options);
  if (*header.fortran_order) {
    Shape axes;
    for (int64_t axis = values.rank(); axis-- > 0;) axes.push_back(axis);
    values.strides = strides_in_order(values.shape, axes);
  }
  return wrap(std::move(values)).contiguous();
}

using Members = std::map<std::string, const ZipReader::Member*>;

/// Those in `names`, or else all, by the names that NumPy gives them.
Members arrays_in(const ZipReader& archive, const std::vector<std::string>& names) {
  Members all;
  for (const ZipReader::Member& member : archive.members()) {
    // macOS adds such namesakes to what it zips.
    if (!member.name.ends_with(kExtension) || member.name.starts_with("__MACOSX/")) continue;
    all[member.name.substr(0, member.name.size() - kExtension.size())] = &member;
  }
  require(!all.empty() || archive.members().empty(),
          "read_npz: cannot read {}: it is a zip archive without .npy files, and not what numpy.savez writes",
          archive.path());
  if (names.empty()) return all;
  Members chosen;
  for (const std::string& name : names) {
    require(all.contains(name), "read_npz: {} has no array {:?}, but has {}", archive.path(), name,
            std::views::keys(all));
    chosen[name] = all[name];
  }
  return chosen;
}

/// The two pieces of an .npy file.
struct Encoded {
  std::string header;
  Array values;

  Encoded(std::string_view op, const Tensor& tensor)
      : values(to_contiguous(widened(array_of(op, tensor)))) {  // NumPy has no bfloat16.

    static_assert(std::endian::native == std::endian::little);
    constexpr size_t kPrefixBytes = 10;
    constexpr size_t kAlignment = 64;
    const Encoding& encoding = native_encoding(values.dtype);
    std::string text = fmt::format(
        "{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", encoding.bytes == 1 ? '|' : '<',
        encoding.name, fmt::join(values.shape.begin(), values.shape.end(), ", "), values.rank() == 1 ? "," : "");
    text += std::string(kAlignment - 1 - ((kPrefixBytes + text.size()) % kAlignment), ' ') + '\n';
    header =
        std::string(kMagic) + '\1' + '\0' + static_cast<char>(text.size()) + static_cast<char>(text.size() >> 8) + text;
  }

  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(values.read_bytes()), values.numel() * size_of(values.dtype)};
  }
};

}  // namespace

Tensor read_npy(const std::string& path, const ReadOptions& options) {
  return read_array(ArrayFile("read_npy", path), options);
}

StateDict read_npz(const std::string& path, const ReadNpzOptions& options) {
  const ZipReader archive(path);
  const Members members = arrays_in(archive, options.names);
  double needed = 0;
  for (const auto& [name, member] : members) {
    ArrayFile file("read_npz", archive, *member);
    const Header header = read_header(file);
    needed += bytes_needed(*header.shape, encoding_of(file, header));
  }
  require(needed <= static_cast<double>(options.max_bytes),
          "read_npz: cannot read {}: its arrays take {:.0f} bytes, and max_bytes is {}", path, needed,
          options.max_bytes);
  StateDict arrays;
  for (const auto& [name, member] : members) {
    arrays[name] = read_array(ArrayFile("read_npz", archive, *member), {options.max_bytes});
  }
  return arrays;
}

void write_npy(const Tensor& tensor, const std::string& path) {
  const Encoded encoded("write_npy", tensor);
  AtomicFile file(path);
  file.write(encoded.header);
  file.write(encoded.bytes());
  file.commit();
}

void write_npz(const StateDict& tensors, const std::string& path, const WriteNpzOptions& options) {
  std::deque<Encoded> files;
  std::vector<ZipContents> members;
  for (const auto& [name, tensor] : tensors) {
    require(tensor.defined(), "write_npz: {:?} is undefined", name);
    const Encoded& file = files.emplace_back("write_npz", tensor);
    members.push_back({name + std::string(kExtension), {file.header, file.bytes()}});
  }
  write_zip(path, members, options.compressed);
}

}  // namespace kiln::data
