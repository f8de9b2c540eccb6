#include <kiln/data/formats.h>

#include <algorithm>
#include <charconv>

#include "data/array_file.h"
#include "tensor_arrays.h"

namespace kiln::data {
namespace {

// NumPy's own limit. The header of an array of plain numbers takes about 100 bytes.
constexpr uint64_t kMostHeaderBytes = 10'000;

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
  if (magic.starts_with("PK")) file.refuse("it is a zip archive such as an .npz file; unzip it to get its .npy files");
  if (!magic.starts_with("\x93NUMPY")) file.refuse("it is not an .npy file, which numpy.save writes");
  const int version = static_cast<uint8_t>(magic[6]);
  if (version < 1 || version > 3) file.refuse(fmt::format("its format is version {}, not 1, 2 or 3", version));
  const uint64_t length = file.read_unsigned(version == 1 ? 2 : 4, std::endian::little, "header's length");
  if (length > kMostHeaderBytes) {
    file.refuse(fmt::format("its header claims {} bytes, but the limit is {}", length, kMostHeaderBytes));
  }
  return HeaderParser(file, file.read(length, "header")).parse();
}

}  // namespace

Tensor read_npy(const std::string& path, const ReadOptions& options) {
  ArrayFile file("read_npy", path);
  const Header header = read_header(file);
  std::string_view type = *header.descr;
  const std::endian order = type.starts_with('>') ? std::endian::big : std::endian::little;
  if (type.find_first_of("<>|=") == 0) type.remove_prefix(1);
  if (type == "O") file.refuse("it holds pickled Python objects, such as rows of unequal length, and not numbers");
  const Encoding* encoding = find_encoding(type);
  if (encoding == nullptr) {
    file.refuse(fmt::format("its type {:?} is not bool, an integer, float16, float32 or float64", *header.descr));
  }

  Array values = file.read_values(*header.shape, *encoding, order, options);
  if (*header.fortran_order) {
    Shape axes;
    for (int64_t axis = values.rank(); axis-- > 0;) axes.push_back(axis);
    values.strides = strides_in_order(values.shape, axes);
  }
  return wrap(std::move(values)).contiguous();
}

}  // namespace kiln::data
