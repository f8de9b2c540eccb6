#include "fusion/epilogue.h"

#include "elementwise/vector_loops.h"
#include "kernels/arguments.h"
#include "parallel.h"
#include "profile.h"

namespace kiln::fusion {

Stage Epilogue::last_stage() const {
  if (activation.defined()) return Stage::Activation;
  if (residual.defined()) return Stage::Residual;
  return scale.defined() ? Stage::Affine : Stage::Source;
}

Epilogue Epilogue::then(const Epilogue& later) const {
  Epilogue both = scale.defined() ? Epilogue{scale, shift} : Epilogue{later.scale, later.shift};
  both.residual = residual.defined() ? residual : later.residual;
  both.activation = activation.defined() ? activation : later.activation;
  both.codes = later.codes;
  both.batch_mean = batch_mean;
  return both;
}

Array apply(const Epilogue& epilogue, Array x) {
  const bool writes = epilogue.last_stage() != Stage::Source;
  if (!writes && epilogue.moments == nullptr) return x;
  x.materialize();
  Array y = writes ? reuse(x) : x;
  const bool is_norm = epilogue.scale.defined() || !writes;
  const profile::Span span(
      {is_norm ? "batch_norm" : "activation", "forward", writes ? "kiln:fused" : "kiln:statistics"}, x.shape);
  return PixelWriter::applied(epilogue, x, std::move(y));
}

PixelWriter::PixelWriter(Array result, const Array& bias, const Epilogue& epilogue)
    : PixelWriter(std::move(result), bias, epilogue, true) {}

PixelWriter::PixelWriter(Array result, const Array& bias, const Epilogue& epilogue, bool follows_kernel)
    : result_(std::move(result)), epilogue_(epilogue), residual_(epilogue.residual.read_reals()) {
  // With no value for each channel, any dense array will do.
  channels_ = follows_kernel || epilogue.scale.defined() || epilogue.moments != nullptr ? result_.shape[1] : 1;
  if (follows_kernel || epilogue.last_stage() != Stage::Source) data_ = result_.write_reals();

  const auto* scale = epilogue.scale.read<float>();
  const auto* shift = epilogue.shift.read<float>();
  std::vector<float> with_bias;
  if (const auto* values = bias.read<float>()) {
    with_bias.resize(2 * channels_);
    for (int64_t c = 0; c < channels_; ++c) {
      with_bias[c] = scale == nullptr ? 1 : scale[c];
      with_bias[channels_ + c] = scale == nullptr ? values[c] : (values[c] * scale[c]) + shift[c];
    }
    scale = with_bias.data();
    shift = scale + channels_;
  }
  if (scale != nullptr || residual_ || epilogue.activation.is_clamp()) {
    step_.emplace(channels_, scale, shift, epilogue.activation.clamp());
  }
}

void PixelWriter::written(int64_t part, int64_t first_pixel, int64_t pixels, ConstReals values) const {
  const int64_t first = first_pixel * channels_;
  const int64_t count = pixels * channels_;
  if (data_) {
    const Reals result = data_ + first;
    if (step_) (*step_)(std::exchange(values, result), residual_ ? residual_ + first : nullptr, result, count);
    if (const auto& last = epilogue_.activation; last.defined() && !last.is_clamp())
      last.apply(std::exchange(values, result), result, count);
    if (values.bytes() != result.bytes()) elementwise::copy_reals(result, std::exchange(values, result), count);
  }
  if (epilogue_.moments != nullptr) epilogue_.moments->add(part, values, count);
  if (watcher_) watcher_->written(part, first, count);
}

void PixelWriter::look_ahead(int64_t first_pixel, int64_t pixels, Lookahead& lookahead) const {
  const int64_t first = first_pixel * channels_;
  const int64_t count = std::min(pixels * channels_, result_.numel() - first);
  lookahead.add(data_, first, count);
  lookahead.add(residual_, first, count);
}

Array PixelWriter::applied(const Epilogue& epilogue, const Array& x, Array result) {
  const ConstReals values = x.read_reals();
  PixelWriter writer(std::move(result), {}, epilogue, false);
  const int64_t channels = writer.channels_;
  Partition(x.numel() / channels, kGrain / channels).run([&](int64_t part, int64_t begin, int64_t end) {
    writer.written(part, begin, end - begin, values + (begin * channels));
  });
  return std::move(writer).finish();
}

Array PixelWriter::finish() && {
  if (const auto watcher = std::move(watcher_)) watcher->finished();
  return std::move(result_);
}

void PostOp::append_to(dnnl::post_ops& post_ops, bool all_finite) const {
  if (!defined()) return;
  // oneDNN's relu turns NaN into 0. Its elu does not, and with alpha 0 is the same function.
  const bool keeps_nan = algorithm == dnnl_eltwise_relu_use_dst_for_bwd && !all_finite;
  post_ops.append_eltwise(keeps_nan ? dnnl::algorithm::eltwise_elu : static_cast<dnnl::algorithm>(algorithm), alpha,
                          beta);
}

PostOps::PostOps(const Epilogue& epilogue, int64_t folded_channels, bool is_int8) : rest(epilogue) {
  if (rest.scale.defined() && rest.scale.numel() != folded_channels) return;
  scale = std::exchange(rest.scale, {});
  shift = std::exchange(rest.shift, {});
  residual = std::exchange(rest.residual, {});
  using enum elementwise::OnOneDnn::PostOp;
  const elementwise::OnOneDnn primitive = rest.activation.onednn();
  if (primitive.algorithm == dnnl_alg_kind_undef || primitive.post_op < (is_int8 ? InInt8 : Always)) return;
  activation = PostOp(primitive);
  rest.activation = {};
}

dnnl::primitive_attr PostOps::added_to(const dnnl::primitive_attr& attributes, const dnnl::memory::desc& result) const {
  dnnl::post_ops post_ops;
  if (residual.defined()) post_ops.append_binary(dnnl::algorithm::binary_add, result);
  activation.append_to(post_ops, false);
  dnnl::primitive_attr extended = attributes;
  extended.set_post_ops(post_ops);
  return extended;
}

}  // namespace kiln::fusion
