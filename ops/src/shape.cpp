#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/reduction.h>
#include <kiln/ops/shape.h>

#include <algorithm>

#include "array_math.h"
#include "functions/function.h"
#include "linear_map.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

/// Repeats, `times` over, each block of the axes from `first` on. That lengthens `axis`.
Tensor repeat_blocks(const char* op, const Tensor& x, int64_t first, int64_t axis, int64_t times) {
  require(times >= 0, "{}: the number of repeats cannot be negative, but is {}", op, times);
  Shape shape = x.shape();
  const int64_t outer = shape.slice(0, first).numel();
  const int64_t inner = shape.slice(first, shape.size()).numel();
  check_shape(op, {shape[axis], times});
  shape[axis] *= times;
  const Tensor repeated = x.reshape({outer, 1, inner}).expand({outer, times, inner});
  return (repeated.is_contiguous() ? repeated.clone() : repeated.contiguous()).view(shape);
}

Tensor tiled(const char* op, const Tensor& input, const Shape& repeats) {
  const Tensor whole = input.reshape(join(Shape::filled(repeats.size() - input.dim(), 1), input.shape()));
  Shape shape = whole.shape();
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    require(repeats[axis] >= 0, "{}: the number of repeats cannot be negative, but is {}", op, repeats[axis]);
    check_shape(op, {shape[axis], repeats[axis]});
    shape[axis] *= repeats[axis];
  }
  check_shape(op, shape);
  Tensor x = whole;
  for (int64_t axis = repeats.size() - 1; axis >= 0; --axis) {
    if (repeats[axis] != 1) x = repeat_blocks(op, x, axis, axis, repeats[axis]);
  }
  // A count of 1 may be the batch size.
  return onnx::noted(op, {&whole}, x.is_same(whole) ? x.clone() : x, [&](onnx::Call& c) {
    return shape.empty() ? c.input(0) : c.node("Tile", {c.input(0), c.integers(repeats)});
  });
}

struct Roll {
  static bool takes_bfloat16(const Array& /*x*/) { return true; }

  Array apply(const Array& x) const { return rolled(x, false); }
  Array transposed(const Array& dy, const Shape& /*input*/) const { return rolled(dy, true); }

  Array rolled(const Array& x, bool backwards) const {
    Array result = Array::like(x);
    copy_blocks(result, x, 0, backwards);
    return result;
  }

  void copy_blocks(const Array& to, const Array& from, int64_t axis, bool backwards) const {
    if (axis == shifts.size()) return copy(to, from);
    if (shifts[axis] == 0) return copy_blocks(to, from, axis + 1, backwards);
    const int64_t wrapped = backwards ? to.shape[axis] - shifts[axis] : shifts[axis];
    const int64_t rest = to.shape[axis] - wrapped;
    copy_blocks(to.slice(axis, 0, wrapped), from.slice(axis, rest, wrapped), axis + 1, backwards);
    copy_blocks(to.slice(axis, wrapped, rest), from.slice(axis, 0, rest), axis + 1, backwards);
  }

  onnx::Value to_onnx(onnx::Call& c) const {
    onnx::Value x = c.input(0);
    for (int64_t axis = 0; axis < given.size(); ++axis) {
      const int64_t size = c.shape(0)[axis];
      if (given[axis] == 0 || size == 0) continue;
      x = c.gather(x, axis, c.node("Mod", {c.node("Sub", {c.range(size), c.number(given[axis])}), c.number(size)}));
    }
    return x;
  }

  Shape shifts;  ///< For each axis, from 0 up to its size.
  Shape given;   ///< The same before they are wrapped round, which holds for any size.
};

}  // namespace

