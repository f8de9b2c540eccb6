#include <kiln/autograd.h>
#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "array_math.h"
#include "dispatch.h"
#include "math/promotion.h"
#include "numbers.h"
#include "onnx_trace.h"
#include "random_bits.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

constexpr double kMostElements = 0x1p56;

Tensor leaf(const char* op, Array array, const TensorOptions& options, std::optional<onnx::Form> form = {}) {
  const Tensor tensor = onnx::noted(op, {}, wrap(std::move(array)), form);
  return options.requires_grad ? tensor.requires_grad_() : tensor;
}

/// ONNX has nothing uninitialized, so there an empty tensor holds zeros.
Tensor uniform_leaf(const char* op, const Array& array, std::optional<Scalar> value, const TensorOptions& options) {
  if (value) {
    require_fits(op, *value, array.dtype);
    fill(array, *value);
  }
  return leaf(op, array, options, [&](onnx::Call& c) { return c.filled(array.shape, value.value_or(0), array.dtype); });
}

Array allocate(const char* op, const Shape& shape, const TensorOptions& options, DType usual = DType::Float32) {
  check_shape(op, shape);
  return Array::empty(shape, options.dtype.value_or(usual));
}

Array allocate_like(const char* op, const Tensor& input, const TensorOptions& options) {
  const Array& model = array_of(op, input);
  return Array::like(model, options.dtype.value_or(model.dtype));
}

/// PyTorch lets data overflow a floating-point type, but not an integer one.
void check_conversion(const Array& values, DType dtype) {
  if (values.dtype == dtype || is_floating_point(dtype)) return;
  dispatch(values.dtype, [&]<class T> {
    for (const T value : std::span(values.read<T>(), values.numel())) require_storable("tensor", +value, dtype);
  });
}

/// An unsigned integer beyond int64 is kept as a float64.
DType exact_dtype_of(Scalar number) {
  return number.is_integer() && fits(number, DType::Int64) ? DType::Int64 : DType::Float64;
}

/// For a whole number that must not become another.
void require_integer_fits(const char* op, int64_t number, DType dtype) {
  require(dtype != DType::Bool || number == 0 || number == 1, "{}: {} does not fit in bool", op, number);
  require_fits(op, number, dtype);
}

void refuse_in_trace(const char* op) { onnx::refuse(op, "draws random numbers, which no other runtime would repeat"); }

/// `draw` is fill_uniform or fill_normal.
Array drawn(const char* op, Array array, decltype(fill_uniform)* draw, double a = 0, double b = 1) {
  require(is_floating_point(array.dtype), "{}: the type must be floating-point, but is {}", op, array.dtype);
  refuse_in_trace(op);
  draw(array, a, b);
  return array;
}

Tensor redrawn(const char* op, Tensor self, decltype(fill_uniform)* draw, double a, double b) {
  const Array& array = writable(op, self);
  // The old values no longer matter to the graph.
  if (is_grad_enabled() && self.requires_grad()) self.zero_();
  drawn(op, array, draw, a, b);
  return self;
}

/// A vector of value(0), value(1), ..., converted to the type that `options` ask for.
template <class Function>
Tensor sequence(const char* op, int64_t count, const TensorOptions& options, const Function& value,
                std::optional<onnx::Form> form = {}) {
  using T = decltype(value(count));
  const Array values = allocate(op, {count}, {}, dtype_of<T>());
  T* out = values.write<T>();
  for (int64_t i = 0; i < count; ++i) out[i] = value(i);
  return leaf(op, to_dtype(values, options.dtype.value_or(dtype_of(Scalar(T())))), options, form);
}

TensorOptions typed_as(const char* op, const Tensor& input, const TensorOptions& options) {
  return {options.dtype.value_or(array_of(op, input).dtype), options.requires_grad};
}

}  // namespace

Tensor empty(const Shape& shape, const TensorOptions& options) {
  return uniform_leaf("empty", allocate("empty", shape, options), {}, options);
}

Tensor zeros(const Shape& shape, const TensorOptions& options) {
  return uniform_leaf("zeros", allocate("zeros", shape, options), 0, options);
}

Tensor ones(const Shape& shape, const TensorOptions& options) {
  return uniform_leaf("ones", allocate("ones", shape, options), 1, options);
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  return uniform_leaf("full", allocate("full", shape, options, dtype_of(value)), value, options);
}

Tensor rand(const Shape& shape, const TensorOptions& options) {
  return leaf("rand", drawn("rand", allocate("rand", shape, options), fill_uniform), options);
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  return leaf("randn", drawn("randn", allocate("randn", shape, options), fill_normal), options);
}

Tensor empty_like(const Tensor& input, const TensorOptions& options) {
  return uniform_leaf("empty_like", allocate_like("empty_like", input, options), {}, options);
}

Tensor zeros_like(const Tensor& input, const TensorOptions& options) { return full_like(input, 0, options); }
Tensor ones_like(const Tensor& input, const TensorOptions& options) { return full_like(input, 1, options); }

