#include <fmt/ranges.h>
#include <kiln/ops/join.h>

#include <algorithm>
#include <cstring>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "math/promotion.h"
#include "operator.h"
#include "parallel.h"
#include "primitive.h"

namespace kiln {
namespace {

using namespace autograd;

auto& concat_cache = cache::SignatureCache::create("cat", "forward");

/// As in PyTorch, a tensor of shape [0] joins any other, so that a loop can start from one.
bool is_placeholder(const Array& array) { return array.shape == Shape{0}; }

bool has_channels_innermost(const Array& array) {
  return array.rank() >= 3 && array.shape[1] > 1 && array.strides[1] == 1 &&
         array.shape.slice(2, array.rank()).numel() > 1;
}

/// Writes the result once from front to back: a row of each part in turn. False if the parts do not lie in rows.
bool copy_rows(const Array& result, const std::vector<Array>& parts, int64_t axis) {
  constexpr int64_t kFewestRows = 16;
  const Shape order = axes_by_stride(result.shape, result.strides);
  const int64_t rows = result.permute(order).shape.slice(0, std::ranges::find(order, axis) - order.begin()).numel();
  const bool in_rows = std::ranges::all_of(parts, [&](const Array& part) {
    return part.dtype == result.dtype && part.has_strides(strides_in_order(part.shape, order));
  });
  if (rows < kFewestRows || !in_rows) return false;

  std::vector<std::span<const std::byte>> first_rows;
  for (const Array& part : parts) {
    if (part.numel() > 0) first_rows.emplace_back(part.read_bytes(), part.numel() / rows * size_of(part.dtype));
  }
  std::byte* out = result.write_bytes();
  const int64_t width = result.numel() / rows;
  parallel_for(rows, kGrain / width, [&](int64_t begin, int64_t end) {
    std::byte* to = out + (begin * width * size_of(result.dtype));
    for (int64_t row = begin; row < end; ++row) {
      for (const auto& first : first_rows) {
        std::memcpy(to, first.data() + (row * first.size()), first.size());
        to += first.size();
      }
    }
  });
  return true;
}

/// False unless oneDNN is asked for, and the parts are few and lie in memory as the result does.
bool join_on_onednn(const Array& result, const std::vector<Array>& parts, int64_t axis) {
  if (!prefers_onednn() || !is_accelerated(result) || result.dtype != DType::Float32 ||
      parts.size() + 2 > Primitive::kMostArguments)
    return false;
  const Shape order = axes_by_stride(result.shape, result.strides);
  const int64_t rows = result.permute(order).shape.slice(0, std::ranges::find(order, axis) - order.begin()).numel();
  std::vector<int64_t> widths;
  std::vector<Primitive::Argument> arguments{{DNNL_ARG_DST, result.write<float>()}};
  for (const Array& part : parts) {
    if (!is_accelerated(part) || part.dtype != result.dtype || !part.has_strides(strides_in_order(part.shape, order)))
      return false;
    arguments.push_back({DNNL_ARG_MULTIPLE_SRC + static_cast<int>(widths.size()), part.read<float>()});
    widths.push_back(part.numel() / rows);
  }
  const auto describe = [&](const auto& engine, const auto& attributes) {
    std::vector<dnnl::memory::desc> sources;
    sources.reserve(widths.size());
    for (const int64_t width : widths) sources.push_back(contiguous_desc({rows, width}));
    return dnnl::concat::primitive_desc(engine, contiguous_desc({rows, result.numel() / rows}), 1, sources, attributes);
  };
  cached(concat_cache, cache::Signature(rows, widths), [&] {
    return Primitive(concat_cache, describe);
  })->run(arguments);
  return true;
}

struct Concatenation final : TypedOperator {
  Concatenation(const Shape& result, DType type, int64_t its_axis, std::vector<int64_t> its_starts)
      : TypedOperator("cat"), shape(result), dtype(type), axis(its_axis), starts(std::move(its_starts)) {}

  Array forward(Forward& call) override {
    std::vector<Array> parts(call.input_count());
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = call.input(i);
    Array result = std::ranges::any_of(parts, has_channels_innermost) ? Array::channels_last(shape, dtype)
                                                                      : Array::empty(shape, dtype);
    if (result.numel() > 0 && !join_on_onednn(result, parts, axis) && !copy_rows(result, parts, axis)) {
      for (size_t i = 0; i < parts.size(); ++i) copy(result.slice(axis, starts[i], parts[i].shape[axis]), parts[i]);
    }
    return result;
  }

  void vjp(Backward& pass) const override {
    const Tensor dy = pass.tracked_grad();
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
      if (pass.needs(i)) pass.set(i, dy.slice(axis, starts[i], starts[i + 1]));
    }
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    std::vector<onnx::Value> parts = c.inputs();
    for (onnx::Value& part : parts) part = c.cast(part, dtype);
    return c.node("Concat", parts, {{"axis", axis}});
  }

