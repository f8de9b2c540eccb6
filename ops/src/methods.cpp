// The methods of Tensor that stand for operators.

#include <kiln/ops.h>

namespace kiln {

#define KILN_DEFAULT(...)
#define KILN_METHOD(Result, name, parameters, ...)                                               \
  Result Tensor::name parameters const& { return kiln::name(*this __VA_OPT__(, ) __VA_ARGS__); } \
  Result Tensor::name parameters&& { return kiln::name(std::move(*this) __VA_OPT__(, ) __VA_ARGS__); }
// NOLINTBEGIN(performance-move-const-arg): only some operators take their input by value.
#include <kiln/tensor_methods.h>
// NOLINTEND(performance-move-const-arg)

}  // namespace kiln
