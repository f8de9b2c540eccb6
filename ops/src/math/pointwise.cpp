#include "math/pointwise.h"

#include <algorithm>

#include "array_math.h"
#include "dispatch.h"
#include "elementwise.h"

namespace kiln {
namespace {

constexpr int64_t kStaged = 512;

/// Contiguous room for a stretch of an operand that is strided or broadcast.
struct alignas(64) Stage {
  std::array<std::byte, kStaged * sizeof(double)> bytes;
};

void gather(DType dtype, Stage& stage, const std::byte* from, int64_t step, int64_t count) {
  dispatch(dtype, [&]<class T> {
    T* out = reinterpret_cast<T*>(stage.bytes.data());
    const T* in = reinterpret_cast<const T*>(from);
    if (step == 0) {
      std::fill_n(out, count, *in);
    } else {
      for (int64_t i = 0; i < count; ++i) out[i] = in[i * step];
    }
  });
}

void scatter(DType dtype, const Stage& stage, std::byte* to, int64_t step, int64_t count) {
  dispatch(dtype, [&]<class T> {
    const T* in = reinterpret_cast<const T*>(stage.bytes.data());
    T* out = reinterpret_cast<T*>(to);
    for (int64_t i = 0; i < count; ++i) out[i * step] = in[i];
  });
}

/// In the axis order of the first input that has the full shape, and in its memory or a later one's if possible.
Array result_for(std::span<const Array> inputs, const Shape& shape, DType dtype) {
  const auto model =
      std::ranges::find_if(inputs, [&](const Array& input) { return input.shape == shape && !input.has_repeats(); });
  if (model == inputs.end()) return Array::empty(shape, dtype);
  const auto reusable = std::ranges::find_if(inputs, [&](const Array& input) {
    return input.dtype == dtype && input.shape == shape && input.is_disposable() && input.has_strides(model->strides);
  });
  return reusable != inputs.end() ? *reusable : Array::like(*model, dtype);
}

}  // namespace

void run_pointwise(const profile::Label& label, Loop loop, const Array& out, std::span<const Array> inputs) {
  std::array<const Array*, kMostOperands> operands{&out};
  std::array<const std::byte*, kMostOperands> sources{};
  for (size_t k = 0; k < inputs.size(); ++k) {
    operands[k + 1] = &inputs[k];
    sources[k] = inputs[k].read_bytes();
  }
  std::byte* target = out.write_bytes();
  const auto in_size = static_cast<int64_t>(size_of(inputs[0].dtype));
  const auto out_size = static_cast<int64_t>(size_of(out.dtype));

  const profile::Span span(label, out.shape);
  for_each_long_run(std::span(operands).first(inputs.size() + 1), [&](const Run& run) {
    std::array<Stage, kMostOperands> stages;
    std::array<const void*, kMostOperands> in{};
    for (int64_t done = 0; done < run.length; done += kStaged) {
      const int64_t count = std::min(kStaged, run.length - done);
      for (size_t k = 0; k < inputs.size(); ++k) {
        const int64_t step = run.step[k + 1];
        const std::byte* from = sources[k] + ((run.start[k + 1] + (done * step)) * in_size);
        const bool still_staged = step == 0 && done > 0;
        if (step != 1 && !still_staged) gather(inputs[k].dtype, stages[k + 1], from, step, count);
        in[k] = step == 1 ? from : stages[k + 1].bytes.data();
      }
      std::byte* to = target + ((run.start[0] + (done * run.step[0])) * out_size);
      loop(run.step[0] == 1 ? to : stages[0].bytes.data(), in.data(), count);
      if (run.step[0] != 1) scatter(out.dtype, stages[0], to, run.step[0], count);
    }
  });
}

Array pointwise(const profile::Label& label, const Loops& loops, DType dtype, const Shape& shape,
                std::span<Array> inputs) {
  for (Array& input : inputs) {
    input.materialize();
    if (input.dtype != dtype) input = to_dtype(input.without_repeats(), dtype).expand(input.shape);
  }
  Array result = result_for(inputs, shape, loops.gives_bool ? DType::Bool : dtype);
  run_pointwise(label, loops[dtype], result, inputs);
  return result;
}

}  // namespace kiln
