#include <kiln/tensor.h>

#include <algorithm>
#include <numeric>

#include "array_math.h"
#include "linear_map.h"
#include "tensor_impl.h"

namespace kiln {
namespace {

struct Reshape {
  std::optional<Array> view_of(const Array& whole) const {
    const auto strides = view_strides(whole.shape, whole.strides, shape);
    return strides ? std::optional(whole.as_strided(shape, *strides, whole.offset)) : std::nullopt;
  }
  Array apply(const Array& x) const { return x.reshape(shape); }
  static Array transposed(const Array& dy, const Shape& input) { return dy.reshape(input); }
  onnx::Value to_onnx(onnx::Call& c) const { return c.reshape(c.input(0), shape); }

  Shape shape;
};

struct Permute {
  Array view_of(const Array& whole) const { return whole.permute(axes); }
  Array apply(const Array& x) const { return view_of(x); }
  Array transposed(const Array& dy, const Shape& /*input*/) const {
    Shape inverse = axes;
    for (int64_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = i;
    return dy.permute(inverse);
  }
  onnx::Value to_onnx(onnx::Call& c) const { return c.transpose(c.input(0), axes); }

  Shape axes;
};

struct Expand {
  Array view_of(const Array& whole) const { return whole.expand(shape); }
  Array apply(const Array& x) const { return view_of(x); }
  static Array transposed(const Array& dy, const Shape& input) { return sum_to(dy, input); }
  onnx::Value to_onnx(onnx::Call& c) const {
    // ONNX Runtime drops an Expand from 1 to 0 as if it did nothing.
    const bool empties = shape.numel() == 0 && c.shape(0).numel() > 0;
    return empties ? c.filled(shape, 0, c.input(0).dtype) : c.expand(c.input(0), shape);
  }

  Shape shape;
};

struct Slice {
  Array view_of(const Array& whole) const {
    return drops_axis ? whole.select(axis, first) : whole.slice(axis, first, length, step);
  }
  Array apply(const Array& x) const { return view_of(x); }
  void add_transposed(const Array& dy, const Array& total) const { add_into(view_of(total), dy); }

  onnx::Value to_onnx(onnx::Call& c) const {
    return drops_axis ? c.gather(c.input(0), axis, c.number(start)) : c.slice(c.input(0), axis, start, end, step);
  }

  int64_t axis;
  int64_t first;
  int64_t length = 1;
  int64_t step = 1;
  bool drops_axis = false;
  // As they were given, since they hold for any size of the axis.
  int64_t start = 0;
  int64_t end = 0;
};

/// The diagonal of two axes, which becomes the last one.
struct Diagonal {
  Array view_of(const Array& whole) const {
    const int64_t row = std::clamp(-offset, int64_t{0}, whole.shape[rows]);
    const int64_t column = std::clamp(offset, int64_t{0}, whole.shape[columns]);
    const int64_t length = std::min(whole.shape[rows] - row, whole.shape[columns] - column);
    Array view = whole.slice(rows, row, length).slice(columns, column, length);
    view = view.select(std::max(rows, columns), 0).select(std::min(rows, columns), 0);
    view.shape.push_back(length);
    view.strides.push_back(whole.strides[rows] + whole.strides[columns]);
    return view;
  }
  Array apply(const Array& x) const { return view_of(x); }
  void add_transposed(const Array& dy, const Array& total) const { add_into(view_of(total), dy); }

  onnx::Value to_onnx(onnx::Call& c) const {
    const Shape& whole = c.shape(0);
    Shape order;
    for (int64_t axis = 0; axis < whole.size(); ++axis) {
      if (axis != rows && axis != columns) order.push_back(axis);
    }
    Shape flat = c.result_shape();
    // No constant is a product of two sizes, since both may be the batch size.
    const int64_t length = std::exchange(flat.back(), whole.numel() > 0 ? -1 : whole[rows] * whole[columns]);
    const onnx::Value steps = c.node("Mul", {c.range(length), c.number(whole[columns] + 1)});
    const onnx::Value places = c.node("Add", {steps, c.number(offset > 0 ? offset : -offset * whole[columns])});
    return c.gather(c.reshape(c.transpose(c.input(0), join(order, {rows, columns})), flat), -1, places);
  }

