#pragma once

#include <kiln/function_ref.h>

#include <span>
#include <vector>

#include "array.h"
#include "shape_tag.h"

namespace kiln {

/// A computation whose arguments are checked but whose result nothing has read yet. A consumer may recognize it and
/// do both jobs in one pass. Its inputs cannot change under it: a write to one runs it first.
class Pending : Scoped {
 public:
  virtual ~Pending() = default;

  virtual std::vector<const Array*> inputs() const = 0;
  /// The result, laid out as promised, in a storage that no one else reads. With `last_use` that may be the storage of
  /// an input that nothing else holds.
  virtual Array run(bool last_use) const = 0;

  cache::ShapeTag* shape_tag() const { return shape_tag_.get(); }

 private:
  std::shared_ptr<cache::ShapeTag> shape_tag_ = cache::ShapeTag::capture();
};

/// One that makes a contiguous result piece by piece, so that a consumer can use each piece while it is in the cache.
class PendingInPieces : public Pending {
 public:
  using Consumer = FunctionRef<void(int64_t begin, int64_t end, const float* values)>;

  /// Whether the pieces cost less to make again than to store. Then `run_into` gets no memory for the result.
  virtual bool is_sparse() const { return false; }
  /// Fills `result`, and calls `consume` for each range of it, on the thread that wrote it. `alongside` has the arrays
  /// of which the consumer needs the same range: that is fetched during the arithmetic. It takes no Buffer, so a
  /// lack of memory cannot stop it halfway.
  virtual void run_into(float* result, std::span<const float* const> alongside, Consumer consume) const = 0;
  /// Adds the result to `total` without storing it. False if it cannot.
  virtual bool add_to(float* /*total*/) const { return false; }
};

/// An array whose values `pending` will compute.
inline Array deferred(const Shape& shape, const Shape& strides, DType dtype, std::shared_ptr<Pending> pending) {
  Array result = Array::strided(shape, strides, dtype);
  result.storage->defer(std::move(pending));
  return result;
}

/// An input of a computation that is running for the last time, in a form that is disposable if nothing else holds it.
inline Array last_use_of(const Array& input) {
  if (!input.defined() || !input.is_disposable()) return input;
  return {input.storage->move_values_out(), input.dtype, input.shape, input.strides};
}

/// The computation of kind `Kind` that is still to produce all of `array`, if any.
template <class Kind>
std::shared_ptr<Kind> pending_as(const Array& array) {
  return array.covers_storage() ? std::dynamic_pointer_cast<Kind>(array.storage->pending()) : nullptr;
}

}  // namespace kiln