  Shape shape;
  DType dtype;
  int64_t axis;
  std::vector<int64_t> starts;  ///< Of each part, and then the end of the last.
};

int64_t size_to_cut(const char* op, const Tensor& input, int64_t dim) {
  const Shape& shape = array_of(op, input).shape;
  require(!shape.empty(), "{}: the tensor has no dimensions", op);
  return shape[wrap_axis(op, dim, shape.size())];
}

void require_room_for(int64_t tensors) {
  require_room(std::min<size_t>(tensors, SIZE_MAX / sizeof(Array)) * sizeof(Array));
}

/// Adds leading dimensions to those that have fewer than `rank`.
std::vector<Tensor> with_rank(const char* op, std::vector<Tensor> tensors, int64_t rank) {
  require(!tensors.empty(), "{}: it needs at least one tensor", op);
  for (Tensor& tensor : tensors) {
    while (array_of(op, tensor).rank() < rank) tensor = tensor.unsqueeze(0);
  }
  return tensors;
}

/// The sizes of so many parts, if their tensors can fit in memory.
std::vector<int64_t> equal_sizes(int64_t count, int64_t size) {
  require_room_for(count);
  std::vector<int64_t> sizes(static_cast<size_t>(count), size);
  return sizes;
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, int64_t dim) {
  require(!tensors.empty(), "cat: it needs at least one tensor");
  DType dtype = DType::Bool;
  Tensors parts;
  std::vector<size_t> positions;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Array& part = array_of("cat", tensors[i]);
    require(part.rank() > 0, "cat: tensor {} has no dimensions; use stack", i);
    dtype = promote(dtype, part.dtype);
    if (is_placeholder(part) && (!parts.empty() || i + 1 < tensors.size())) continue;
    parts.push_back(tensors[i]);
    positions.push_back(i);
  }

  Shape shape = parts[0].shape();
  const int64_t axis = wrap_axis("cat", dim, shape.size());
  std::vector<int64_t> starts{0};
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].dim() == shape.size()) shape[axis] = parts[i].size(axis);
    require(parts[i].shape() == shape,
            "cat: sizes must match outside dimension {}, but tensor {} is {} and tensor {} is {}", dim, positions[0],
            parts[0].shape(), positions[i], parts[i].shape());
    starts.push_back(starts.back() + shape[axis]);
    check_shape("cat", {starts.back()});
  }
  shape[axis] = starts.back();

  return call(Concatenation(shape, dtype, axis, std::move(starts)), parts);
}

Tensor stack(const std::vector<Tensor>& tensors, int64_t dim) {
  require(!tensors.empty(), "stack: it needs at least one tensor");
  const Shape shape = array_of("stack", tensors[0]).shape;
  const int64_t axis = wrap_axis("stack", dim, shape.size() + 1);
  std::vector<Tensor> slices;
  slices.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    const Shape& own = array_of("stack", tensor).shape;
    require(own == shape, "stack: all shapes must be equal, but tensor 0 is {} and tensor {} is {}", shape,
            slices.size(), own);
    slices.push_back(tensor.unsqueeze(axis));
  }
  return cat(slices, axis);
}

std::vector<Tensor> split(const Tensor& input, const std::vector<int64_t>& split_sizes, int64_t dim) {
  const int64_t size = size_to_cut("split", input, dim);
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t length : split_sizes) {
    if (length < 0 || length > size - start) break;
    parts.push_back(input.narrow(dim, start, length));
    start += length;
  }
  require(parts.size() == split_sizes.size() && start == size,
          "split: the sizes [{}] must add up to dimension {} of shape {}, with none negative",
          fmt::to_string(fmt::join(split_sizes, ", ")), dim, input.shape());
  return parts;
}

std::vector<Tensor> split(const Tensor& input, int64_t split_size, int64_t dim) {
  const int64_t size = size_to_cut("split", input, dim);
  require(split_size > 0 || (split_size == 0 && size == 0), "split: split_size must be positive, but is {}",
          split_size);
  if (split_size >= size) return split(input, std::vector{size}, dim);
  std::vector<int64_t> sizes = equal_sizes(size / split_size, split_size);
  if (size % split_size != 0) sizes.push_back(size % split_size);
  return split(input, sizes, dim);
}

std::vector<Tensor> chunk(const Tensor& input, int64_t chunks, int64_t dim) {
  const int64_t size = size_to_cut("chunk", input, dim);
  require(chunks > 0, "chunk: chunks must be positive, but is {}", chunks);
  if (size == 0) return split(input, equal_sizes(chunks, 0), dim);
  return split(input, ((size - 1) / chunks) + 1, dim);
}

std::vector<Tensor> tensor_split(const Tensor& input, int64_t sections, int64_t dim) {
  const int64_t size = size_to_cut("tensor_split", input, dim);
  require(sections > 0, "tensor_split: sections must be positive, but is {}", sections);
  std::vector<int64_t> sizes = equal_sizes(sections, size / sections);
  std::fill_n(sizes.begin(), size % sections, (size / sections) + 1);
  return split(input, sizes, dim);
}

std::vector<Tensor> tensor_split(const Tensor& input, const std::vector<int64_t>& indices, int64_t dim) {
  size_to_cut("tensor_split", input, dim);
  std::vector<Tensor> parts;
  parts.reserve(indices.size() + 1);
  int64_t start = 0;
  for (const int64_t end : indices) parts.push_back(input.slice(dim, std::exchange(start, end), end));
  parts.push_back(input.slice(dim, start));
  return parts;
}

std::vector<Tensor> unbind(const Tensor& input, int64_t dim) {
  const int64_t size = size_to_cut("unbind", input, dim);
  require_room_for(size);
  std::vector<Tensor> slices(static_cast<size_t>(size));
  for (int64_t i = 0; i < size; ++i) slices[i] = input.select(dim, i);
  return slices;
}

Tensor hstack(const std::vector<Tensor>& tensors) {
  const std::vector<Tensor> parts = with_rank("hstack", tensors, 1);
  return cat(parts, parts[0].dim() == 1 ? 0 : 1);
}

Tensor vstack(const std::vector<Tensor>& tensors) { return cat(with_rank("vstack", tensors, 2)); }

void detail::require_count(size_t count, size_t wanted) {
  require(count == wanted, "unpack: there are {} parts, not {}", count, wanted);
}

}  // namespace kiln
