#pragma once

#include <kiln/ops/arithmetic.h>

#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

/// New tensors. Random ones draw from `default_generator()`.
namespace kiln {

/// Uninitialized.
Tensor empty(const Shape& shape, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
/// An integer value gives int64.
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});
/// Uniform on [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {});
Tensor randn(const Shape& shape, const TensorOptions& options = {});

// With the shape, type and order in memory of another tensor.
Tensor empty_like(const Tensor& input, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& input, const TensorOptions& options = {});
Tensor ones_like(const Tensor& input, const TensorOptions& options = {});
Tensor full_like(const Tensor& input, Scalar value, const TensorOptions& options = {});
Tensor rand_like(const Tensor& input, const TensorOptions& options = {});
Tensor randn_like(const Tensor& input, const TensorOptions& options = {});

// With the type of another tensor.
Tensor new_empty(const Tensor& input, const Shape& shape, const TensorOptions& options = {});
Tensor new_zeros(const Tensor& input, const Shape& shape, const TensorOptions& options = {});
Tensor new_ones(const Tensor& input, const Shape& shape, const TensorOptions& options = {});
Tensor new_full(const Tensor& input, const Shape& shape, Scalar value, const TensorOptions& options = {});

/// Integers from `low` up to, not including, `high`. These three give int64.
Tensor randint(int64_t low, int64_t high, const Shape& shape, const TensorOptions& options = {});
Tensor randint(int64_t high, const Shape& shape, const TensorOptions& options = {});
Tensor randperm(int64_t n, const TensorOptions& options = {});

/// Up to, not including, `end`. Integer arguments give int64.
Tensor arange(Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options = {});
/// `steps` values, `end` included.
Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options = {});
/// `base` to the power of each of those.
Tensor logspace(double start, double end, int64_t steps, double base = 10, const TensorOptions& options = {});
Tensor eye(int64_t n, const TensorOptions& options = {});
Tensor eye(int64_t n, int64_t m, const TensorOptions& options = {});

Tensor uniform_(Tensor self, double from = 0, double to = 1);
Tensor normal_(Tensor self, double mean = 0, double std = 1);
Tensor bernoulli_(Tensor self, double p = 0.5);

// Samples, which have no gradient.

/// 1 with the probability that each element holds, else 0.
Tensor bernoulli(const Tensor& input);
/// At least one of the two is a tensor.
Tensor normal(Operand mean, Operand std);
Tensor normal(double mean, double std, const Shape& shape, const TensorOptions& options = {});
/// Indices, drawn from a vector of weights or from each row of a matrix. The weights need not add up to 1.
Tensor multinomial(const Tensor& input, int64_t num_samples, const MultinomialOptions& options = {});

/// The argument of `tensor`. Numbers and nested lists of them give bool, int64 or float32, as in PyTorch. A vector or
/// span keeps its element type, except that integer types that no tensor has become int64.
class TensorData {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  TensorData(T number) : TensorData(Scalar(number), std::is_same_v<T, bool>) {}
  TensorData(std::initializer_list<TensorData> items);
  template <class T, size_t Extent>
  TensorData(std::span<T, Extent> values) {
    if constexpr (Element<std::remove_const_t<T>>) {
      assign(values.data(), values.size(), dtype_of<std::remove_const_t<T>>());
    } else {
      static_assert(std::is_integral_v<T>, "tensor: the elements must be integers, float or double");
      const std::vector<int64_t> wide(values.begin(), values.end());
      assign(wide.data(), wide.size(), DType::Int64);
      if constexpr (std::is_unsigned_v<T>) refuse_wrapped();
    }
  }
  template <class T>
  TensorData(const std::vector<T>& values) : TensorData(std::span(values)) {}
  TensorData(const std::vector<bool>& values);

 private:
  friend Tensor tensor(TensorData data, const Shape& shape, const TensorOptions& options);
  friend Tensor tensor(TensorData data, const TensorOptions& options);

  TensorData(Scalar number, bool is_bool);
  void assign(const void* values, size_t count, DType dtype);
  void refuse_wrapped() const;

  Tensor values_;  ///< At full precision.
  DType dtype_ = DType::Float32;
};

/// Copies the values, as in `tensor(2.5)`, `tensor({{1, 2}, {3, 4}})` and `tensor(pixels, {28, 28})`.
Tensor tensor(TensorData data, const TensorOptions& options = {});
Tensor tensor(TensorData data, const Shape& shape, const TensorOptions& options = {});

struct BlobOptions {
  Shape strides;  ///< In elements. Contiguous if empty.
  /// Held for as long as the tensor, a view of it or a graph needs the memory.
  std::shared_ptr<void> owner;
};

/// A tensor over the caller's memory, without a copy. Autograd does not see the caller's own writes to it.
Tensor from_blob(void* data, DType dtype, const Shape& shape, const BlobOptions& options = {});
template <Element T>
Tensor from_blob(T* data, const Shape& shape, const BlobOptions& options = {}) {
  return from_blob(data, dtype_of<T>(), shape, options);
}

namespace detail {
Tensor read_only(Tensor blob);
}

/// The same, but a write to the tensor throws.
template <Element T>
Tensor from_blob(const T* data, const Shape& shape, const BlobOptions& options = {}) {
  return detail::read_only(from_blob(const_cast<T*>(data), shape, options));
}

}  // namespace kiln
