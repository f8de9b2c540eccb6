#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace kiln {

/// Uninitialized memory from the pool, aligned to a cache line.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes);
  Buffer(Buffer&& other) noexcept : data_(std::exchange(other.data_, nullptr)), bytes_(other.bytes_) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Buffer();

  static Buffer floats(int64_t count) { return Buffer(static_cast<size_t>(count) * sizeof(float)); }

  explicit operator bool() const { return data_ != nullptr; }
  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_ = nullptr;
  size_t bytes_ = 0;
};

/// Throws at once if a huge request that is to come later could not be met.
void require_room(size_t bytes);

}  // namespace kiln
