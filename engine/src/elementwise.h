#pragma once

#include <kiln/function_ref.h>

#include <array>
#include <span>
#include <utility>

#include "array.h"

namespace kiln {

inline constexpr size_t kMostOperands = 5;

/// Evenly spaced elements of each operand: where they start and how far apart they are, both in elements.
struct Run {
  std::array<int64_t, kMostOperands> start{};
  std::array<int64_t, kMostOperands> step{};
  int64_t length = 0;
};

/// Covers `shape` with runs that are as long as the strides allow, in the memory order of the first operand, on all
/// threads. The other operands broadcast to its shape.
void for_each_run(std::span<const Array* const> operands, FunctionRef<void(const Run&)> body);
/// The same, but where those runs would be short, it goes across them. Then even a dense first operand has a step.
void for_each_long_run(std::span<const Array* const> operands, FunctionRef<void(const Run&)> body);

namespace detail {

template <class Out, class... In, class Function, size_t... I>
void map_run(const Run& run, const Function& function, std::index_sequence<I...> /*inputs*/, Out* out,
             const In*... in) {
  out += run.start[0];
  ((in += run.start[I + 1]), ...);
  const int64_t length = run.length;
  if (run.step[0] == 1 && ((run.step[I + 1] == 1) && ...)) {
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) out[i] = function(in[i]...);
  } else {
    const auto step = run.step;
    for (int64_t i = 0; i < length; ++i) out[i * step[0]] = function(in[i * step[I + 1]]...);
  }
}

}  // namespace detail

/// out = function(inputs...), element by element, as in `map<float, float>(y, [](float v) { return -v; }, x)`. The
/// template arguments are the element types of `out` and the inputs. An input may be `out` itself.
template <class Out, class... In, class Function, class... Arrays>
void map(const Array& out, const Function& function, const Arrays&... inputs) {
  static_assert(sizeof...(In) == sizeof...(Arrays) && sizeof...(In) < kMostOperands);
  [&](const In*... in) {
    Out* result = out.write<Out>();
    for_each_long_run(std::array{&out, &inputs...}, [&](const Run& run) {
      detail::map_run(run, function, std::index_sequence_for<In...>(), result, in...);
    });
  }(inputs.template read<In>()...);
}

}  // namespace kiln