Tensor unflatten(const Tensor& input, int64_t dim, const Shape& sizes) {
  const Shape shape = array_of("unflatten", input).shape;
  require(!shape.empty() && !sizes.empty(), "unflatten: neither the shape {} nor the sizes {} may be empty", shape,
          sizes);
  const int64_t axis = wrap_axis("unflatten", dim, shape.size());
  Shape parts = sizes;
  int64_t* open = std::ranges::find(parts, -1);
  if (open != parts.end()) *open = 1;
  check_shape("unflatten", parts);
  if (open != parts.end() && parts.numel() > 0) *open = shape[axis] / parts.numel();
  require(parts.numel() == shape[axis], "unflatten: the sizes {} do not make up dimension {} of shape {}", sizes, dim,
          shape);
  return input.reshape(join(join(shape.slice(0, axis), parts), shape.slice(axis + 1, shape.size())));
}

Tensor movedim(const Tensor& input, const IntOrList& source, const IntOrList& destination) {
  const int64_t rank = array_of("movedim", input).rank();
  require(source.size() == destination.size(), "movedim: source {} and destination {} must be equally long", source,
          destination);
  Shape order = Shape::filled(std::max<int64_t>(rank, 1), -1);
  const auto is_placed = [&](int64_t axis) { return std::ranges::find(order, axis) != order.end(); };
  for (int64_t i = 0; i < source.size(); ++i) {
    const int64_t from = wrap_axis("movedim", source[i], rank);
    int64_t& place = order[wrap_axis("movedim", destination[i], rank)];
    require(place == -1 && !is_placed(from), "movedim: {} or {} names a dimension twice", source, destination);
    place = from;
  }
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!is_placed(axis)) *std::ranges::find(order, -1) = axis;
  }
  return input.permute(order.slice(0, rank));
}

Tensor swapaxes(const Tensor& input, int64_t axis0, int64_t axis1) { return input.transpose(axis0, axis1); }
Tensor broadcast_to(const Tensor& input, const Shape& shape) { return input.expand(shape); }
Tensor diagonal(const Tensor& input, int64_t offset, int64_t dim1, int64_t dim2) {
  return input.diagonal(offset, dim1, dim2);
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& tensors, const MeshgridOptions& options) {
  require(!tensors.empty(), "meshgrid: it needs at least one tensor");
  require(options.indexing == "ij" || options.indexing == "xy",
          R"(meshgrid: indexing must be "ij" or "xy", but is "{}")", options.indexing);
  Shape shape;
  for (const Tensor& line : tensors) {
    require(array_of("meshgrid", line).rank() <= 1 && widened(line.dtype()) == widened(tensors[0].dtype()),
            "meshgrid: the tensors must be vectors of one type, but one is {} of shape {}", line.dtype(), line.shape());
    shape.push_back(line.numel());
  }
  std::vector<Tensor> grids;
  for (int64_t axis = 0; axis < shape.size(); ++axis) {
    Shape sizes = Shape::filled(shape.size(), 1);
    sizes[axis] = shape[axis];
    const Tensor grid = tensors[axis].reshape(sizes).expand(shape);
    grids.push_back(options.indexing == "xy" && shape.size() > 1 ? grid.transpose(0, 1) : grid);
  }
  return grids;
}

Tensor repeat(const Tensor& input, const IntOrList& repeats) {
  require(repeats.size() >= array_of("repeat", input).rank(), "repeat: {} has fewer dimensions than the shape {}",
          repeats, input.shape());
  return tiled("repeat", input, repeats);
}

Tensor tile(const Tensor& input, const IntOrList& dims) {
  const int64_t missing = std::max<int64_t>(array_of("tile", input).rank() - dims.size(), 0);
  return tiled("tile", input, join(Shape::filled(missing, 1), dims));
}

