#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

/// Python's pickles as plain data. Nothing is imported or called.
namespace kiln::pickle {

inline constexpr size_t kMostObjects = 2'000'000;

/// Objects name each other by their place in the list of all, and may form cycles.
struct Object {
  enum class Kind : uint8_t {
    None,
    Bool,
    Integer,
    Real,
    Text,
    Bytes,
    List,        ///< Or a tuple or set.
    Dictionary,  ///< Its items are keys and values in turn.
    Global,      ///< Its text is "module.name".
    Call,        ///< Its items are the function, the list of arguments, and then any keys and values that were set.
    Persistent,  ///< Its item is what names it.
  };

  Kind kind = Kind::None;
  int64_t integer = 0;
  double real = 0;
  std::string text;  ///< Also the digits of an integer that needs more than 64 bits, in hexadecimal.
  std::vector<uint32_t> items;
};

struct Document {
  std::vector<Object> objects;
  uint32_t root = 0;
};

/// Throws for a name that is not welcome.
using CheckGlobal = void (*)(const std::string& name);

/// For protocols 2 to 5.
Document parse(std::string_view bytes, CheckGlobal check_global);

}  // namespace kiln::pickle
