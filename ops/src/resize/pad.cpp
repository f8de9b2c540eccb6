#include <kiln/ops/resize.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "array_math.h"
#include "kernels/arguments.h"
#include "linear_map.h"
#include "numbers.h"

namespace kiln {
namespace {

constexpr const char* kOp = "pad";

/// The amounts of one axis.
struct Sides {
  int64_t axis;
  int64_t before;
  int64_t after;

  int64_t cropped_before() const { return std::max<int64_t>(-before, 0); }
  int64_t kept(int64_t size) const { return size - cropped_before() + std::min<int64_t>(after, 0); }
};

/// Uninitialized, with the array's order of axes in memory.
Array padded_like(const Array& array, const std::vector<Sides>& all) {
  Shape shape = array.shape;
  for (const Sides& sides : all) shape[sides.axis] += sides.before + sides.after;
  check_shape(kOp, shape);
  return Array::strided(shape, strides_in_order(shape, axes_by_stride(array.shape, array.strides)), array.dtype);
}

Array with_constant(const Array& array, const std::vector<Sides>& all, double value) {
  Array result = padded_like(array, all);
  Array from = array;
  Array to = result;
  for (const Sides& sides : all) {
    const int64_t kept = sides.kept(array.shape[sides.axis]);
    const int64_t first = std::max<int64_t>(sides.before, 0);
    fill(to.slice(sides.axis, 0, first), value);
    fill(to.slice(sides.axis, first + kept, std::max<int64_t>(sides.after, 0)), value);
    from = from.slice(sides.axis, sides.cropped_before(), kept);
    to = to.slice(sides.axis, first, kept);
  }
  copy(to, from);
  return result;
}

/// A stretch of the result along one axis, and the stretch of the input that it is a copy of.
struct Piece {
  int64_t start;
  int64_t length;
  int64_t source;  ///< The lowest position that it reads.
  int64_t step;    ///< 1 for a copy, -1 for a mirror image, and 0 for one element over and over.
};

/// Those before the input's own elements, among them and after them.
struct Pieces {
  int64_t axis;
  std::array<Piece, 3> list;
};

Pieces from_the_input(const Sides& sides, const Shape& shape, const std::string& mode) {
  const int64_t size = shape[sides.axis];
  const int64_t kept = sides.kept(size);
  const bool reflects = mode == "reflect";
  const bool wraps = mode == "circular";
  const int64_t most = wraps ? kept : (reflects ? size - 1 : std::min<int64_t>(size, 1) * kLargestOption);
  require(
      std::max(sides.before, sides.after) <= most,
      R"(pad: mode "{}" can add at most {} on each side of dimension {} of shape {}, but the amounts are {} and {})",
      mode, most, sides.axis, shape, sides.before, sides.after);
  const int64_t first = sides.cropped_before();
  const int64_t before = std::max<int64_t>(sides.before, 0);
  const int64_t after = std::max<int64_t>(sides.after, 0);
  const int64_t step = wraps ? 1 : (reflects ? -1 : 0);
  const Piece front{0, before, wraps ? first + kept - before : (reflects ? 1 : 0), step};
  const Piece back{before + kept, after, wraps ? first : size - 1 - (reflects ? after : 0), step};
  return {sides.axis, {front, Piece{before, kept, first, 1}, back}};
}

/// Cuts the result into blocks that are each one piece along every axis. `body` gets each, the block of the input that
/// broadcasts to it, and the axes along which one is the mirror image of the other.
void for_each_block(const Array& input, const Array& result, std::span<const Pieces> axes, const Shape& mirrored,
                    FunctionRef<void(const Array&, const Array&, const Shape&)> body) {
  if (axes.empty()) {
    body(input, result, mirrored);
    return;
  }
  const int64_t axis = axes.front().axis;
  for (const Piece& piece : axes.front().list) {
    if (piece.length == 0) continue;
    for_each_block(input.slice(axis, piece.source, piece.step == 0 ? 1 : piece.length),
                   result.slice(axis, piece.start, piece.length), axes.subspan(1),
                   piece.step < 0 ? join(mirrored, {axis}) : mirrored, body);
  }
}

struct OwnValues {
  Array apply(const Array& x) const {
    Array y = padded_like(x, all);
    for_each_block(x, y, axes, {}, [](const Array& from, const Array& to, const Shape& mirrored) {
      copy(to, from.reversed(mirrored));
    });
    return y;
  }

