#include "float64_scope.h"

#include <utility>

#include "array_math.h"

namespace kiln {

Array Float64Scope::copy_of(const Array& array) {
  auto& storage = copies_[array.storage];
  if (!storage) {
    const Shape whole{static_cast<int64_t>(array.storage->bytes() / size_of(array.dtype))};
    const Array wide = Array::empty(whole, DType::Float64);
    copy(wide, array.as_strided(whole, {1}, 0));
    storage = wide.storage;
  }
  return {storage, DType::Float64, array.shape, array.strides, array.offset};
}

const Array& Float64Scope::stand_in(const std::shared_ptr<TensorImpl>& impl) {
  const Array& array = impl->array;
  if (!is_real(array.dtype) && !copies_.contains(array.storage)) return array;
  return stand_ins_.try_emplace(impl, copy_of(array)).first->second;
}

}  // namespace kiln
