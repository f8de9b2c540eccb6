#include <kiln/ops/activation.h>

#include <algorithm>
#include <numbers>

#include "functions/function.h"
#include "tensor_arrays.h"

namespace kiln {
namespace elementwise {
namespace {

using N = const Numbers&;
using enum OnOneDnn::PostOp;
constexpr Domain kFloats = Domain::FloatingOnly;
/// Beyond this, oneDNN's exponential drops to 0 where float32 still has room.
constexpr double kFarthestPower = 86;

// A flat stretch gives 0 even for a gradient that is not finite. A clamp's gradient is the same from its input.
constinit const Function kRelu{{
    .value = [](X x) { return max(x, 0); },
    .domain = kFloats,
    .gradients = {[](X y, X g) { return where(y <= 0, 0, g); }},
    .saves = Saves::Result,
    .stage = Stage::Clamp,
    .onednn = [](N) { return OnOneDnn{.algorithm = dnnl_eltwise_relu_use_dst_for_bwd, .post_op = Always}; },
    .onnx = "Relu",
}};

constinit const Function kHardtanh{{
    .value = [](X x, X low, X high) { return clip(x, low, high); },
    .domain = kFloats,
    .gradients = {[](X y, X low, X high, X g) { return where(either(y <= low, y >= high), 0, g); }},
    .saves = Saves::ResultCopy,
    .roles = {Role::Term, Role::LowerBound, Role::UpperBound},
    .stage = Stage::Clamp,
    .onednn = [](N n) { return OnOneDnn{dnnl_eltwise_clip_v2_use_dst_for_bwd, n[1], n[2]}; },
    .onnx = "Clip",
}};

constexpr auto kLeaky = [](X x, X slope) { return where(x > 0, x, x * slope); };
constinit const Function kLeakyRelu{{
    .value = kLeaky,
    .domain = kFloats,
    .saves = Saves::ResultCopy,
    .roles = {Role::Term, Role::Stored},
    .onednn = [](N n) { return OnOneDnn{dnnl_eltwise_relu_use_dst_for_bwd, n[1]}; },
    .onnx = "PRelu",
}};

/// With a negative slope, the result does not tell the sides apart.
constinit const Function kFallingLeakyRelu{{
    .value = kLeaky,
    .domain = kFloats,
    .roles = {Role::Term, Role::Stored},
    .onednn = [](N n) { return OnOneDnn{dnnl_eltwise_relu, n[1]}; },
}};

/// expm1 up to 0. There its slope is that from the left, and as in PyTorch its curvature is 0.
Expr saturating(X x, X exponent) { return where(x == 0, exponent, expm1(where(x > 0, 0, exponent))); }

constinit const Function kElu{{
    .value = [](X x, X alpha) { return where(x > 0, x, alpha * saturating(x, x)); },
    .domain = kFloats,
    .roles = {Role::Term, Role::Stored},
    .onednn = [](N n) { return OnOneDnn{.algorithm = dnnl_eltwise_elu, .alpha = n[1], .low = 0}; },
}};

constinit const Function kGelu{{
    .value = [](X x) { return x * normal_cdf(x); },
    .domain = kFloats,
    .onednn = [](N) { return OnOneDnn{.algorithm = dnnl_eltwise_gelu_erf, .post_op = Always}; },
    .onnx = "Gelu",
}};

/// GELU's approximation is x logistic(u), which keeps its digits in the tail. With `power` 1 this is u, and with 3 it
/// is x times the slope of u.
Expr gelu_cubic(X x, double power) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * ((x * x * (kScale * 0.044715 * power)) + kScale);
}

constinit const Function kGeluTanh{{
    .value = [](X x) { return x * logistic(gelu_cubic(x, 1)); },
    .domain = kFloats,
    .gradients = {[](X x, X g) {
      // The cube of a huge x would overflow. The product keeps NaN for an infinite one.
      const Expr bounded = clip(x, -100, 100) + (x * 0);
      const Expr u = gelu_cubic(bounded, 1);
      return g * (logistic(u) * (1 + (gelu_cubic(bounded, 3) * logistic(-u))));
    }},
    .onednn = [](N) { return OnOneDnn{.algorithm = dnnl_eltwise_gelu_tanh, .low = -0.25, .high = 20}; },
}};

constinit const Function kSilu{{
    .value = [](X x) { return x * logistic(x); },
    .domain = kFloats,
    .gradients = {[](X x, X g) { return g * (logistic(x) * (1 + (x * (1 - logistic(x))))); }},
    .onednn = [](N) { return OnOneDnn{dnnl_eltwise_swish, 1, 0, -kFarthestPower, kFarthestPower}; },
}};

// With n = e^x (e^x + 2), tanh(softplus(x)) is n / (n + 2). From 20 on that is 1, even in float64.
Expr mish_power(X x) { return exp(min(x, 20)); }
Expr mish_n(X x) { return mish_power(x) * (mish_power(x) + 2); }

constinit const Function kMish{{
    .value = [](X x) { return x * (mish_n(x) / (mish_n(x) + 2)); },
    .domain = kFloats,
    .gradients = {[](X x, X g) {
      const Expr below = mish_n(x) + 2;
      const Expr of_gate = (4 * mish_power(x) / below) * ((mish_power(x) + 1) / below);
      return g * ((mish_n(x) / below) + (x * where(x >= 20, 0, of_gate)));
    }},
    .onednn = [](N) { return OnOneDnn{.algorithm = dnnl_eltwise_mish, .low = -0.25, .high = 20}; },
    .onnx = "Mish",
}};

constinit const Function kSoftplus{{
    .value = [](X x, X beta,
                X limit) { return where(x * beta > limit, x, (max(x * beta, 0) + log1p(exp(-abs(x * beta)))) / beta); },
    .domain = kFloats,
    .gradients = {[](X x, X beta, X limit, X g) { return where(x * beta > limit, g, g * logistic(x * beta)); }},
    .roles = {Role::Term, Role::Stored},
    .onednn =
        [](N n) {
          return OnOneDnn{dnnl_eltwise_soft_relu, n[1], 0, 0, n[1] > 0 ? std::min(n[2], 20.0) / n[1] : 0, Never};
        },
}};

constinit const Function kSigmoid{{
    .value = [](X x) { return logistic(x); },
    .gradients = {[](X y, X g) { return g * (y * (1 - y)); }},
    .saves = Saves::Result,
    .onednn = [](N) { return OnOneDnn{dnnl_eltwise_logistic_use_dst_for_bwd, 0, 0, -kFarthestPower, kFarthestPower}; },
}};

constinit const Function kTanh{{
    .value = [](X x) { return tanh(x); },
    .gradients = {[](X y, X g) { return g * (1 - (y * y)); }},
    .saves = Saves::Result,
    .onednn = [](N) { return OnOneDnn{dnnl_eltwise_tanh_use_dst_for_bwd, 0, 0, -3, 3, Always}; },
}};

Expr hard_gate(X x) { return clip(x + 3, 0, 6) / 6; }

constinit const Function kHardswish{{
    .value = [](X x) { return x * hard_gate(x); },
    .domain = kFloats,
    .gradients = {[](X x, X g) { return where(x <= -3, 0, where(x >= 3, g, g * ((x + 1.5) / 3))); }},
    .onednn = [](N) { return OnOneDnn{dnnl_eltwise_hardswish, 1.0 / 6, 0.5, -1}; },
    .onnx = "HardSwish",
}};

constinit const Function kHardsigmoid{{
    .value = [](X x) { return hard_gate(x); },
    .domain = kFloats,
    .gradients = {[](X x, X g) { return where(abs(x) < 3, g / 6, 0); }},
    .onednn = [](N) { return OnOneDnn{dnnl_eltwise_hardsigmoid, 1.0 / 6, 0.5, -1}; },
}};

constinit const Function kLogsigmoid{{
    .value = [](X x) { return min(x, 0) - log1p(exp(-abs(x))); },
    .domain = kFloats,
    .gradients = {[](X x, X g) { return g * logistic(-x); }},
    .onednn = [](N) { return OnOneDnn{dnnl_eltwise_soft_relu, -1, 0, -20, 0, Never}; },
}};

constinit const Function kSelu{
    {[](X x) { return 1.0507009873554805 * where(x > 0, x, 1.6732632423543772 * saturating(x, x)); }, kFloats}};
constinit const Function kCelu{{
    .value = [](X x, X alpha) { return where(x > 0, x, alpha * saturating(x, x / alpha)); },
    .domain = kFloats,
    .roles = {Role::Term, Role::Stored},
}};
constinit const Function kSoftsign{{
    .value = [](X x) { return x / (1 + abs(x)); },
    .gradients = {[](X x, X g) { return g / (1 + abs(x)) * where(abs(x) < INFINITY, 1 / (1 + abs(x)), NAN); }},
}};
constinit const Function kGate{{[](X x, X gate) { return x * logistic(gate); }, kFloats}};

double celu_alpha(const EluOptions& options) {
  require(options.alpha != 0, "celu: alpha cannot be 0");
  return options.alpha;
}

Tensor bounded(const char* op, Tensor input, const HardtanhOptions& options, bool in_place) {
  require(options.min_val <= options.max_val, "hardtanh: min_val must not exceed max_val, but they are {} and {}",
          options.min_val, options.max_val);
  return Operands(std::move(input), options.min_val, options.max_val).call(op, kHardtanh, in_place);
}

const Function& leaky(const LeakyReluOptions& options) {
  return options.negative_slope >= 0 ? kLeakyRelu : kFallingLeakyRelu;
}

}  // namespace
}  // namespace elementwise

