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

template <class T>
inline constexpr char kKindOf = 0;

template <class T>
std::shared_ptr<const T> find(Sources sources, const cache::Signature& key) {
  return std::static_pointer_cast<const T>(find(&kKindOf<T>, sources, key));
}

template <class T>
std::shared_ptr<const T> keep(Sources sources, const cache::Signature& key, T value) {
  auto shared = std::make_shared<const T>(std::move(value));
  keep(&kKindOf<T>, sources, key, shared);
  return shared;
}

/// The value that is kept, or else `make()`.
template <class Make>
auto get(Sources sources, const cache::Signature& key, const Make& make) {
  auto found = find<decltype(make())>(sources, key);
  return found ? found : keep(sources, key, make());
}

}  // namespace kiln::derived
