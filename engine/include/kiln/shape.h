#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

namespace kiln {

/// A short list of sizes, strides or axes, held without allocation.
class Shape {
 public:
  static constexpr int64_t kMaxRank = 8;

  Shape() = default;
  Shape(std::initializer_list<int64_t> values) : Shape(std::span(values.begin(), values.size())) {}
  Shape(const std::vector<int64_t>& values) : Shape(std::span(values)) {}
  Shape(std::span<const int64_t> values);
  static Shape filled(int64_t count, int64_t value);

  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  /// The product of the values.
  int64_t numel() const {
    int64_t product = 1;
    for (const int64_t value : *this) product *= value;
    return product;
  }

  int64_t operator[](int64_t index) const { return values_[static_cast<size_t>(index)]; }
  int64_t& operator[](int64_t index) { return values_[static_cast<size_t>(index)]; }
  int64_t back() const { return (*this)[size_ - 1]; }
  int64_t& back() { return (*this)[size_ - 1]; }
  const int64_t* data() const { return values_.data(); }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }
  int64_t* begin() { return values_.data(); }
  int64_t* end() { return values_.data() + size_; }

  /// The values from position `first` up to, not including, `last`.
  Shape slice(int64_t first, int64_t last) const { return std::span(begin() + first, begin() + last); }
  void push_back(int64_t value) { insert(size_, value); }
  void insert(int64_t index, int64_t value);
  void erase(int64_t index);

  bool operator==(const Shape& other) const;

 private:
  std::array<int64_t, kMaxRank> values_{};
  int64_t size_ = 0;
};

/// Like "[2, 3, 4]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

/// An argument that is one number or a list, like PyTorch's `stride=2` and `stride=(2, 1)`.
class IntOrList : public Shape {
 public:
  using Shape::Shape;
  IntOrList() = default;
  IntOrList(int64_t value) : Shape{value} {}
  IntOrList(const Shape& values) : Shape(values) {}
};

}  // namespace kiln