Tensor full_like(const Tensor& input, Scalar value, const TensorOptions& options) {
  return uniform_leaf("full_like", allocate_like("full_like", input, options), value, options);
}

Tensor rand_like(const Tensor& input, const TensorOptions& options) {
  return leaf("rand_like", drawn("rand_like", allocate_like("rand_like", input, options), fill_uniform), options);
}

Tensor randn_like(const Tensor& input, const TensorOptions& options) {
  return leaf("randn_like", drawn("randn_like", allocate_like("randn_like", input, options), fill_normal), options);
}

Tensor new_empty(const Tensor& input, const Shape& shape, const TensorOptions& options) {
  return empty(shape, typed_as("new_empty", input, options));
}

Tensor new_zeros(const Tensor& input, const Shape& shape, const TensorOptions& options) {
  return zeros(shape, typed_as("new_zeros", input, options));
}

Tensor new_ones(const Tensor& input, const Shape& shape, const TensorOptions& options) {
  return ones(shape, typed_as("new_ones", input, options));
}

Tensor new_full(const Tensor& input, const Shape& shape, Scalar value, const TensorOptions& options) {
  return full(shape, value, typed_as("new_full", input, options));
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, const TensorOptions& options) {
  require(low < high, "randint: low must be less than high, but they are {} and {}", low, high);
  const Array array = allocate("randint", shape, options, DType::Int64);
  for (const int64_t bound : {low, high - 1}) require_integer_fits("randint", bound, array.dtype);
  refuse_in_trace("randint");
  fill_integers(array, low, high);
  return leaf("randint", array, options);
}

Tensor randint(int64_t high, const Shape& shape, const TensorOptions& options) {
  return randint(0, high, shape, options);
}

Tensor randperm(int64_t n, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::Int64);
  if (n > 0) require_integer_fits("randperm", n - 1, dtype);
  const int digits = dtype == DType::BFloat16 ? 8 : 24;
  require(!is_real(dtype) || n <= (1 << digits) + 1, "randperm: {} holds every integer only up to 2^{}, but n is {}",
          dtype, digits, n);
  const Array order = allocate("randperm", {n}, {}, DType::Int64);
  auto* values = order.write<int64_t>();
  std::iota(values, values + n, int64_t{0});
  refuse_in_trace("randperm");
  const RandomBits bits(default_generator(), n);
  for (int64_t i = n - 1; i > 0; --i) std::swap(values[i], values[bits.below(i, static_cast<uint64_t>(i) + 1)]);
  return leaf("randperm", to_dtype(order, dtype), options);
}

Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }
Tensor arange(Scalar start, Scalar end, const TensorOptions& options) { return arange(start, end, 1, options); }

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const auto first = start.as<double>();
  const auto stride = step.as<double>();
  const double steps = (end.as<double>() - first) / stride;
  require(stride != 0 && steps >= 0 && steps <= kMostElements,
          "arange: steps of {} do not lead from {} to {} in at most 2^56 elements", stride, first, end.as<double>());
  const bool are_integers = start.is_integer() && end.is_integer() && step.is_integer();
  if (are_integers || !is_floating_point(options.dtype.value_or(DType::Float32))) {
    for (const Scalar number : {start, end, step}) require_fits("arange", number, DType::Int64);
  }
  const auto form = [&](onnx::Call& c) {
    const DType exact = are_integers ? DType::Int64 : DType::Float64;
    const onnx::Value counted = c.cast(c.range(c.result_shape()[0]), exact);
    return c.node("Add", {c.node("Mul", {counted, c.number(step, exact)}), c.number(start, exact)});
  };
  if (!are_integers) {
    return sequence(
        "arange", static_cast<int64_t>(std::ceil(steps)), options,
        [&](int64_t i) { return first + (static_cast<double>(i) * stride); }, form);
  }
  // Doubles would round large integers.
  const auto origin = start.as<__int128_t>();
  const auto pace = step.as<__int128_t>();
  const __int128_t count = (end.as<__int128_t>() - origin + pace - (pace > 0 ? 1 : -1)) / pace;
  return sequence(
      "arange", static_cast<int64_t>(count), options,
      [&](int64_t i) { return static_cast<int64_t>(origin + (i * pace)); }, form);
}

Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options) {
  for (const double bound : {start, end}) require_fits("linspace", bound, options.dtype.value_or(DType::Float32));
  const auto value = [&](int64_t i) {
    return i == 0 ? start : std::lerp(start, end, static_cast<double>(i) / static_cast<double>(steps - 1));
  };
  const auto form = [&](onnx::Call& c) {
    // Truncation to integers would magnify another rounding.
    if (!is_floating_point(options.dtype.value_or(DType::Float32))) return onnx::Value();
    const Tensor share = arange(steps, {DType::Float64}) / clamp_min(full({}, steps - 1, {DType::Float64}), 1);
    return c.value_of((start * (1 - share)) + (end * share));
  };
  return sequence("linspace", steps, options, value, form);
}