  void add_transposed(const Array& dy, const Array& total) const {
    for_each_block(total, dy, axes, {}, [](const Array& to, const Array& from, const Shape& mirrored) {
      add_into(to.expand(from.shape), from.reversed(mirrored));
    });
  }

  onnx::Value to_onnx(onnx::Call& c) const {
    onnx::Value x = c.input(0);
    for (const auto& [axis, pieces] : axes) {
      std::vector<int64_t> sources;
      for (const Piece& piece : pieces) {
        const int64_t first = piece.step < 0 ? piece.source + piece.length - 1 : piece.source;
        for (int64_t i = 0; i < piece.length; ++i) sources.push_back(first + (i * piece.step));
      }
      x = c.gather(x, axis, c.integers(sources));
    }
    return x;
  }

  std::vector<Sides> all;
  std::vector<Pieces> axes;
};

struct ConstantPad final : autograd::TypedOperator {
  ConstantPad(std::vector<Sides> sides, double number) : TypedOperator(kOp), all(std::move(sides)), value(number) {}

  Array forward(autograd::Forward& call) override { return with_constant(call.input(0), all, value); }

  void vjp(autograd::Backward& pass) const override {
    ConstantPad back(all, 0);
    for (Sides& sides : back.all) sides = {sides.axis, -sides.before, -sides.after};
    pass.set(0, call(std::move(back), pass.tracked_grad()));
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    const int64_t rank = c.shape(0).size();
    std::vector<int64_t> amounts(2 * rank);
    for (const Sides& sides : all) amounts[sides.axis] = sides.before, amounts[rank + sides.axis] = sides.after;
    const onnx::Value x = c.input(0);
    // Without its axes, ONNX Runtime merges this into the padding of a pooling that follows, which is not zeros.
    std::vector<int64_t> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    return all.empty() ? x : c.node("Pad", {x, c.integers(amounts), c.number(value, x.dtype), c.integers(axes)});
  }

  std::vector<Sides> all;
  double value;
};

}  // namespace

Tensor pad(const Tensor& input, const Shape& amounts, const PadOptions& options) {
  const Array& x = array_of(kOp, input);
  const std::string& mode = options.mode;
  require(mode == "constant" || mode == "reflect" || mode == "replicate" || mode == "circular",
          R"(pad: mode must be "constant", "reflect", "replicate" or "circular", but is "{}")", mode);
  require(mode == "constant" || options.value == 0, R"(pad: mode "{}" takes no value, but got {})", mode,
          options.value);
  require(amounts.size() % 2 == 0 && amounts.size() <= 2 * x.rank(),
          "pad: the amounts must be pairs, at most one for each dimension, but are {} for shape {}", amounts, x.shape);
  require(std::ranges::all_of(amounts, [](int64_t n) { return n >= -kLargestOption && n <= kLargestOption; }),
          "pad: the amounts must be at most {} in size, but are {}", kLargestOption, amounts);
  std::vector<Sides> all;
  for (int64_t i = 0; i < amounts.size(); i += 2) {
    const Sides sides{x.rank() - 1 - (i / 2), amounts[i], amounts[i + 1]};
    require(sides.kept(x.shape[sides.axis]) >= 0, "pad: the amounts {} crop more than there is of shape {}", amounts,
            x.shape);
    if (sides.before != 0 || sides.after != 0) all.push_back(sides);
  }

  if (mode != "constant") {
    OwnValues map{all};
    for (const Sides& sides : all) map.axes.push_back(from_the_input(sides, x.shape, mode));
    return call(autograd::Linear(kOp, std::move(map)), input);
  }
  if (std::ranges::any_of(amounts, [](int64_t n) { return n > 0; })) require_fits(kOp, options.value, x.dtype);
  return call(ConstantPad(std::move(all), options.value), input);
}

}  // namespace kiln
