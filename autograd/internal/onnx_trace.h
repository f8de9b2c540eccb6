#pragma once

#include <kiln/error.h>
#include <kiln/function_ref.h>
#include <kiln/tensor.h>

#include "onnx_graph.h"

/// Tracing: while a function runs, the door has each operator add its ONNX form to a graph.
namespace kiln::onnx {

class Trace;

/// One call of an operator, as its form sees it. A form returns an absent value if ONNX cannot express the call.
class Call : public Builder {
 public:
  /// Absent for an absent input.
  Value input(size_t index) const { return index < values_.size() ? values_[index] : Value(); }
  const std::vector<Value>& inputs() const { return values_; }
  const Shape& shape(size_t index) const { return shapes_[index]; }
  const Shape& result_shape() const { return result_shape_; }

  // A form may also be written with Kiln's operators, which are traced in turn. A view's may not.
  const std::vector<Tensor>& tensors() const { return tensors_; }
  Value value_of(const Tensor& tensor) const;

 private:
  friend class Trace;
  using Builder::Builder;

  Trace* trace_ = nullptr;
  std::vector<Tensor> tensors_;
  std::vector<Value> values_;
  std::vector<Shape> shapes_;
  Shape result_shape_;
};

using Form = FunctionRef<Value(Call&)>;

bool is_tracing();

/// Returns `result`, which has been worked out from `inputs` without the door. A trace must be told of every such
/// tensor, or it refuses the model. Without a form, it takes the result for a constant if the inputs are.
Tensor noted(const char* op, std::initializer_list<const Tensor*> inputs, Tensor result, std::optional<Form> form = {});

/// Ends a trace, if there is one, with an error that says "`op` `reason`".
void refuse(std::string_view op, std::string_view reason);
/// The same for an operator that reads the values of `input`, if those depend on the trace's inputs.
void require_constant(std::string_view op, const Tensor& input, std::string_view reason = "has no ONNX form");

inline constexpr const char* kReadsValue =
    "reads a value that depends on the inputs, which the file would hold as a constant. Use tensor operators, such as "
    "where";

/// Hides from a trace what only checks arguments, and so has no part in any result.
class Untraced : Scoped {
 public:
  Untraced();
  ~Untraced();

 private:
  Trace* trace_;
};

/// What `trace` throws if the function would have run, but cannot be exported.
class Refusal : public Error {
 public:
  using Error::Error;
};

struct Traced {
  Graph graph;
  int64_t elements = 0;  ///< In the results of all operators: a measure of the work.
  int64_t largest = 0;   ///< In the largest of them: a measure of the memory.
};

/// Calls `function` once. The constants among `state` get its names.
Traced trace(FunctionRef<std::vector<Tensor>(std::vector<Tensor>&)> function, std::vector<Tensor> inputs,
             const std::vector<std::pair<std::string, Tensor>>& state);

}  // namespace kiln::onnx
