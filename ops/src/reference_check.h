#pragma once

#include <kiln/function_ref.h>
#include <kiln/tensor.h>

#include <string_view>
#include <vector>

/// KILN_CHECK=reference. An operator that has fast kernels starts with:
///
///     if (reference_check::applies(input)) {
///       return reference_check::run(op, {input, weight}, [&](const auto& x) { return the_operator(x[0], x[1]); });
///     }
namespace kiln::reference_check {

/// Whether the check is on, `input` is float32, and this is not a call that `run` makes.
bool applies(const Tensor& input);

/// The result of `call`, after a comparison with the same call in float64. Its backward pass is compared too.
Tensor run(std::string_view op, const std::vector<Tensor>& inputs,
           FunctionRef<Tensor(const std::vector<Tensor>&)> call);

}  // namespace kiln::reference_check
