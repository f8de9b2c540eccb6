#include <fmt/ranges.h>
#include <kiln/ops/print.h>

#include <algorithm>
#include <cmath>
#include <ostream>

#include "array_math.h"
#include "dispatch.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

constexpr int64_t kMostShown = 1000;
constexpr int64_t kEdge = 3;
constexpr size_t kLineWidth = 80;
constexpr std::string_view kOpening = "tensor(";
constexpr int64_t kGap = -1;

template <class T>
class Printer {
 public:
  explicit Printer(const Array& array) : array_(array), values_(array.read<T>()) {
    collect(0, 0);
    if constexpr (std::is_floating_point_v<T>) choose_notation();
    for (const T value : shown_) width_ = std::max(width_, text_of(value).size());
  }

  std::string block(int64_t axis, int64_t offset) const {
    if (axis == array_.rank()) return fmt::format("{:>{}}", text_of(values_[offset]), width_);
    const size_t indent = kOpening.size() + static_cast<size_t>(axis);
    const auto inner_axes = static_cast<size_t>(array_.rank() - axis - 1);
    const size_t per_line = inner_axes > 0 ? 1 : std::max<size_t>(1, (kLineWidth - indent) / (width_ + 2));
    const std::string line_break =
        "," + std::string(std::max<size_t>(inner_axes, 1), '\n') + std::string(indent + 1, ' ');
    const std::string gap = inner_axes > 0 ? "..." : " ...";
    std::string text = "[";
    size_t count = 0;
    for (const int64_t index : indices(axis)) {
      if (count > 0) text += count % per_line == 0 ? line_break : ", ";
      text += index == kGap ? gap : block(axis + 1, offset + (index * array_.strides[axis]));
      ++count;
    }
    return text + "]";
  }

 private:
  std::vector<int64_t> indices(int64_t axis) const {
    const int64_t size = array_.shape[axis];
    std::vector<int64_t> result;
    for (int64_t index = 0; index < size; ++index) {
      if (index == kEdge && size > 2 * kEdge && array_.numel() > kMostShown) {
        result.push_back(kGap);
        index = size - kEdge;
      }
      result.push_back(index);
    }
    return result;
  }

  /// The values that decide notation and width. Among floats, zeros and non-finite ones have no say.
  void collect(int64_t axis, int64_t offset) {
    if (axis == array_.rank()) {
      const T value = values_[offset];
      if (std::is_integral_v<T> || (value != 0 && std::isfinite(value))) shown_.push_back(value);
      return;
    }
    for (const int64_t index : indices(axis)) {
      if (index != kGap) collect(axis + 1, offset + (index * array_.strides[axis]));
    }
  }

  void choose_notation() {
    if (shown_.empty()) return;
    const auto [least, most] = std::ranges::minmax(shown_, {}, [](T value) { return std::abs(value); });
    if (std::abs(most / least) > 1e3 || std::abs(most) > 1e8 || std::abs(least) < 1e-4) {
      notation_ = "{:.4e}";
    } else if (std::ranges::any_of(shown_, [](T value) { return value != std::ceil(value); })) {
      notation_ = "{:.4f}";
    }
  }

  std::string text_of(T value) const {
    if constexpr (std::is_same_v<T, bool>) {
      return value ? "True" : "False";
    } else if constexpr (std::is_integral_v<T>) {
      return std::to_string(value);
    } else {
      return std::isnan(value) ? "nan" : fmt::format(fmt::runtime(std::isinf(value) ? "{}" : notation_), value);
    }
  }

  Array array_;
  const T* values_;
  std::vector<T> shown_;
  std::string_view notation_ = "{:.0f}.";
  size_t width_ = 1;
};

std::vector<std::string> notes_on(const Tensor& tensor, const Array& array) {
  std::vector<std::string> notes;
  const bool is_empty = array.numel() == 0;
  if (is_empty && array.rank() != 1) notes.push_back(fmt::format("size=({})", fmt::join(array.shape, ", ")));
  const bool type_shows = !is_empty && (array.dtype == DType::Int64 || array.dtype == DType::Bool);
  if (array.dtype != DType::Float32 && !type_shows) notes.push_back(fmt::format("dtype={}", array.dtype));
  if (tensor.requires_grad()) {
    notes.push_back(tensor.is_leaf() ? "requires_grad=True" : fmt::format("grad_fn=<{}>", maker_of(tensor)));
  }
  return notes;
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  const Array& array = array_of("to_string", tensor);
  std::string text(kOpening);
  text += array.numel() == 0
              ? "[]"
              : dispatch(widened(array.dtype), [&]<class T> { return Printer<T>(widened(array)).block(0, 0); });
  for (const std::string& note : notes_on(tensor, array)) {
    const size_t column = text.size() - (text.rfind('\n') + 1);
    text += column + note.size() + 4 > kLineWidth ? ",\n" + std::string(kOpening.size(), ' ') : ", ";
    text += note;
  }
  return text + ")";
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { return stream << to_string(tensor); }

}  // namespace kiln
