#pragma once

#include <kiln/tensor.h>

#include <string_view>

#include "array.h"
#include "require.h"
#include "shapes.h"

/// Between tensors and their arrays.
namespace kiln {

/// A tensor outside the graph. An undefined array gives an undefined tensor.
Tensor wrap(Array array);

// Values are reached only through these, and their type is the array's: gradcheck substitutes float64 here.

/// Throws, naming `op`, if the tensor is undefined.
const Array& array_of(std::string_view op, const Tensor& tensor);
/// An undefined array for an undefined tensor.
const Array& optional_array(const Tensor& tensor);
/// The type that a result has when the user asks for `dtype`.
DType effective_dtype(DType dtype);
inline bool is_bfloat16(const Tensor& tensor) { return tensor.defined() && tensor.dtype() == DType::BFloat16; }

/// Gives up the handle. If it was the last one, the array may be disposable, and fusion may extend its pending pass.
Array take(std::string_view op, Tensor&& tensor);
/// The array of a tensor that `op` is about to write in place. Throws where PyTorch would.
const Array& writable(std::string_view op, const Tensor& self);

/// The same for all handles to one tensor.
const void* identity_of(std::string_view op, const Tensor& tensor);
/// Its own, also where gradcheck substitutes other values.
Storage& storage_of(const Tensor& tensor);
/// Whether a view function made it over the values of another tensor.
bool is_view(const Tensor& tensor);
/// Of the operator that made a tensor which is not a leaf.
const char* maker_of(const Tensor& tensor);
/// Whether this thread is running a checkpointed function, for either time.
bool is_inside_checkpoint();
/// Gives a leaf, and its gradient, another type under all of its handles.
void convert_in_place(const Tensor& leaf, DType dtype);

}  // namespace kiln