Tensor repeat_interleave(const Tensor& repeats) {
  const Array counts = to_contiguous(array_of("repeat_interleave", repeats));
  require(counts.rank() == 1 && counts.dtype == DType::Int64,
          "repeat_interleave: repeats must be an int64 vector, but is {} of shape {}", counts.dtype, counts.shape);
  const std::span all(counts.read<int64_t>(), static_cast<size_t>(counts.numel()));
  int64_t total = 0;
  for (const int64_t count : all) {
    require(count >= 0 && !__builtin_add_overflow(total, count, &total), "repeat_interleave: it cannot repeat {} times",
            count);
  }
  const Array indices = Array::empty({total}, DType::Int64);
  auto* out = indices.write<int64_t>();
  for (int64_t index = 0; const int64_t count : all) out = std::fill_n(out, count, index++);
  return onnx::noted("repeat_interleave", {&repeats}, wrap(indices));
}

Tensor repeat_interleave(const Tensor& input, Operand repeats, std::optional<int64_t> dim) {
  constexpr const char* kOp = "repeat_interleave";
  const Tensor x = dim && array_of(kOp, input).rank() > 0 ? input : input.flatten();
  const int64_t axis = wrap_axis(kOp, dim.value_or(0), x.dim());
  if (const auto times = elementwise::Operands::number_of(repeats)) {
    require(times->is_integer(), "repeat_interleave: repeats must be an integer, but is {}", times->as<double>());
    return repeat_blocks(kOp, x, axis + 1, axis, times->as<int64_t>());
  }
  const Tensor& counts = elementwise::Operands::tensor_of(repeats);
  require(array_of(kOp, counts).rank() <= 1 && (counts.numel() == 1 || counts.numel() == x.size(axis)),
          "repeat_interleave: repeats must have 1 or {} elements in a vector, but has shape {}", x.size(axis),
          counts.shape());
  return index_select(x, axis, repeat_interleave(counts.expand({x.size(axis)})));
}

Tensor roll(const Tensor& input, const IntOrList& shifts, const IntOrList& dims) {
  array_of("roll", input);
  if (dims.empty() && shifts.size() == 1) return roll(input.flatten(), shifts, 0).view(input.shape());
  require(shifts.size() == dims.size() && !dims.empty(),
          "roll: there must be one shift for each dimension, but they are {} and {}", shifts, dims);
  Roll map{Shape::filled(input.dim(), 0), Shape::filled(input.dim(), 0)};
  for (int64_t i = 0; i < dims.size(); ++i) {
    const int64_t size = std::max<int64_t>(input.size(dims[i]), 1);
    const int64_t axis = wrap_axis("roll", dims[i], input.dim());
    map.shifts[axis] = (map.shifts[axis] + (shifts[i] % size) + size) % size;
    map.given[axis] += shifts[i] > INT32_MIN && shifts[i] < INT32_MAX ? shifts[i] : shifts[i] % size;
  }
  return call(autograd::Linear("roll", map), input);
}

Tensor diag(const Tensor& input, int64_t diagonal) {
  const int64_t rank = array_of("diag", input).rank();
  require(rank == 1 || rank == 2, "diag: the input must be a vector or a matrix, but has shape {}", input.shape());
  return rank == 1 ? diag_embed(input, diagonal) : input.diagonal(diagonal).clone();
}

Tensor diag_embed(const Tensor& input, int64_t offset, int64_t dim1, int64_t dim2) {
  Shape shape = array_of("diag_embed", input).shape;
  require(!shape.empty(), "diag_embed: the tensor has no dimensions");
  const int64_t rows = wrap_axis("diag_embed", dim1, shape.size() + 1);
  const int64_t columns = wrap_axis("diag_embed", dim2, shape.size() + 1);
  require(rows != columns, "diag_embed: {} and {} are the same dimension", dim1, dim2);
  require(offset > INT32_MIN && offset <= INT32_MAX, "diag_embed: the offset {} is too large", offset);
  const int64_t side = shape.back() + std::abs(offset);
  shape.erase(shape.size() - 1);
  shape.insert(std::min(rows, columns), side);
  shape.insert(std::max(rows, columns), side);
  Tensor result = input.new_zeros(shape);
  result.diagonal(offset, rows, columns).copy_(input);
  return result;
}

}  // namespace kiln
