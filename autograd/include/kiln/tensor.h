#pragma once

#include <kiln/dtype.h>
#include <kiln/removable_handle.h>
#include <kiln/shape.h>
#include <kiln/tensor_options.h>

#include <concepts>
#include <limits>
#include <memory>
#include <span>
#include <vector>

namespace kiln {

struct TensorImpl;
class Operand;
struct ValuesAndIndices;
namespace indexing {
class Index;
class Indices;
class Selection;
}  // namespace indexing

namespace detail {
/// A dimension, where a fraction would be a mistake: `max(x, 0.5)` is not `maximum(x, 0.5)`.
struct Dim {
  template <std::integral T>
    requires(!std::is_same_v<T, bool>)
  Dim(T dim) : value(static_cast<int64_t>(dim)) {}

  int64_t value;
};
}  // namespace detail

struct BackwardOptions {
  /// Keeps the saved tensors, so that backward can run through the graph again.
  bool retain_graph = false;
  /// Gives the gradients a graph of their own, so that they can be differentiated. It retains this graph too.
  bool create_graph = false;
};

/// A cheap handle to an array of numbers and its place in the autograd graph. Copies of a handle are the same tensor.
/// Operators are free functions, and most are methods too. Those that end in an underscore write in place.
class Tensor {
 public:
  /// An undefined tensor, which stands for an absent argument or gradient.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;
  /// `x[0] = y` writes the values. It throws for a temporary that is not a view, where it would change nothing.
  void operator=(Operand values) &&;  // NOLINT(misc-unconventional-assign-operator)
  ~Tensor() = default;

  bool defined() const { return impl_ != nullptr; }
  /// Whether both are handles to one tensor.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }
  Shape shape() const;
  int64_t size(int64_t dim) const;
  int64_t dim() const;
  int64_t numel() const;
  DType dtype() const;
  bool is_contiguous() const;
  /// In elements. Operators choose the order of their results in memory.
  Shape strides() const;
  int64_t stride(int64_t dim) const;

  // Values

  /// The only element, converted to `T`.
  template <Element T = float>
  T item() const {
    T value{};
    read_item(&value, dtype_of<T>());
    return value;
  }
  /// For `int` and the other integer types that no tensor has. It throws if the number does not fit.
  template <std::integral T>
    requires(!Element<T>)
  T item() const {
    using Limits = std::numeric_limits<T>;
    return static_cast<T>(whole_item(Limits::min(), Limits::max()));
  }
  /// The elements in the order of their indices, converted to `T`.
  template <Element T = float>
  std::vector<T> to_vector() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(static_cast<size_t>(numel()));
    read_all(values.data(), dtype_of<T>());
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }
  /// The memory of a contiguous tensor of type `T`, valid while the tensor lives.
  template <Element T = float>
  std::span<const T> data() const& {
    return {static_cast<const T*>(memory(dtype_of<T>(), false)), static_cast<size_t>(numel())};
  }
  /// The same, for writing. To autograd the call is one write, and it sees no later ones.
  template <Element T = float>
  std::span<T> mutable_data() const& {
    return {static_cast<T*>(memory(dtype_of<T>(), true)), static_cast<size_t>(numel())};
  }
  template <Element T = float>
  void data() const&& = delete;
  template <Element T = float>
  void mutable_data() const&& = delete;
  /// Finishes any work that was put off for the sake of fusion. Only code that measures time needs this.
  void materialize() const;

  // Views, which share the values

