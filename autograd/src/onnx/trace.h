#pragma once

#include <deque>
#include <unordered_map>

#include "onnx_trace.h"
#include "operator.h"

namespace kiln {

struct TensorImpl;

namespace onnx {

/// Knows the value in the graph of each tensor that the traced function has seen. It keeps none of them alive.
class Trace : Scoped {
 public:
  Trace(const std::vector<Tensor>& inputs, const std::vector<std::pair<std::string, Tensor>>& state);

  /// In place of Door::run.
  Tensor run(autograd::Operator& op, autograd::Door::Copy copy, std::span<Tensor> inputs, bool in_place,
             autograd::Tensors* later);
  void note(const char* op, std::vector<Tensor> inputs, const Tensor& result, std::optional<Form> form);
  /// `twin` is another handle to the same elements.
  void note_alias(const Tensor& tensor, const Tensor& twin);

  Value value_of(const char* reader, const Tensor& tensor);
  bool reads_input(const Tensor& tensor);
  [[noreturn]] void refuse(std::string_view op, std::string_view reason);
  const std::string& refusal() const { return refusal_; }
  Traced finish(const std::vector<Tensor>& outputs);

 private:
  /// ONNX has no views and no writes. So a write gives the tensor that owns the memory a new value, from which those of
  /// its views are made again when they are next read.
  struct Entry {
    Value value;  ///< Absent for a result that the operator's form does not give.
    Shape shape;
    std::string maker;
    bool is_state = false;  ///< It outlives the call.
    uint64_t writes = 0;    ///< To the owner so far. A view holds the count that its value matches.
    Entry* owner = nullptr;
    Entry* parent = nullptr;
    std::unique_ptr<autograd::Operator> view;  ///< What made it from the parent.
  };

  Entry& add(const Tensor& tensor, Value value, const char* maker);
  Entry& entry_of(const char* reader, const Tensor& tensor);
  Entry& add_state(const char* reader, const Tensor& tensor);
  Call call_of(const char* op, std::vector<Tensor> inputs);
  Value result_of(const char* op, Call& call, const Tensor& result, std::optional<Form> form);
  Value replay(const Entry& view, Value of_parent);
  void write(Entry& target, Value value);
  void count(const Tensor& result);

  Traced traced_;
  std::deque<Entry> entries_;
  /// The weak pointer keeps another tensor from getting the same address.
  std::unordered_map<const TensorImpl*, std::pair<std::weak_ptr<TensorImpl>, Entry*>> known_;
  std::unordered_map<const TensorImpl*, std::string> names_;
  std::string refusal_;
};

}  // namespace onnx
}  // namespace kiln
