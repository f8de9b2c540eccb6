#include "fusion/epilogue.h"

#include "kernels/arguments.h"
#include "kernels/channelwise.h"

namespace kiln::fusion {

Stage Epilogue::last_stage() const {
  if (!activation.is_none()) return Stage::Activation;
  if (residual.defined()) return Stage::Residual;
  return scale.defined() ? Stage::Affine : Stage::Source;
}

Epilogue Epilogue::then(const Epilogue& later) const {
  Epilogue both = scale.defined() ? Epilogue{scale, shift} : Epilogue{later.scale, later.shift};
  both.residual = residual.defined() ? residual : later.residual;
  both.activation = activation.is_none() ? later.activation : activation;
  return both;
}

Array apply(const Epilogue& epilogue, Array x) {
  const Activation& activation = epilogue.activation;
  if (epilogue.scale.defined() || epilogue.residual.defined() || activation.is_clamp()) {
    Array y = reuse(x);
    channelwise::scale_add_clamp(x, epilogue.scale, epilogue.shift, epilogue.residual, activation.clamp(), y);
    x = std::move(y);
  }
  if (activation.is_none() || activation.is_clamp()) return x;
  Array y = reuse(x);
  activate(activation, x, y);
  return y;
}

PostOps::PostOps(const Epilogue& epilogue) : rest(epilogue) {
  if (rest.scale.defined()) return;
  residual = std::exchange(rest.residual, {});
  if (rest.activation.is_post_op()) activation = std::exchange(rest.activation, {});
}

dnnl::primitive_attr PostOps::added_to(const dnnl::primitive_attr& attributes, const dnnl::memory::desc& result) const {
  dnnl::post_ops post_ops;
  if (residual.defined()) post_ops.append_binary(dnnl::algorithm::binary_add, result);
  activation.append_to(post_ops);
  dnnl::primitive_attr extended = attributes;
  extended.set_post_ops(post_ops);
  return extended;
}

}  // namespace kiln::fusion
