#include "lazy_copy.h"

#include "array_math.h"
#include "pending.h"

namespace kiln {
namespace {

struct LazyCopy final : Pending {
  explicit LazyCopy(Array given) : original(std::move(given)) {}
  std::vector<const Array*> inputs() const override { return {&original}; }
  Array run(bool /*last_use*/) const override { return clone(original); }

  Array original;
};

}  // namespace

Array lazy_copy(const Array& array) {
  Array result = Array::like(array);
  result.storage->defer(std::make_shared<LazyCopy>(array));
  return result;
}

void see_through_lazy_copy(Array& array) {
  if (!array.defined() || !array.storage->pending()) return;
  const auto lazy = pending_as<LazyCopy>(array);
  if (lazy && lazy->original.shape == array.shape) array = lazy->original;
}

}  // namespace kiln