  int64_t offset;
  int64_t rows;
  int64_t columns;
};

/// It has no `view_of`: only `add_into` can add to windows that overlap.
struct Windows {
  Array apply(const Array& x) const {
    Array view = x.slice(axis, 0, ((x.shape[axis] - size) / step) + 1, step);
    view.shape.push_back(size);
    view.strides.push_back(x.strides[axis]);
    return view;
  }
  void add_transposed(const Array& dy, const Array& total) const { add_into(apply(total), dy); }

  onnx::Value to_onnx(onnx::Call& c) const {
    const int64_t count = c.result_shape()[axis];
    const onnx::Value starts = c.reshape(c.node("Mul", {c.range(count), c.number(step)}), {count, 1});
    Shape order;
    for (int64_t i = 0; i < c.shape(0).size(); ++i) order.push_back(i > axis ? i + 1 : i);
    return c.transpose(c.gather(c.input(0), axis, c.node("Add", {starts, c.range(size)})), join(order, {axis + 1}));
  }

  int64_t axis;
  int64_t size;
  int64_t step;
};

/// What `map` gives for `source`, which is a copy if the strides allow no view.
template <class Map>
Tensor make_view(const char* op, const Tensor& source, const Map& map) {
  Tensor result = autograd::call(autograd::Linear(op, map, autograd::Operator::Kind::View), source);
  TensorImpl& impl = *TensorImpl::of(op, result);
  impl.is_view = array_of(op, result).storage == array_of(op, source).storage;
  // A view of a tensor in the graph that is made with the graph off is as good as detached.
  if (impl.is_view && (is_grad_enabled() || !source.requires_grad())) {
    const auto& parent = TensorImpl::of(op, source);
    impl.base = parent->base ? parent->base : parent;
    impl.rewrites = impl.base->rewrites;
  }
  return result;
}

Tensor reshaped(const char* op, const Tensor& source, const Shape& shape) {
  return make_view(op, source, Reshape{shape});
}

int64_t existing_axis(std::string_view op, const Array& array, int64_t dim) {
  require(array.rank() > 0, "{}: the tensor has no dimensions", op);
  return wrap_axis(op, dim, array.rank());
}

}  // namespace

Tensor Tensor::reshape(const Shape& shape) const {
  const Array& array = array_of("reshape", *this);
  Shape sizes = shape;
  int64_t* open = std::ranges::find(sizes, -1);
  if (open != sizes.end()) *open = 1;
  require(std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }),
          "reshape: only one size may be -1 and none lower, but the shape is {}", shape);
  check_shape("reshape", sizes);
  if (open != sizes.end()) {
    require(sizes.numel() > 0, "reshape: the -1 in {} could be any size", shape);
    *open = array.numel() / sizes.numel();
  }
  require(sizes.numel() == array.numel(), "reshape: shape {} does not fit the {} elements of a tensor of shape {}",
          shape, array.numel(), array.shape);
  return reshaped("reshape", *this, sizes);
}

Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const {
  const Shape& sizes = array_of("flatten", *this).shape;
  const int64_t first = wrap_axis("flatten", start_dim, sizes.size());
  const int64_t last = wrap_axis("flatten", end_dim, sizes.size());
  require(first <= last, "flatten: start_dim {} comes after end_dim {} in shape {}", start_dim, end_dim, sizes);
  if (sizes.empty()) return reshaped("flatten", *this, {1});
  Shape flat = sizes.slice(0, first);
  flat.push_back(sizes.slice(first, last + 1).numel());
  return reshaped("flatten", *this, join(flat, sizes.slice(last + 1, sizes.size())));
}

Tensor Tensor::permute(const Shape& dims) const {
  const Array& array = array_of("permute", *this);
  require(dims.size() == array.rank(), "permute: {} must list every dimension of shape {}", dims, array.shape);
  Shape axes = dims;
  std::array<bool, Shape::kMaxRank> is_named{};
  for (int64_t& axis : axes) {
    axis = wrap_axis("permute", axis, array.rank());
    require(!std::exchange(is_named[axis], true), "permute: {} names a dimension twice", dims);
  }
  return make_view("permute", *this, Permute{axes});
}

Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const {
  const int64_t rank = array_of("transpose", *this).rank();
  Shape axes = Shape::filled(rank, 0);
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[wrap_axis("transpose", dim0, rank)], axes[wrap_axis("transpose", dim1, rank)]);
  return make_view("transpose", *this, Permute{axes});
}

Tensor Tensor::t() const {
  require(dim() <= 2, "t: the tensor must have at most 2 dimensions, but has shape {}", shape());
  return transpose(0, -1);
}

