#include "onnx_graph.h"

#include <algorithm>

#include "array_math.h"
#include "protobuf.h"

namespace kiln::onnx {
namespace {

using protobuf::field;

// From onnx.proto.
constexpr int kAttributeOfNode = 5;
enum AttributeField { kName = 1, kFloat = 2, kInt = 3, kString = 4, kInts = 8, kStrings = 9, kType = 20 };
enum AttributeType : int64_t { kIsFloat = 1, kIsInt = 2, kIsString = 3, kIsInts = 7, kIsStrings = 8 };

std::string repeated(int number, const Shape& integers) {
  std::string fields;
  for (const int64_t integer : integers) fields += field(number, integer);
  return fields;
}

}  // namespace

void Graph::prune() {
  std::vector<int32_t> places(nodes.size(), -1);
  std::vector<Node> kept;
  const auto renumber = [&](Value& value) { value.node = value.defined() ? places[value.node] : -1; };
  // Without recursion, since an unrolled loop is a very deep graph.
  std::vector<Value> waiting(outputs.rbegin(), outputs.rend());
  waiting.insert(waiting.end(), inputs.rbegin(), inputs.rend());
  while (!waiting.empty()) {
    const int32_t index = waiting.back().node;
    if (index < 0 || places[index] >= 0) {
      waiting.pop_back();
      continue;
    }
    Node& node = nodes[index];
    const size_t before = waiting.size();
    std::copy_if(node.inputs.rbegin(), node.inputs.rend(), std::back_inserter(waiting),
                 [&](Value input) { return input.defined() && places[input.node] < 0; });
    if (waiting.size() > before) continue;
    for (Value& input : node.inputs) renumber(input);
    places[index] = static_cast<int32_t>(kept.size());
    kept.push_back(std::move(node));
  }
  for (Value& input : inputs) renumber(input);
  for (Value& output : outputs) renumber(output);
  nodes = std::move(kept);
}

int64_t type_code(DType dtype) {
  constexpr std::array<int64_t, 7> kInOrderOfDType{1, 11, 7, 2, 3, 9, 16};
  return kInOrderOfDType.at(static_cast<size_t>(dtype));
}

Attribute::Attribute(const char* name, int64_t type, const std::string& value)
    : encoded(field(kAttributeOfNode, field(kName, name) + value + field(kType, type))) {}
Attribute::Attribute(const char* name, Scalar number)
    : Attribute(name, number.is_integer() ? kIsInt : kIsFloat,
                number.is_integer() ? field(kInt, number.as<int64_t>()) : field(kFloat, number.as<float>())) {}
Attribute::Attribute(const char* name, const Shape& integers) : Attribute(name, kIsInts, repeated(kInts, integers)) {}
Attribute::Attribute(const char* name, const char* text) : Attribute(name, kIsString, field(kString, text)) {}
Attribute Attribute::list_of(const char* name, const char* text) { return {name, kIsStrings, field(kStrings, text)}; }

Value Builder::add(Node node, DType dtype) {
  node.origin = origin_;
  graph_->nodes.push_back(std::move(node));
  return {static_cast<int32_t>(graph_->nodes.size() - 1), 0, dtype};
}

Value Builder::node(const char* type, std::span<const Value> inputs, std::initializer_list<Attribute> attributes,
                    std::optional<DType> dtype) {
  Node made{.name = type, .inputs = {inputs.begin(), inputs.end()}};
  while (!made.inputs.back().defined()) made.inputs.pop_back();
  for (const Attribute& attribute : attributes) made.attributes += attribute.encoded;
  for (const Value input : inputs) made.reads_input |= input.defined() && graph_->nodes[input.node].reads_input;
  return add(std::move(made), dtype.value_or(inputs[0].dtype));
}

Value Builder::node(const char* type, std::initializer_list<Value> inputs, std::initializer_list<Attribute> attributes,
                    std::optional<DType> dtype) {
  return node(type, std::span(inputs), attributes, dtype);
}

Value Builder::output(Value first, int32_t index, DType dtype) {
  int32_t& count = graph_->nodes[first.node].outputs;
  count = std::max(count, index + 1);
  return {first.node, index, dtype};
}

Value Builder::constant(Array values) {
  const DType dtype = values.dtype;
  return add({.kind = Node::Kind::Constant, .values = std::move(values)}, dtype);
}

Value Builder::number(Scalar value, DType dtype) { return constant(kiln::filled({}, value, dtype)); }

Value Builder::integers(std::span<const int64_t> values) {
  Array array = Array::empty({std::ssize(values)}, DType::Int64);
  std::ranges::copy(values, array.write<int64_t>());
  return constant(std::move(array));
}

Value Builder::integers(std::initializer_list<int64_t> values) { return integers(std::span(values)); }

Value Builder::cast(Value x, DType dtype) {
  return x.dtype == dtype ? x : node("Cast", {x}, {{"to", type_code(dtype)}}, dtype);
}

Value Builder::promoted(Value x) { return is_floating_point(x.dtype) ? x : cast(x, DType::Int64); }

Value Builder::filled(const Shape& shape, Scalar value, DType dtype) {
  return shape.empty() ? number(value, dtype) : expand(number(value, dtype), shape);
}

Value Builder::range(int64_t count) { return node("Range", {number(0), number(count), number(1)}); }

Value Builder::reshape(Value x, const Shape& shape) {
  return shape.numel() == 0 ? node("Reshape", {x, integers(shape)}, {{"allowzero", 1}})
                            : node("Reshape", {x, integers(shape)});
}

Value Builder::expand(Value x, const Shape& shape) { return node("Expand", {x, integers(shape)}); }

Value Builder::transpose(Value x, const Shape& axes) {
  return std::ranges::is_sorted(axes) ? x : node("Transpose", {x}, {{"perm", axes}});
}

Value Builder::slice(Value x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  return node("Slice", {x, integers({start}), integers({end}), integers({axis}), integers({step})});
}

Value Builder::gather(Value x, int64_t axis, Value indices) { return node("Gather", {x, indices}, {{"axis", axis}}); }

Value Builder::reduce(const char* type, Value x, const Shape& axes, bool keepdim) {
  return node(type, {promoted(x), axes.empty() ? Value() : integers(axes)}, {{"keepdims", keepdim}});
}

}  // namespace kiln::onnx
