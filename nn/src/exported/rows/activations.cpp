// Activations.

#include "exported/table.h"

namespace kiln::nn::exported {
namespace {

Tensor between(Tensor x, Scalar low, Scalar high) {
  if (!is_floating_point(x.dtype())) return clamp(std::move(x), low.as<int64_t>(), high.as<int64_t>());
  return hardtanh(std::move(x), {low.as<double>(), high.as<double>()});
}

}  // namespace

std::vector<Row> activation_rows() {
  return {
      {"relu", "self", [](Tensor x) { return is_floating_point(x.dtype()) ? relu(std::move(x)) : clamp_min(x, 0); }},
      {"relu6", "self", relu6},
      {"silu", "self", silu},
      {"mish", "self", mish},
      {"selu", "self", selu},
      {"sigmoid special_expit", "self", sigmoid},
      {"hardswish", "self", hardswish},
      {"hardsigmoid", "self", hardsigmoid},
      {"log_sigmoid log_sigmoid_forward", "self", logsigmoid},
      {"hardtanh", "self min_val=-1 max_val=1", between},
      {"leaky_relu", "self negative_slope=0.01",
       [](Tensor x, double slope) { return leaky_relu(std::move(x), {slope}); }},
      {"elu", "self alpha=1 scale==1 input_scale==1",
       [](Tensor x, double alpha) { return elu(std::move(x), {alpha}); }},
      {"elu", "self alpha=1 scale=1 input_scale=1",
       [](X x, double alpha, double scale, double inner) { return where(x > 0, x, elu(x * inner, {alpha})) * scale; }},
      {"celu", "self alpha=1", [](Tensor x, double alpha) { return celu(std::move(x), {alpha}); }},
      {"gelu", "self approximate=none", [](Tensor x, Text approximate) { return gelu(std::move(x), {approximate}); }},
      {"softplus", "self beta=1 threshold=20",
       [](Tensor x, double beta, double limit) { return softplus(std::move(x), {beta, limit}); }},
      {"threshold", "self threshold value",
       [](X x, Scalar limit, Scalar value) { return where(x <= limit, value, x); }},
      {"hardshrink", "self lambd=0.5", [](X x, double limit) { return where(abs(x) <= limit, 0, x); }},
      {"softshrink", "self lambd=0.5",
       [](X x, double limit) { return where(abs(x) <= limit, 0, x - (sign(x) * limit)); }},
      {"glu", "self dim=-1", glu},
      {"prelu", "self weight", prelu},
  };
}

}  // namespace kiln::nn::exported
