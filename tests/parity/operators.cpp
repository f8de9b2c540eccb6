// One row for each operator. A row leaves absent attributes to Kiln's defaults, so those are checked too.

#include <kiln/ops.h>

#include "call.h"

namespace kiln::parity {
namespace {

/// Fills an options struct from the attributes that are named as its fields are.
template <class Options>
Options options(Call& call) {
  Options result;
#define FIELD(name) \
  if constexpr (requires { result.name; }) call.read(#name, result.name)
  FIELD(alpha);
  FIELD(approximate);
  FIELD(beta);
  FIELD(ceil_mode);
  FIELD(count_include_pad);
  FIELD(dilation);
  FIELD(eps);
  FIELD(groups);
  FIELD(ignore_index);
  FIELD(k);
  FIELD(keepdim);
  FIELD(label_smoothing);
  FIELD(max_val);
  FIELD(min_val);
  FIELD(momentum);
  FIELD(negative_slope);
  FIELD(output_padding);
  FIELD(padding);
  FIELD(reduction);
  FIELD(stride);
  FIELD(threshold);
  FIELD(training);
#undef FIELD
  if constexpr (requires { result.weight; }) result.weight = call.optional("weight");
  return result;
}

Operator unary(Tensor (*function)(Tensor)) {
  return [=](Call& c) { return function(c.input()); };
}

template <class Options>
Operator unary(Tensor (*function)(Tensor, const Options&)) {
  return [=](Call& c) { return function(c.input(), options<Options>(c)); };
}

Operator binary(Tensor (*function)(Operand, Operand)) {
  return [=](Call& c) { return function(c.input(), c.tensor("other")); };
}

template <class Options>
Operator convolution(Tensor (*function)(Tensor, const Tensor&, const Tensor&, const Options&)) {
  return [=](Call& c) { return function(c.input(), c.tensor("weight"), c.optional("bias"), options<Options>(c)); };
}

template <class Options>
Operator pooling(Tensor (*function)(Tensor, const IntOrList&, const Options&)) {
  return [=](Call& c) { return function(c.input(), c.get<IntOrList>("kernel_size"), options<Options>(c)); };
}

Operator adaptive_pooling(Tensor (*function)(Tensor, const IntOrList&)) {
  return [=](Call& c) { return function(c.input(), c.get<IntOrList>("output_size")); };
}

Operator reduction(Tensor (*function)(const Tensor&, const IntOrList&, const ReduceOptions&)) {
  return [=](Call& c) { return function(c.input(), c.get("dim", IntOrList()), options<ReduceOptions>(c)); };
}

template <class Options>
Operator loss(Tensor (*function)(const Tensor&, const Tensor&, const Options&)) {
  return [=](Call& c) { return function(c.input(), c.tensor("target"), options<Options>(c)); };
}

const std::map<std::string, Operator> kOperators{
    {"adaptive_avg_pool1d", adaptive_pooling(adaptive_avg_pool1d)},
    {"adaptive_avg_pool2d", adaptive_pooling(adaptive_avg_pool2d)},
    {"adaptive_avg_pool3d", adaptive_pooling(adaptive_avg_pool3d)},
    {"add", binary(add)},
    {"amax", reduction(amax)},
    {"amin", reduction(amin)},
    {"avg_pool1d", pooling(avg_pool1d)},
    {"avg_pool2d", pooling(avg_pool2d)},
    {"avg_pool3d", pooling(avg_pool3d)},
    {"batch_norm",
     [](Call& c) {
       return batch_norm(c.input(), c.optional("running_mean"), c.optional("running_var"), c.optional("weight"),
                         c.optional("bias"), options<BatchNormOptions>(c));
     }},
    {"cat", [](Call& c) { return cat({c.input(), c.tensor("other")}, c.get<int64_t>("dim", 0)); }},
    {"conv1d", convolution(conv1d)},
    {"conv2d", convolution(conv2d)},
    {"conv3d", convolution(conv3d)},
    {"conv_transpose1d", convolution(conv_transpose1d)},
    {"conv_transpose2d", convolution(conv_transpose2d)},
    {"conv_transpose3d", convolution(conv_transpose3d)},
    {"cross_entropy", loss(cross_entropy)},
    {"div", binary(div)},
    {"elu", unary(elu)},
    {"exp", unary(exp)},
    {"gelu", unary(gelu)},
    {"hardsigmoid", unary(hardsigmoid)},
    {"hardswish", unary(hardswish)},
    {"hardtanh", unary(hardtanh)},
    {"leaky_relu", unary(leaky_relu)},
    {"linear", [](Call& c) { return linear(c.input(), c.tensor("weight"), c.optional("bias")); }},
    {"local_response_norm",
     [](Call& c) {
       return local_response_norm(c.input(), c.get<int64_t>("size"), options<LocalResponseNormOptions>(c));
     }},
    {"max_pool1d", pooling(max_pool1d)},
    {"max_pool2d", pooling(max_pool2d)},
    {"max_pool3d", pooling(max_pool3d)},
    {"mean", reduction(mean)},
    {"mish", unary(mish)},
    {"mul", binary(mul)},
    {"relu", unary(relu)},
    {"relu6", unary(relu6)},
    {"sigmoid", unary(sigmoid)},
    {"silu", unary(silu)},
    {"softplus", unary(softplus)},
    {"sub", binary(sub)},
    {"sum", reduction(sum)},
    {"tanh", unary(tanh)},
};

}  // namespace

const std::map<std::string, Operator>& operators() { return kOperators; }

}  // namespace kiln::parity
