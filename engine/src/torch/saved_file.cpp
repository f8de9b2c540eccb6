#include "torch/saved_file.h"

#include <algorithm>

#include "torch/pickle.h"
#include "torch/torch_archive.h"
#include "transient.h"

namespace kiln::torch {
namespace {

using pickle::Object;
using Kind = Object::Kind;

constexpr uint64_t kMostPickleBytes = 100'000'000;
constexpr int kMostNesting = 32;

struct Type {
  std::string_view storage;
  std::string_view dtype;
  std::string_view encoding;
};

constexpr std::array<Type, 16> kTypes{{
    {"torch.DoubleStorage", "torch.float64", "F64"},
    {"torch.FloatStorage", "torch.float32", "F32"},
    {"torch.HalfStorage", "torch.float16", "F16"},
    {"torch.BFloat16Storage", "torch.bfloat16", "BF16"},
    {"torch.LongStorage", "torch.int64", "I64"},
    {"torch.IntStorage", "torch.int32", "I32"},
    {"torch.ShortStorage", "torch.int16", "I16"},
    {"torch.CharStorage", "torch.int8", "I8"},
    {"torch.ByteStorage", "torch.uint8", "U8"},
    {"torch.BoolStorage", "torch.bool", "BOOL"},
    {"torch.storage.UntypedStorage", "torch.uint8", "U8"},
    {"", "torch.uint16", "U16"},
    {"", "torch.uint32", "U32"},
    {"", "torch.uint64", "U64"},
    {"", "torch.float8_e4m3fn", "F8_E4M3"},
    {"", "torch.float8_e5m2", "F8_E5M2"},
}};

const Encoding* encoding_of(std::string_view global) {
  const auto* type =
      std::ranges::find_if(kTypes, [&](const Type& one) { return one.storage == global || one.dtype == global; });
  return type == kTypes.end() || global.empty() ? nullptr : Encoding::named(type->encoding);
}

enum class Makes : uint8_t {
  Tensor,
  TypedTensor,  ///< Its type is an argument, and not its storage's.
  Attributed,   ///< A tensor with attributes, from a function and its arguments.
  Dictionary,
  First,  ///< What its first argument is.
  Nothing,
};

const std::map<std::string, Makes, std::less<>>& functions() {
  static const std::map<std::string, Makes, std::less<>> all{
      {"torch._utils._rebuild_tensor_v2", Makes::Tensor},
      {"torch._utils._rebuild_tensor_v3", Makes::TypedTensor},
      {"torch._utils._rebuild_parameter", Makes::First},
      {"torch._utils._rebuild_parameter_with_state", Makes::First},
      {"torch._tensor._rebuild_from_type_v2", Makes::Attributed},
      {"torch.Tensor", Makes::Nothing},
      {"torch.Size", Makes::First},
      {"torch.device", Makes::First},
      {"collections.OrderedDict", Makes::Dictionary},
      {"collections.Counter", Makes::First},
      {"__builtin__.set", Makes::First},
      {"_codecs.encode", Makes::Nothing},
  };
  return all;
}

void check_global(const std::string& name) {
  require(functions().contains(name) || encoding_of(name) != nullptr,
          "it holds a Python object that needs {:.200?}. Kiln runs no code, and reads only dense tensors, numbers, "
          "strings, "
          "lists and dictionaries. In place of a whole model, save model.state_dict(), or use torch.export for "
          "nn::load_exported",
          name);
}

/// Finds every value of a file under its dotted name.
class Contents {
 public:
  explicit Contents(const Archive& archive)
      : document_(pickle::parse(archive.text("data.pkl", kMostPickleBytes), check_global)) {
    visit(document_.objects[document_.root], "", 0);
  }

  std::map<std::string, Archive::Place> tensors;
  std::map<std::string, std::string> texts;

 private:
  void visit(const Object& object, const std::string& name, int depth) {
    require(depth <= kMostNesting, "it is nested deeper than the limit of {} levels", kMostNesting);
    // An object counts under each of its names.
    bytes_ += name.size() + object.text.size();
    require(++visits_ <= pickle::kMostObjects && bytes_ <= kMostPickleBytes,
            "it holds more than the limit of {} values, or of {} bytes of names and strings", pickle::kMostObjects,
            kMostPickleBytes);
    const std::string prefix = name.empty() ? "" : name + '.';
    if (object.kind == Kind::List) {
      for (size_t i = 0; i < object.items.size(); ++i) visit(item(object, i), prefix + std::to_string(i), depth + 1);
    } else if (object.kind == Kind::Dictionary) {
      visit_entries(object, 0, prefix, depth);
    } else if (object.kind == Kind::Call) {
      visit_call(object, item(object, 0, Kind::Global), item(object, 1, Kind::List), name, depth);
    } else if (object.kind != Kind::None && object.kind != Kind::Bytes) {
      require(texts.emplace(name, text_of(object)).second, "it has two values named {:.200?}", name);
    }
  }