using namespace elementwise;

KILN_UNARY_FUNCTION(relu, kRelu)
KILN_UNARY_FUNCTION(silu, kSilu)
KILN_UNARY_FUNCTION(mish, kMish)
KILN_UNARY_FUNCTION(sigmoid, kSigmoid)
KILN_UNARY_FUNCTION(tanh, kTanh)
KILN_UNARY_FUNCTION(hardswish, kHardswish)
KILN_UNARY_FUNCTION(hardsigmoid, kHardsigmoid)
KILN_UNARY_FUNCTION(selu, kSelu)

Tensor logsigmoid(Tensor input) { return apply("logsigmoid", kLogsigmoid, std::move(input)); }
Tensor softsign(Tensor input) { return apply("softsign", kSoftsign, std::move(input)); }
Tensor relu6(Tensor input) { return bounded("relu6", std::move(input), {0, 6}, false); }
Tensor relu6_(Tensor self) { return bounded("relu6_", std::move(self), {0, 6}, true); }

Tensor hardtanh(Tensor input, const HardtanhOptions& options) {
  return bounded("hardtanh", std::move(input), options, false);
}
Tensor hardtanh_(Tensor self, const HardtanhOptions& options) {
  return bounded("hardtanh_", std::move(self), options, true);
}
Tensor leaky_relu(Tensor input, const LeakyReluOptions& options) {
  return apply("leaky_relu", leaky(options), std::move(input), options.negative_slope);
}
Tensor leaky_relu_(Tensor self, const LeakyReluOptions& options) {
  return apply_in_place("leaky_relu_", leaky(options), std::move(self), options.negative_slope);
}
Tensor elu(Tensor input, const EluOptions& options) { return apply("elu", kElu, std::move(input), options.alpha); }
Tensor elu_(Tensor self, const EluOptions& options) {
  return apply_in_place("elu_", kElu, std::move(self), options.alpha);
}
Tensor softplus(Tensor input, const SoftplusOptions& options) {
  return apply("softplus", kSoftplus, std::move(input), options.beta, options.threshold);
}

Tensor gelu(Tensor input, const GeluOptions& options) {
  require(options.approximate == "none" || options.approximate == "tanh",
          R"(gelu: approximate must be "none" or "tanh", but is "{}")", options.approximate);
  return apply("gelu", options.approximate == "none" ? kGelu : kGeluTanh, std::move(input));
}

Tensor celu(Tensor input, const EluOptions& options) {
  return apply("celu", kCelu, std::move(input), celu_alpha(options));
}
Tensor celu_(Tensor self, const EluOptions& options) {
  return apply_in_place("celu_", kCelu, std::move(self), celu_alpha(options));
}

Tensor glu(const Tensor& input, int64_t dim) {
  const Shape shape = array_of("glu", input).shape;
  const int64_t size = shape.empty() ? 1 : shape[wrap_axis("glu", dim, shape.size())];
  require(size % 2 == 0, "glu: dimension {} must have an even size, but the shape is {}", dim, shape);
  return apply("glu", kGate, input.slice(dim, 0, size / 2), input.slice(dim, size / 2));
}

}  // namespace kiln