  /// One size may be -1. Copies if the elements do not lie in an order that allows a view.
  Tensor reshape(const Shape& shape) const;
  /// The same as `reshape`, because operators choose the order of their results in memory.
  Tensor view(const Shape& shape) const { return reshape(shape); }
  Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const;
  Tensor permute(const Shape& dims) const;
  Tensor transpose(int64_t dim0, int64_t dim1) const;
  Tensor t() const;
  Tensor squeeze() const;
  Tensor squeeze(int64_t dim) const;
  Tensor unsqueeze(int64_t dim) const;
  /// A size of -1 stays as it is.
  Tensor expand(const Shape& shape) const;
  /// Python's `start:end:step` along one dimension.
  Tensor slice(int64_t dim, int64_t start, int64_t end = std::numeric_limits<int64_t>::max(), int64_t step = 1) const;
  Tensor narrow(int64_t dim, int64_t start, int64_t length) const;
  Tensor select(int64_t dim, int64_t index) const;
  Tensor diagonal(int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1) const;
  /// The windows of `size` elements along `dim`, `step` apart. A new last dimension runs through each.
  Tensor unfold(int64_t dim, int64_t size, int64_t step) const;
  Tensor mT() const { return transpose(-2, -1); }  // NOLINT(readability-identifier-naming): PyTorch's name.
  Tensor view_as(const Tensor& other) const { return view(other.shape()); }
  Tensor reshape_as(const Tensor& other) const { return reshape(other.shape()); }
  Tensor expand_as(const Tensor& other) const { return expand(other.shape()); }

  // Indexing, to read and to assign. See <kiln/ops/subscript.h>.

  Tensor operator[](int64_t index) const { return select(0, index); }
  indexing::Selection operator[](const indexing::Index& index) const;
  indexing::Selection operator[](std::initializer_list<indexing::Index> indices) const;

  // Copies

  Tensor clone() const;
  /// These two return the tensor itself if it already is as asked.
  Tensor contiguous() const;
  Tensor to(DType dtype) const;
  Tensor type_as(const Tensor& other) const { return to(other.dtype()); }
  /// Broadcasts and converts `source`.
  Tensor copy_(const Tensor& source) const;
  Tensor fill_(Scalar value) const;
  Tensor zero_() const { return fill_(0); }

  // Autograd

  bool requires_grad() const;
  Tensor requires_grad_(bool required = true) const;
  bool is_leaf() const;
  /// The same values, outside the graph.
  Tensor detach() const;
  /// What backward has added up for this leaf. Undefined before the first one.
  Tensor grad() const;
  /// An undefined tensor clears the gradient.
  void set_grad(const Tensor& gradient) const;
  /// Makes backward keep the gradient of a tensor that is not a leaf.
  void retain_grad() const;
  /// Calls `hook` with this tensor's whole gradient in each backward pass. It returns nothing, an undefined tensor, or
  /// a gradient to use instead.
  template <class Function>
  RemovableHandle register_hook(Function hook) const {
    return add_hook(detail::returning<Tensor>(std::move(hook)));
  }
  using Hook = std::function<Tensor(const Tensor&)>;

  /// Adds the gradient of this single number to every leaf that requires one.
  void backward(const BackwardOptions& options = {}) const;
  void backward(const Tensor& gradient, const BackwardOptions& options = {}) const;

  // Operators. A temporary gives up its handle, so that the call may fuse and reuse memory.

#define KILN_DEFAULT(...) = __VA_ARGS__
#define KILN_METHOD(Result, name, parameters, ...) \
  Result name parameters const&;                   \
  Result name parameters&&;
#include <kiln/tensor_methods.h>

  // PyTorch's `x.std(False)` is `x.std({}, {.correction = 0})`. Here it would name dimension 0.
  void var(std::same_as<bool> auto unbiased) const = delete;
  void std(std::same_as<bool> auto unbiased) const = delete;

  // Only an unqualified call finds these. So `add` still names one function, which can be passed to an algorithm.
  friend Tensor add(Operand input, Operand other, const AlphaOptions& options);
  friend Tensor add_(Tensor self, Operand other, const AlphaOptions& options);
  friend Tensor sub(Operand input, Operand other, const AlphaOptions& options);
  friend Tensor sub_(Tensor self, Operand other, const AlphaOptions& options);
  /// With a rounding mode, integers stay integers. Dividing those by zero throws.
  friend Tensor div(Operand input, Operand other, const DivOptions& options);
  friend Tensor div_(Tensor self, Operand other, const DivOptions& options);

 private:
  friend struct TensorImpl;

  RemovableHandle add_hook(Hook hook) const;
  void read_item(void* value, DType dtype) const;
  int64_t whole_item(int64_t lowest, uint64_t highest) const;
  void read_all(void* values, DType dtype) const;
  void* memory(DType dtype, bool for_writing) const;

  std::shared_ptr<TensorImpl> impl_;
};

}  // namespace kiln