  void visit_entries(const Object& object, size_t first, const std::string& prefix, int depth) {
    for (size_t i = first; i < object.items.size(); i += 2) {
      const Object& key = item(object, i);
      std::string name = prefix + (key.kind == Kind::List ? "" : text_of(key));
      for (size_t k = 0; key.kind == Kind::List && k < key.items.size() && name.size() <= kMostPickleBytes; ++k) {
        name += (k == 0 ? "" : ".") + text_of(item(key, k));
      }
      visit(item(object, i + 1), name, depth + 1);
    }
  }

  void visit_call(const Object& call, const Object& function, const Object& arguments, const std::string& name,
                  int depth) {
    const auto found = functions().find(function.text);
    require(found != functions().end() && depth <= kMostNesting, "its pickle is damaged");
    switch (found->second) {
      case Makes::Tensor:
      case Makes::TypedTensor:
        return require(tensors.emplace(name, place_of(arguments, found->second == Makes::TypedTensor)).second,
                       "it has two tensors named {:.200?}", name);
      case Makes::Attributed:
        return visit_call(call, item(arguments, 0, Kind::Global), item(arguments, 2, Kind::List), name, depth + 1);
      case Makes::Dictionary:
        require(arguments.items.empty(), "its pickle is from Python 2; load and save it again with PyTorch");
        return visit_entries(call, 2, name.empty() ? "" : name + '.', depth);
      case Makes::First:
        return visit(item(arguments, 0), name, depth + 1);
      case Makes::Nothing:
        return;
    }
  }

  /// The arguments are the storage, offset, sizes, strides, requires_grad, hooks, perhaps the type, and perhaps flags.
  Archive::Place place_of(const Object& arguments, bool is_typed) const {
    // The storage is named by "storage", its type, its key, its device and its size.
    const Object& storage = item(item(arguments, 0, Kind::Persistent), 0, Kind::List);
    const Encoding* encoding = encoding_of((is_typed ? item(arguments, 6) : item(storage, 1)).text);
    require(encoding != nullptr, "its pickle is damaged");
    const size_t flags = is_typed ? 7 : 6;
    require(arguments.items.size() <= flags || item(arguments, flags).items.empty(),
            "it holds a lazily negated or conjugated tensor; save its resolve_neg() or resolve_conj()");
    return {"data/" + item(storage, 2, Kind::Text).text.substr(0, UINT8_MAX), encoding,
            sizes_of(item(arguments, 2, Kind::List)), sizes_of(item(arguments, 3, Kind::List)),
            item(arguments, 1, Kind::Integer).integer};
  }

  Shape sizes_of(const Object& list) const {
    require(list.items.size() <= Shape::kMaxRank, "it holds a tensor of {} dimensions, but the limit is {}",
            list.items.size(), Shape::kMaxRank);
    Shape sizes;
    for (size_t i = 0; i < list.items.size(); ++i) sizes.push_back(item(list, i, Kind::Integer).integer);
    return sizes;
  }

  static std::string text_of(const Object& object) {
    if (object.kind == Kind::None) return "None";
    if (object.kind == Kind::Bool) return object.integer != 0 ? "True" : "False";
    if (object.kind == Kind::Real) return fmt::format("{}", object.real);
    if (object.kind == Kind::Integer && object.text.empty()) return std::to_string(object.integer);
    require(object.kind == Kind::Text || !object.text.empty(),
            "it holds a key that is no number or string, or a storage without a tensor");
    return object.text;
  }

  const Object& item(const Object& object, size_t index, std::optional<Kind> kind = {}) const {
    require(index < object.items.size() && (!kind || document_.objects[object.items[index]].kind == kind),
            "its pickle is damaged");
    return document_.objects[object.items[index]];
  }

  pickle::Document document_;
  size_t visits_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace

std::map<std::string, Array> read_tensors(const std::string& path, bool keeps_bfloat16) {
  return naming(path, [&] {
    Archive archive(path, Archive::Kind::Saved);
    const TransientArrays memory;
    std::map<std::string, Array> arrays;
    Contents contents(archive);
    for (auto& [name, place] : contents.tensors) {
      place.encoding = &place.encoding->as_read(keeps_bfloat16);
      arrays[name] = archive.array(place, [&](const Shape& shape, DType dtype) { return memory.make(shape, dtype); });
    }
    return arrays;
  });
}

std::map<std::string, std::string> read_metadata(const std::string& path) {
  return naming(path, [&] { return Contents(Archive(path, Archive::Kind::Saved)).texts; });
}

}  // namespace kiln::torch
