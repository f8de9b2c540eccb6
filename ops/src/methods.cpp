// The methods of Tensor that stand for operators.

#include <kiln/ops.h>

namespace kiln {

// NOLINTBEGIN(readability-redundant-declaration): this lets a qualified call find Tensor's friends.
Tensor add(Operand input, Operand other, const AlphaOptions& options);
Tensor add_(Tensor self, Operand other, const AlphaOptions& options);
Tensor sub(Operand input, Operand other, const AlphaOptions& options);
Tensor sub_(Tensor self, Operand other, const AlphaOptions& options);
Tensor div(Operand input, Operand other, const DivOptions& options);
Tensor div_(Tensor self, Operand other, const DivOptions& options);
// NOLINTEND(readability-redundant-declaration)

#define KILN_DEFAULT(...)
#define KILN_METHOD(Result, name, parameters, ...)                                               \
  Result Tensor::name parameters const& { return kiln::name(*this __VA_OPT__(, ) __VA_ARGS__); } \
  Result Tensor::name parameters&& { return kiln::name(std::move(*this) __VA_OPT__(, ) __VA_ARGS__); }
// NOLINTBEGIN(performance-move-const-arg): only some operators take their input by value.
#include <kiln/tensor_methods.h>
// NOLINTEND(performance-move-const-arg)

}  // namespace kiln
