#include <kiln/ops/resize.h>

#include <algorithm>

#include "array_math.h"
#include "indexing/axis_map.h"
#include "kernels/arguments.h"
#include "recorder.h"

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

Array with_constant(const Array& array, const std::vector<Sides>& all, double value) {
  Shape shape = array.shape;
  for (const Sides& sides : all) shape[sides.axis] += sides.before + sides.after;
  check_shape(kOp, shape);
  Array result =
      Array::strided(shape, strides_in_order(shape, axes_by_stride(array.shape, array.strides)), array.dtype);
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

AxisMap from_the_input(const Sides& sides, const Shape& shape, const std::string& mode) {
  const int64_t size = shape[sides.axis];
  const int64_t kept = sides.kept(size);
  const bool reflects = mode == "reflect";
  const bool wraps = mode == "circular";
  const int64_t most = wraps ? kept : (reflects ? size - 1 : std::min<int64_t>(size, 1) * kLargestOption);
  require(
      std::max(sides.before, sides.after) <= most,
      R"(pad: mode "{}" can add at most {} on each side of dimension {} of shape {}, but the amounts are {} and {})",
      mode, most, sides.axis, shape, sides.before, sides.after);
  AxisMap map(sides.axis, size);
  const int64_t first = sides.cropped_before();
  for (int64_t i = -sides.before; i < size + sides.after; ++i) {
    const int64_t nearest = std::clamp<int64_t>(i, 0, size - 1);
    map.pick(wraps ? first + ((i - first + kept) % kept) : (reflects ? (2 * nearest) - i : nearest));
  }
  return map;
}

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
    std::vector<AxisMap> maps;
    maps.reserve(all.size());
    for (const Sides& sides : all) maps.push_back(from_the_input(sides, x.shape, mode));
    return remap(kOp, input, std::move(maps));
  }
  Array y = with_constant(x, all, options.value);
  for (Sides& sides : all) sides = {sides.axis, -sides.before, -sides.after};
  return autograd::Recorder(kOp, {&input}).finish(std::move(y), [all](autograd::Backward& pass) {
    pass.set(0, with_constant(pass.grad(), all, 0));
  });
}

}  // namespace kiln
