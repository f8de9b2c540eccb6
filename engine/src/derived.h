#pragma once

#include <kiln/function_ref.h>

#include <initializer_list>

#include "array.h"
#include "signature.h"

/// Values that are worked out from arrays and kept while those stay unchanged, such as packed weights.
///
/// A value lives with the storage of its first source, so it goes when that is written to or freed. It is found again
/// only if every other source is the same storage, at the same version. It must not hold any of them.
namespace kiln::derived {

/// Any but the first may be undefined.
using Sources = std::initializer_list<Array>;
using Value = std::shared_ptr<const void>;

/// `kind` tells the types of value apart, and `key` the values of one type. Null if none is kept.
Value find(const void* kind, Sources sources, const cache::Signature& key);
/// Does nothing if the user can write to a source without a new version.
void keep(const void* kind, Sources sources, const cache::Signature& key, Value value);

template <class Make>
inline constexpr char kKindOf = 0;

/// The value that this call site has kept, or else `make()`.
template <class Make>
auto get(Sources sources, const cache::Signature& key, const Make& make) {
  using Made = const decltype(make());
  if (auto found = find(&kKindOf<Make>, sources, key)) return std::static_pointer_cast<Made>(std::move(found));
  auto made = std::make_shared<Made>(make());
  keep(&kKindOf<Make>, sources, key, made);
  return made;
}

/// The same if it is `worth_keeping`, else always `make()`.
template <class Make>
auto get_if(bool worth_keeping, Sources sources, const cache::Signature& key, const Make& make) {
  return worth_keeping ? get(sources, key, make) : std::make_shared<const decltype(make())>(make());
}

}  // namespace kiln::derived
