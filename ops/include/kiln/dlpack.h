#pragma once

// Shares tensors with other libraries, without a copy. kiln.h leaves this header out, since it needs DLPack's.

#include <dlpack/dlpack.h>
#include <kiln/error.h>
#include <kiln/lent_memory.h>
#include <kiln/ops/creation.h>

#include <array>
#include <concepts>
#include <memory>
#include <string>
#include <utility>

namespace kiln {

/// DLPack 1.0 added the first, and many libraries still take the second.
template <class T>
concept ManagedDlpack = std::same_as<T, DLManagedTensorVersioned> || std::same_as<T, DLManagedTensor>;

namespace detail {

inline constexpr std::array<std::pair<DType, DLDataType>, 7> kDlpackTypes{{{DType::Float32, {kDLFloat, 32, 1}},
                                                                           {DType::Float64, {kDLFloat, 64, 1}},
                                                                           {DType::BFloat16, {kDLBfloat, 16, 1}},
                                                                           {DType::Int64, {kDLInt, 64, 1}},
                                                                           {DType::Int8, {kDLInt, 8, 1}},
                                                                           {DType::UInt8, {kDLUInt, 8, 1}},
                                                                           {DType::Bool, {kDLBool, 8, 1}}}};

inline DLDataType dlpack_type(DType dtype) {
  for (const auto& [ours, theirs] : kDlpackTypes) {
    if (ours == dtype) return theirs;
  }
  throw Error("to_dlpack: DLPack has no " + std::string(to_string(dtype)));
}

inline DType kiln_type(DLDataType type) {
  for (const auto& [ours, theirs] : kDlpackTypes) {
    if (theirs.code == type.code && theirs.bits == type.bits && theirs.lanes == type.lanes) return ours;
  }
  throw Error("from_dlpack: Kiln has no type with DLPack's code " + std::to_string(type.code) + ", " +
              std::to_string(type.bits) + " bits and " + std::to_string(type.lanes) + " lanes");
}

}  // namespace detail

/// Describes the tensor's memory, which stays valid until the receiver calls the result's `deleter`.
template <ManagedDlpack Managed = DLManagedTensorVersioned>
Managed* to_dlpack(const Tensor& tensor) {
  struct Loan {
    detail::LentMemory memory;
    Managed managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): filled below.
  };
  std::unique_ptr<Loan> loan(new Loan{detail::lend("to_dlpack", tensor)});
  auto& [memory, managed] = *loan;
  if constexpr (std::same_as<Managed, DLManagedTensorVersioned>) {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.flags = memory.read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  } else if (memory.read_only) {
    throw Error("to_dlpack: the tensor is read-only, which a DLManagedTensor cannot say; clone it first");
  }
  managed.dl_tensor = {memory.data,
                       {kDLCPU, 0},
                       static_cast<int32_t>(memory.shape.size()),
                       detail::dlpack_type(tensor.dtype()),
                       memory.shape.begin(),
                       memory.strides.begin(),
                       0};
  managed.deleter = [](Managed* self) { delete static_cast<Loan*>(self->manager_ctx); };
  managed.manager_ctx = loan.get();
  return &loan.release()->managed;
}

/// A tensor over the memory that `managed` describes. Kiln calls its `deleter` when nothing needs that any more. If
/// this throws, `managed` is still the caller's.
template <ManagedDlpack Managed>
Tensor from_dlpack(Managed* managed) {
  if (managed == nullptr) throw Error("from_dlpack: the pointer is null");
  bool read_only = false;
  if constexpr (std::same_as<Managed, DLManagedTensorVersioned>) {
    if (managed->version.major != 1)
      throw Error("from_dlpack: the major version must be 1, but is " + std::to_string(managed->version.major));
    read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  }
  const DLTensor& source = managed->dl_tensor;
  if (source.device.device_type != kDLCPU && source.device.device_type != kDLCUDAHost) {
    throw Error("from_dlpack: the memory must be the CPU's, but its device type is " +
                std::to_string(source.device.device_type));
  }
  Shape shape;
  Shape strides;
  for (int32_t axis = 0; axis < source.ndim; ++axis) {
    shape.push_back(source.shape[axis]);
    if (source.strides != nullptr) strides.push_back(source.strides[axis]);
  }
  struct Owner {
    Managed* taken = nullptr;
  };
  const std::shared_ptr<Owner> owner(new Owner, [](Owner* self) {
    if (self->taken != nullptr && self->taken->deleter != nullptr) self->taken->deleter(self->taken);
    delete self;
  });
  char* first = source.data == nullptr ? nullptr : static_cast<char*>(source.data) + source.byte_offset;
  const Tensor tensor = from_blob(first, detail::kiln_type(source.dtype), shape, {strides, owner});
  owner->taken = managed;
  return read_only ? detail::read_only(tensor) : tensor;
}

}  // namespace kiln