Tensor Tensor::squeeze() const {
  Shape sizes;
  for (const int64_t size : array_of("squeeze", *this).shape) {
    if (size != 1) sizes.push_back(size);
  }
  return reshaped("squeeze", *this, sizes);
}

Tensor Tensor::squeeze(int64_t dim) const {
  Shape sizes = array_of("squeeze", *this).shape;
  const int64_t axis = wrap_axis("squeeze", dim, sizes.size());
  if (!sizes.empty() && sizes[axis] == 1) sizes.erase(axis);
  return reshaped("squeeze", *this, sizes);
}

Tensor Tensor::unsqueeze(int64_t dim) const {
  Shape sizes = array_of("unsqueeze", *this).shape;
  require(sizes.size() < Shape::kMaxRank, "unsqueeze: a tensor has at most {} dimensions, and the shape is already {}",
          Shape::kMaxRank, sizes);
  sizes.insert(wrap_axis("unsqueeze", dim, sizes.size() + 1), 1);
  return reshaped("unsqueeze", *this, sizes);
}

Tensor Tensor::expand(const Shape& shape) const {
  const Array& array = array_of("expand", *this);
  const int64_t added = shape.size() - array.rank();
  require(added >= 0, "expand: {} has fewer dimensions than the tensor's shape {}", shape, array.shape);
  Shape sizes = shape;
  for (int64_t axis = 0; axis < array.rank(); ++axis) {
    int64_t& size = sizes[added + axis];
    if (size == -1) size = array.shape[axis];
    require(size == array.shape[axis] || array.shape[axis] == 1,
            "expand: only sizes of 1 can grow, but the shape is {} and the target {}", array.shape, shape);
  }
  check_shape("expand", sizes);
  return make_view("expand", *this, Expand{sizes});
}

Tensor Tensor::slice(int64_t dim, int64_t start, int64_t end, int64_t step) const {
  const Array& array = array_of("slice", *this);
  const int64_t axis = existing_axis("slice", array, dim);
  require(step > 0, "slice: step must be positive, but is {}", step);
  const int64_t size = array.shape[axis];
  const auto place = [size](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
  const int64_t first = place(start);
  const int64_t length = place(end) > first ? ((place(end) - first - 1) / step) + 1 : 0;
  return make_view("slice", *this, Slice{axis, first, length, step, false, start, end});
}

Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length) const {
  const Array& array = array_of("narrow", *this);
  const int64_t size = array.shape[existing_axis("narrow", array, dim)];
  const int64_t first = start < 0 ? start + size : start;
  require(first >= 0 && length >= 0 && length <= size - first,
          "narrow: {} elements from {} do not fit in dimension {} of shape {}", length, start, dim, array.shape);
  return slice(dim, first, first + length);
}

Tensor Tensor::select(int64_t dim, int64_t index) const {
  const Array& array = array_of("select", *this);
  const int64_t axis = existing_axis("select", array, dim);
  const int64_t size = array.shape[axis];
  require(index >= -size && index < size, "select: index {} is outside dimension {} of shape {}", index, dim,
          array.shape);
  return make_view("select", *this,
                   Slice{.axis = axis, .first = index < 0 ? index + size : index, .drops_axis = true, .start = index});
}

Tensor Tensor::diagonal(int64_t offset, int64_t dim1, int64_t dim2) const {
  const Array& array = array_of("diagonal", *this);
  const int64_t rows = existing_axis("diagonal", array, dim1);
  const int64_t columns = existing_axis("diagonal", array, dim2);
  require(rows != columns, "diagonal: {} and {} are the same dimension of shape {}", dim1, dim2, array.shape);
  return make_view("diagonal", *this, Diagonal{std::max(offset, -array.shape[rows]), rows, columns});
}

Tensor Tensor::unfold(int64_t dim, int64_t size, int64_t step) const {
  const Array& array = array_of("unfold", *this);
  const int64_t axis = wrap_axis("unfold", dim, array.rank());
  if (array.rank() == 0) return unsqueeze(0).unfold(0, size, step).select(0, 0);
  require(size >= 0 && size <= array.shape[axis] && step > 0,
          "unfold: size must be from 0 to {} and step positive, but they are {} and {}", array.shape[axis], size, step);
  require(array.rank() < Shape::kMaxRank, "unfold: a tensor has at most {} dimensions, and the shape is already {}",
          Shape::kMaxRank, array.shape);
  const Windows windows{axis, size, step};
  check_shape("unfold", windows.apply(array).shape);
  return make_view("unfold", *this, windows);
}

}  // namespace kiln
