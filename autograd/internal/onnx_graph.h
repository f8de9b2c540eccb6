#pragma once

#include <string>
#include <vector>

#include "array.h"

/// A graph of ONNX operators, as a trace builds it.
namespace kiln::onnx {

/// The version of the operator set that all forms are written for.
inline constexpr int64_t kOpset = 20;

/// An output of a node. The default one is an absent input.
struct Value {
  int32_t node = -1;
  int32_t output = 0;
  DType dtype = DType::Float32;

  bool defined() const { return node >= 0; }
  bool operator==(const Value&) const = default;
};

struct Node {
  enum class Kind : uint8_t { Operator, Input, Constant };

  Kind kind = Kind::Operator;
  std::string name;    ///< ONNX's for an operator. For a constant, that of the parameter or buffer if it is one.
  std::string origin;  ///< Kiln's operator, for messages.
  std::vector<Value> inputs;
  std::string attributes;  ///< Encoded, as fields of a NodeProto.
  int32_t outputs = 1;
  bool reads_input = false;  ///< Whether its values depend on those of the graph's inputs.
  Array values;              ///< Of a constant.
  /// Of a constant that the traced call did not make. It must be the same in every call.
  std::shared_ptr<Storage> home;
};

/// The inputs are the first nodes, and every other node comes after those that it reads.
struct Graph {
  std::vector<Node> nodes;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::vector<Shape> input_shapes;
  std::vector<Shape> output_shapes;

  /// Keeps what the outputs need, in an order that depends only on how that is connected.
  void prune();
};

/// The number of a type in TensorProto.DataType.
int64_t type_code(DType dtype);

struct Attribute {
  /// An integer or a float, as the number is. A template, or a literal 0 would be taken for a null pointer.
  template <class T>
    requires std::is_arithmetic_v<T>
  Attribute(const char* name, T number) : Attribute(name, Scalar(number)) {}
  Attribute(const char* name, Scalar number);
  Attribute(const char* name, const Shape& integers);
  Attribute(const char* name, const char* text);
  static Attribute list_of(const char* name, const char* text);

  std::string encoded;

 private:
  Attribute(const char* name, int64_t type, const std::string& value);
};

/// Adds nodes to a graph.
class Builder {
 public:
  Builder(Graph& graph, const char* origin) : graph_(&graph), origin_(origin) {}

  /// Its output has the type of its first input, unless `dtype` is given.
  Value node(const char* type, std::span<const Value> inputs, std::initializer_list<Attribute> attributes = {},
             std::optional<DType> dtype = {});
  Value node(const char* type, std::initializer_list<Value> inputs, std::initializer_list<Attribute> attributes = {},
             std::optional<DType> dtype = {});
  /// Another output of the node that gave `first`.
  Value output(Value first, int32_t index, DType dtype);

  // A size that may follow the batch goes into one of these constants, never into an attribute.
  Value constant(Array values);
  Value number(Scalar value, DType dtype = DType::Int64);
  Value integers(std::span<const int64_t> values);
  Value integers(std::initializer_list<int64_t> values);

  Value cast(Value x, DType dtype);
  /// bool, int8 and uint8 as int64, since runtimes have few kernels for them.
  Value promoted(Value x);
  Value filled(const Shape& shape, Scalar value, DType dtype);
  Value range(int64_t count);
  Value reshape(Value x, const Shape& shape);
  Value expand(Value x, const Shape& shape);
  Value transpose(Value x, const Shape& axes);
  /// Counts from the end and clamps, as Python does.
  Value slice(Value x, int64_t axis, int64_t start, int64_t end, int64_t step = 1);
  Value gather(Value x, int64_t axis, Value indices);
  /// Without axes it reduces all.
  Value reduce(const char* type, Value x, const Shape& axes, bool keepdim);

 private:
  Value add(Node node, DType dtype);

  Graph* graph_;
  const char* origin_;
};

}  // namespace kiln::onnx
