#include "torch/pickle.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "require.h"

namespace kiln::pickle {
namespace {

using Kind = Object::Kind;

/// The stack machine that Python's pickletools describes.
class Machine {
 public:
  Machine(std::string_view bytes, CheckGlobal check_global) : rest_(bytes), check_global_(check_global) {}

  Document run() {
    for (char code = take(1)[0]; code != '.'; code = take(1)[0]) {
      if (!push_constant(code) && !build(code)) arrange(code);
      require(objects_.size() + stack_.size() + marks_.size() + memo_.size() <= 2 * kMostObjects &&
                  objects_.size() <= kMostObjects,
              "its pickle holds more than the limit of {} objects", kMostObjects);
    }
    const uint32_t root = top();
    return {std::move(objects_), root};
  }

 private:
  bool push_constant(char code) {
    switch (code) {
      case 'N':
        return push({});
      case '\x88':
      case '\x89':
        return push({Kind::Bool, code == '\x88' ? 1 : 0});
      case 'K':
        return push({Kind::Integer, number<uint8_t>()});
      case 'M':
        return push({Kind::Integer, number<uint16_t>()});
      case 'J':
        return push({Kind::Integer, number<int32_t>()});
      case '\x8a':
        return push(long_integer(take(number<uint8_t>())));
      case 'G':
        return push({.kind = Kind::Real, .real = std::bit_cast<double>(__builtin_bswap64(number<uint64_t>()))});
      case 'X':
      case '\x8c':
        return push(
            {.kind = Kind::Text, .text = std::string(take(code == 'X' ? number<uint32_t>() : number<uint8_t>()))});
      case 'B':
      case 'C':
        take(code == 'B' ? number<uint32_t>() : number<uint8_t>());
        return push({Kind::Bytes});
      case 'c': {
        const std::string module = line();
        return push_global(module, line());
      }
      default:
        return false;
    }
  }

  bool build(char code) {
    switch (code) {
      case '}':
        return push({Kind::Dictionary});
      case ']':
      case ')':
      case '\x8f':
        return push({Kind::List});
      case '\x85':
      case '\x86':
      case '\x87':
        return push({.kind = Kind::List, .items = pop(code - '\x84')});
      case 't':
      case '\x91':
        return push({.kind = Kind::List, .items = pop_to_mark()});
      case 'R':
        return push({.kind = Kind::Call, .items = pop(2)});
      case 'Q':
        return push({.kind = Kind::Persistent, .items = pop(1)});
      case '\x93': {
        const std::vector<uint32_t> names = pop(2);
        return push_global(objects_[names[0]].text, objects_[names[1]].text);
      }
      default:
        return false;
    }
  }

  void arrange(char code) {
    switch (code) {
      case '\x80':
        return require(number<uint8_t>() <= 5, "its pickle has a protocol after 5");
      case '\x95':  // The length of a frame.
        return void(take(8));
      case '(':
        return marks_.push_back(stack_.size());
      case 'a':
        return extend(pop(1), false);
      case 'e':
      case '\x90':
        return extend(pop_to_mark(), false);
      case 's':
        return extend(pop(2), true);
      case 'u':
        return extend(pop_to_mark(), true);
      case 'b':  // An object's attributes, such as the version numbers of a state dictionary.
        return void(pop(1));
      case 'q':
      case 'r':
        return void(memo_[code == 'q' ? number<uint8_t>() : number<uint32_t>()] = top());
      case '\x94':
        return void(memo_.emplace(memo_.size(), top()));
      case 'h':
      case 'j': {
        const auto found = memo_.find(code == 'h' ? number<uint8_t>() : number<uint32_t>());
        require_sound(found != memo_.end());
        return stack_.push_back(found->second);
      }
      default:
        fail("its pickle has the instruction {:#04x}, which tensors, numbers, strings and their containers do not need",
             static_cast<uint8_t>(code));
    }
  }

  static Object long_integer(std::string_view bytes) {
    Object result{Kind::Integer, !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0};
    if (bytes.size() <= sizeof(int64_t)) {
      std::memcpy(&result.integer, bytes.data(), bytes.size());
      return result;
    }
    result.text = "0x";
    std::for_each(bytes.rbegin(), bytes.rend(),
                  [&](char byte) { result.text += fmt::format("{:02x}", static_cast<uint8_t>(byte)); });
    return result;
  }

  static void require_sound(bool holds) { require(holds, "its pickle is damaged"); }

  std::string_view take(size_t count) {
    require(count <= rest_.size(), "its pickle is cut short");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <class T>
  T number() {
    T value{};
    const std::string_view bytes = take(sizeof(T));
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  std::string line() {
    std::string text(take(rest_.find('\n')));
    take(1);
    return text;
  }

  bool push(Object object) {
    stack_.push_back(objects_.size());
    objects_.push_back(std::move(object));
    return true;
  }

  bool push_global(const std::string& module, const std::string& name) {
    const std::string whole = module + '.' + name;
    check_global_(whole);
    return push({.kind = Kind::Global, .text = whole});
  }

  uint32_t top() const {
    require_sound(!stack_.empty());
    return stack_.back();
  }

  std::vector<uint32_t> pop(size_t count) {
    require_sound(count <= stack_.size());
    std::vector<uint32_t> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<uint32_t> pop_to_mark() {
    require_sound(!marks_.empty() && marks_.back() <= stack_.size());
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  void extend(const std::vector<uint32_t>& items, bool are_pairs) {
    Object& target = objects_[top()];
    require_sound(are_pairs ? items.size() % 2 == 0 && (target.kind == Kind::Dictionary || target.kind == Kind::Call)
                            : target.kind == Kind::List);
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  std::string_view rest_;
  CheckGlobal check_global_;
  std::vector<Object> objects_;
  std::vector<uint32_t> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint32_t, uint32_t> memo_;
};

}  // namespace

Document parse(std::string_view bytes, CheckGlobal check_global) { return Machine(bytes, check_global).run(); }

}  // namespace kiln::pickle