Tensor logspace(double start, double end, int64_t steps, double base, const TensorOptions& options) {
  const Tensor powers = pow(base, linspace(start, end, steps, {DType::Float64}));
  return leaf("logspace", to_dtype(array_of("logspace", powers), options.dtype.value_or(DType::Float32)), options);
}

Tensor eye(int64_t n, const TensorOptions& options) { return eye(n, n, options); }

Tensor eye(int64_t n, int64_t m, const TensorOptions& options) {
  const Array array = allocate("eye", {n, m}, options);
  fill(array, 0);
  fill(array.as_strided({std::min(n, m)}, {m + 1}, 0), 1);
  return leaf("eye", array, options, [&](onnx::Call& c) { return c.value_of(arange(n).unsqueeze(1) == arange(m)); });
}

Tensor uniform_(Tensor self, double from, double to) {
  require(from <= to && std::isfinite(to - from), "uniform_: {} to {} is not a finite range", from, to);
  for (const double bound : {from, to}) require_fits("uniform_", bound, array_of("uniform_", self).dtype);
  return redrawn("uniform_", std::move(self), fill_uniform, from, to);
}

Tensor normal_(Tensor self, double mean, double std) {
  require(std >= 0, "normal_: std cannot be negative, but is {}", std);
  return redrawn("normal_", std::move(self), fill_normal, mean, std);
}

TensorData::TensorData(Scalar number, bool is_bool)
    : values_(wrap(filled({}, number, exact_dtype_of(number)))), dtype_(is_bool ? DType::Bool : dtype_of(number)) {}

TensorData::TensorData(std::initializer_list<TensorData> items) {
  Shape item_shape;
  DType exact = DType::Int64;
  if (items.size() > 0) {
    item_shape = items.begin()->values_.shape();
    dtype_ = DType::Bool;
  }
  for (const TensorData& item : items) {
    require(item.values_.shape() == item_shape, "tensor: the items of a list must have one shape, but have {} and {}",
            item_shape, item.values_.shape());
    dtype_ = promote(dtype_, item.dtype_);
    if (is_floating_point(item.values_.dtype())) exact = DType::Float64;
  }
  const Array all = Array::empty(join({std::ssize(items)}, item_shape), exact);
  int64_t index = 0;
  for (const TensorData& item : items) copy(all.select(0, index++), array_of("tensor", item.values_));
  values_ = wrap(all);
}

TensorData::TensorData(const std::vector<bool>& values)
    : TensorData(std::vector<uint8_t>(values.begin(), values.end())) {
  dtype_ = DType::Bool;
}

void TensorData::assign(const void* values, size_t count, DType dtype) {
  const Array array = Array::empty({static_cast<int64_t>(count)}, dtype);
  if (count > 0) std::memcpy(array.write_bytes(), values, count * size_of(dtype));
  values_ = wrap(array);
  dtype_ = dtype;
}

void TensorData::refuse_wrapped() const {
  for (const int64_t value : values_.to_vector<int64_t>()) {
    require(value >= 0, "tensor: {} does not fit in int64", static_cast<uint64_t>(value));
  }
}

Tensor tensor(TensorData data, const TensorOptions& options) {
  const Shape shape = data.values_.shape();
  return tensor(std::move(data), shape, options);
}

Tensor tensor(TensorData data, const Shape& shape, const TensorOptions& options) {
  check_shape("tensor", shape);
  require(shape.numel() == data.values_.numel(), "tensor: shape {} does not fit {} values", shape,
          data.values_.numel());
  Array array = take("tensor", std::move(data.values_));
  const DType dtype = options.dtype.value_or(data.dtype_);
  check_conversion(array, dtype);
  array = to_dtype(array.reshape(shape), dtype);
  return leaf("tensor", array.is_disposable() ? array : clone(array), options);
}

Tensor from_blob(void* data, DType dtype, const Shape& shape, const BlobOptions& options) {
  check_shape("from_blob", shape);
  const Shape strides = options.strides.empty() ? contiguous_strides(shape) : options.strides;
  require(strides.size() == shape.size() && std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }),
          "from_blob: there must be one stride for each size, and none negative, but they are {} for shape {}", strides,
          shape);
  __int128_t extent = shape.numel() == 0 ? 0 : 1;
  for (int64_t axis = 0; extent > 0 && axis < shape.size(); ++axis) {
    extent += static_cast<__int128_t>(shape[axis] - 1) * strides[axis];
  }
  require(static_cast<double>(extent) <= kMostElements,
          "from_blob: strides {} for shape {} span more than 2^56 elements", strides, shape);
  require(data != nullptr || extent == 0, "from_blob: the pointer is null");
  require(reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0, "from_blob: the pointer is not aligned for {}",
          dtype);
  const size_t bytes = static_cast<size_t>(extent) * size_of(dtype);
  return leaf("from_blob", {std::make_shared<Storage>(bytes, data, options.owner), dtype, shape, strides}, {});
}

Tensor detail::read_only(Tensor blob) {
  storage_of(blob).make_read_only();
  return blob;
}

}  // namespace kiln
