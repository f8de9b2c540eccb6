#pragma once

#include <kiln/ops/arithmetic.h>

#include <optional>
#include <variant>
#include <vector>

/// Python's subscripts. With `using namespace kiln::indexing`, `x[..., 1:, None]` is `x[{Ellipsis, Slice(1), None}]`.
namespace kiln::indexing {

// NOLINTBEGIN(readability-identifier-naming): Python's names.
inline constexpr std::nullopt_t None = std::nullopt;
inline constexpr struct EllipsisType {
} Ellipsis;
// NOLINTEND(readability-identifier-naming)

/// `start:stop:step`. A negative step reads a copy.
struct Slice {
  explicit Slice(std::optional<int64_t> from = None, std::optional<int64_t> to = None, std::optional<int64_t> by = None)
      : start(from), stop(to), step(by.value_or(1)) {}

  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step;
};

/// One item of a subscript. A tensor holds int64 indices, which may be negative, or is a bool mask.
class Index {
 public:
  template <std::integral T>
    requires(!std::is_same_v<T, bool>)
  Index(T position) : item(static_cast<int64_t>(position)) {}
  Index(Slice slice) : item(slice) {}
  Index(std::nullopt_t /*none*/) {}
  Index(EllipsisType ellipsis) : item(ellipsis) {}
  Index(Tensor tensor) : item(std::move(tensor)) {}
  Index(const std::vector<int64_t>& positions);
  Index(std::initializer_list<int64_t> positions) : Index(std::vector(positions)) {}

  std::variant<std::monostate, int64_t, Slice, EllipsisType, Tensor> item;
};

class Indices : public std::vector<Index> {
 public:
  using vector::vector;
};

/// What a subscript gives: the tensor that it reads, and while that is a temporary, the place to assign to.
class Selection : public Tensor {
 public:
  Selection(Tensor whole, Indices indices);
  Selection(const Selection&) = default;
  Selection(Selection&&) = default;
  ~Selection() = default;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  // A variable is a handle like any other.
  Selection& operator=(const Selection&) & = default;
  Selection& operator=(Selection&&) & = default;
  Selection& operator=(Tensor other) &;

  void operator=(Operand values) &&;  // NOLINT(misc-unconventional-assign-operator)
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
  void operator+=(Operand other) && { std::move(*this) = static_cast<Tensor&>(*this) += std::move(other); }
  void operator-=(Operand other) && { std::move(*this) = static_cast<Tensor&>(*this) -= std::move(other); }
  void operator*=(Operand other) && { std::move(*this) = static_cast<Tensor&>(*this) *= std::move(other); }
  void operator/=(Operand other) && { std::move(*this) = static_cast<Tensor&>(*this) /= std::move(other); }
  void operator%=(Operand other) && { std::move(*this) = static_cast<Tensor&>(*this) %= std::move(other); }
  void operator&=(Operand other) && { std::move(*this) = static_cast<Tensor&>(*this) &= std::move(other); }
  void operator|=(Operand other) && { std::move(*this) = static_cast<Tensor&>(*this) |= std::move(other); }
  void operator^=(Operand other) && { std::move(*this) = static_cast<Tensor&>(*this) ^= std::move(other); }

 private:
  Tensor whole_;
  Indices indices_;
};

}  // namespace kiln::indexing

namespace kiln {

/// `input[{indices...}]`. It is a view unless there is a tensor or a negative step among them.
Tensor index(const Tensor& input, const indexing::Indices& indices);
/// `self[{indices...}] = values`, without reading first. Of the values for a repeated index, the last one stays.
Tensor index_put_(Tensor self, const indexing::Indices& indices, Operand values, const IndexPutOptions& options = {});
Tensor index_put(const Tensor& input, const indexing::Indices& indices, Operand values,
                 const IndexPutOptions& options = {});

}  // namespace kiln
