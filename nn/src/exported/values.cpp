#include "exported/values.h"

#include "require.h"

namespace kiln::nn::exported {
namespace {

bool is_none(const Value& value) { return std::holds_alternative<std::monostate>(value); }

template <class T>
T exactly(Value&& value) {
  require(std::holds_alternative<T>(value), "an argument is of the wrong kind");
  return std::get<T>(std::move(value));
}

template <class T>
Value list_of(const std::vector<Argument>& items, Frame& frame) {
  std::vector<T> list;
  list.reserve(items.size());
  for (const Argument& item : items) list.push_back(convert<T>(item.read(frame)));
  return list;
}

}  // namespace

Argument Argument::of(Value value) { return {.kind = Kinds{1} << value.index(), .constant = std::move(value)}; }

Value Argument::read(Frame& frame) const {
  if (slot != kNoSlot) {
    if (is_copied) return convert<Tensor>(Value(frame[slot])).clone();
    if (is_last_use) return std::exchange(frame[slot], {});
    return frame[slot];
  }
  if (items.empty()) return constant;
  if (kind == kKinds<Tensors>) return list_of<Tensor>(items, frame);
  return kind == kKinds<Ints> ? list_of<int64_t>(items, frame) : list_of<double>(items, frame);
}

template <>
Value convert<Value>(Value&& value) {
  return std::move(value);
}

template <>
Tensor convert<Tensor>(Value&& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return tensor(*flag);
  if (const auto* whole = std::get_if<int64_t>(&value)) return tensor(*whole);
  if (const auto* real = std::get_if<double>(&value)) return tensor(*real, {DType::Float64});
  return is_none(value) ? Tensor() : exactly<Tensor>(std::move(value));
}

template <>
Scalar convert<Scalar>(Value&& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  if (const auto* whole = std::get_if<int64_t>(&value)) return *whole;
  if (const auto* x = std::get_if<Tensor>(&value)) {
    require(!x->requires_grad() || !is_grad_enabled(), "this argument must not require a gradient");
    return is_floating_point(x->dtype()) ? Scalar(x->item<double>()) : Scalar(x->item<int64_t>());
  }
  return exactly<double>(std::move(value));
}

template <>
Operand convert<Operand>(Value&& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  if (auto* x = std::get_if<Tensor>(&value)) return std::move(*x);
  return convert<Scalar>(std::move(value));
}

template <>
double convert<double>(Value&& value) {
  return convert<Scalar>(std::move(value)).as<double>();
}

template <>
int64_t convert<int64_t>(Value&& value) {
  const Scalar number = convert<Scalar>(std::move(value));
  require(number.is_integer(), "an argument must be an integer, but is {}", number.as<double>());
  return number.as<int64_t>();
}

template <>
bool convert<bool>(Value&& value) {
  return convert<double>(std::move(value)) != 0;
}

template <>
std::string convert<std::string>(Value&& value) {
  return is_none(value) ? "" : exactly<std::string>(std::move(value));
}

template <>
Ints convert<Ints>(Value&& value) {
  if (const auto* one = std::get_if<int64_t>(&value)) return {*one};
  return is_none(value) ? Ints() : exactly<Ints>(std::move(value));
}

template <>
Shape convert<Shape>(Value&& value) {
  return convert<Ints>(std::move(value));
}

template <>
IntOrList convert<IntOrList>(Value&& value) {
  return convert<Shape>(std::move(value));
}

template <>
Floats convert<Floats>(Value&& value) {
  if (const auto* wholes = std::get_if<Ints>(&value)) return {wholes->begin(), wholes->end()};
  return is_none(value) ? Floats() : exactly<Floats>(std::move(value));
}

template <>
Tensors convert<Tensors>(Value&& value) {
  return exactly<Tensors>(std::move(value));
}

template <>
DType convert<DType>(Value&& value) {
  return exactly<DType>(std::move(value));
}

}  // namespace kiln::nn::exported
