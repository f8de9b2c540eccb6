// An ONNX file is one ModelProto.

#include "onnx/model_file.h"

#include <kiln/version.h>

#include <set>

#include "array_math.h"
#include "file.h"
#include "protobuf.h"
#include "utf8.h"

namespace kiln::onnx {
namespace {

using protobuf::field;
using protobuf::field_header;

// The numbers of the fields in onnx.proto, by message.
enum ModelField { kIrVersion = 1, kProducerName = 2, kProducerVersion = 3, kGraph = 7, kOpsetImport = 8 };
enum OperatorSetField { kOpsetVersion = 2 };
enum GraphField { kNode = 1, kGraphName = 2, kInitializer = 5, kGraphInput = 11, kGraphOutput = 12 };
enum NodeField { kNodeInput = 1, kNodeOutput = 2, kNodeName = 3, kOpType = 4 };
enum TensorField { kDims = 1, kDataType = 2, kTensorName = 8, kRawData = 9 };
enum ValueInfoField { kValueName = 1, kType = 2 };
enum TypeField { kTensorType = 1, kElementType = 1, kShape = 2 };
enum ShapeField { kDim = 1, kDimValue = 1, kDimParam = 2 };

constexpr int64_t kIrVersionOfOpset = 9;
constexpr uint64_t kMostBytes = INT32_MAX;

uint64_t bytes_of(const Array& values) { return values.numel() * size_of(values.dtype); }

void require_fits(uint64_t bytes) {
  require(bytes <= kMostBytes, "onnx::save: the model takes {} bytes, but an ONNX file holds at most 2 GB ({} bytes)",
          bytes, kMostBytes);
}

std::string value_info(const Port& port, DType dtype) {
  std::string shape;
  for (const auto& size : port.sizes) {
    const auto* fixed = std::get_if<int64_t>(&size);
    shape += field(kDim, fixed != nullptr ? field(kDimValue, *fixed) : field(kDimParam, std::get<std::string>(size)));
  }
  const std::string tensor = field(kElementType, type_code(dtype)) + field(kShape, shape);
  return field(kValueName, port.name) + field(kType, field(kTensorType, tensor));
}

/// All of an initializer but its values.
std::string initializer_header(const std::string& name, const Array& values) {
  std::string header;
  for (const int64_t size : values.shape) header += field(kDims, size);
  header +=
      field(kDataType, type_code(values.dtype)) + field(kTensorName, name) + field_header(kRawData, bytes_of(values));
  return field_header(kInitializer, header.size() + bytes_of(values)) + header;
}

/// Of each node's first output.
std::vector<std::string> names_of(const Graph& graph, const std::vector<Port>& inputs,
                                  const std::vector<Port>& outputs) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    if (node.kind == Node::Kind::Input) {
      names.push_back(inputs[names.size()].name);
    } else if (node.kind == Node::Kind::Constant && !node.name.empty()) {
      names.push_back(node.name);
    } else {
      names.push_back(fmt::format("/{}_{}", node.name.empty() ? "Constant" : node.name, names.size()));
    }
  }
  std::set<std::string_view> taken;
  const auto claim = [&](const std::string& name) {
    require(!name.empty() && is_utf8(name), "onnx::save: a name must be valid UTF-8 and not empty, but one is {:?}",
            name);
    require(taken.insert(name).second,
            "onnx::save: two tensors have the name {:?}; choose other input_names or output_names", name);
  };
  for (const std::string& name : names) claim(name);
  for (const Port& output : outputs) claim(output.name);
  return names;
}

}  // namespace

void require_fits_in_file(const Graph& graph) {
  uint64_t bytes = 0;
  for (const Node& node : graph.nodes) bytes += node.values.defined() ? bytes_of(node.values) : 0;
  require_fits(bytes);
}

void write_model(const Graph& graph, const std::vector<Port>& inputs, const std::vector<Port>& outputs,
                 const std::string& path) {
  const std::vector<std::string> names = names_of(graph, inputs, outputs);
  const auto name_of = [&](Value value) {
    if (!value.defined()) return std::string();
    return value.output == 0 ? names[value.node] : fmt::format("{}:{}", names[value.node], value.output);
  };
  std::string fields = field(kGraphName, "main");
  std::vector<std::pair<std::string, const Array*>> initializers;
  uint64_t initializer_bytes = 0;
  for (int32_t i = 0; i < std::ssize(graph.nodes); ++i) {
    const Node& node = graph.nodes[i];
    if (node.kind == Node::Kind::Constant) {
      initializers.emplace_back(initializer_header(names[i], node.values), &node.values);
      initializer_bytes += initializers.back().first.size() + bytes_of(node.values);
    } else if (node.kind == Node::Kind::Operator) {
      std::string ends;
      for (const Value input : node.inputs) ends += field(kNodeInput, name_of(input));
      for (int32_t output = 0; output < node.outputs; ++output) ends += field(kNodeOutput, name_of({i, output}));
      fields += field(kNode, ends + field(kNodeName, names[i]) + field(kOpType, node.name) + node.attributes);
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) fields += field(kGraphInput, value_info(inputs[i], graph.inputs[i].dtype));
  for (size_t i = 0; i < outputs.size(); ++i) {
    // An output may also be an input, a constant or another output, each of which has a name already.
    fields += field(kNode, field(kNodeInput, name_of(graph.outputs[i])) + field(kNodeOutput, outputs[i].name) +
                               field(kOpType, "Identity"));
    fields += field(kGraphOutput, value_info(outputs[i], graph.outputs[i].dtype));
  }
  const std::string version = fmt::format("{}.{}.{}", KILN_VERSION_MAJOR, KILN_VERSION_MINOR, KILN_VERSION_PATCH);
  const std::string header = field(kIrVersion, kIrVersionOfOpset) + field(kProducerName, "kiln") +
                             field(kProducerVersion, version) + field(kOpsetImport, field(kOpsetVersion, kOpset)) +
                             field_header(kGraph, fields.size() + initializer_bytes);
  require_fits(header.size() + fields.size() + initializer_bytes);

  AtomicFile file(path);
  file.write(header + fields);
  for (const auto& [start, values] : initializers) {
    file.write(start);
    if (values->numel() > 0) file.write(to_contiguous(*values).read_bytes(), bytes_of(*values));
  }
  file.commit();
}

}  // namespace kiln::onnx
