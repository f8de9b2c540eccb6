#pragma once

#include <array>
#include <span>
#include <type_traits>
#include <utility>

#include "array.h"
#include "profile.h"

/// Element-by-element kernels. Each is one loop over contiguous memory, so it vectorizes whatever the strides.
namespace kiln {

using Loop = void (*)(void* out, const void* const* in, int64_t count);

/// One function's loop for each DType of its inputs.
struct Loops {
  std::array<Loop, 6> by_dtype{};
  bool gives_bool = false;

  constexpr Loop& operator[](DType dtype) { return by_dtype[static_cast<size_t>(dtype)]; }
  constexpr Loop operator[](DType dtype) const { return by_dtype[static_cast<size_t>(dtype)]; }
};

namespace detail {

template <class Function, class Indices>
struct LoopMaker;

template <class Function, size_t... I>
struct LoopMaker<Function, std::index_sequence<I...>> {
  static constexpr bool kGivesBool = std::is_same_v<decltype(Function()(static_cast<float>(I)...)), bool>;

  template <class T>
  static void loop(void* out, const void* const* in, int64_t count) {
    using Out = std::conditional_t<kGivesBool, bool, T>;
    [count](Out* result, const auto*... values) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) result[i] = static_cast<Out>(Function()(values[i]...));
    }(static_cast<Out*>(out), static_cast<const T*>(in[I])...);
  }

  template <class... T>
  static constexpr Loops make() {
    Loops result{.gives_bool = kGivesBool};
    ((result[dtype_of<T>()] = loop<T>), ...);
    return result;
  }
};

}  // namespace detail

/// For a lambda without captures that takes `Arity` values of any one type.
template <size_t Arity, class Function>
constexpr Loops loops(Function /*function*/) {
  using Maker = detail::LoopMaker<Function, std::make_index_sequence<Arity>>;
  return Maker::template make<float, double, int64_t, uint8_t, int8_t, bool>();
}

template <size_t Arity, class Function>
constexpr Loops float_loops(Function /*function*/) {
  return detail::LoopMaker<Function, std::make_index_sequence<Arity>>::template make<float, double>();
}

/// Writes to `out`. The inputs have the loop's type and broadcast to `out`, which may be one of them.
void run_pointwise(const profile::Label& label, Loop loop, const Array& out, std::span<const Array> inputs);

/// Converts the inputs to `dtype` and returns the result, in the memory of a disposable input if there is one.
Array pointwise(const profile::Label& label, const Loops& loops, DType dtype, const Shape& shape,
                std::span<Array> inputs);

}  // namespace kiln
