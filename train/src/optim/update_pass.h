#pragma once

#include <kiln/function_ref.h>
#include <kiln/serialize.h>

#include <array>
#include <deque>

#include "packed.h"

namespace kiln::optim {

/// Matching runs of elements of one parameter, its gradient and its state.
struct Stretch {
  DType dtype = DType::Float32;
  int64_t count = 0;
  std::byte* param = nullptr;
  const std::byte* grad = nullptr;
  std::array<std::byte*, 3> state{};  ///< In the order of their names. The rest are null.
};

/// One pass over all of an optimizer's parameters, each in the layout that its kernels keep it in, so that a steady
/// step reorders nothing. An optimizer supplies only the arithmetic on a Stretch.
class UpdatePass : Scoped {
 public:
  explicit UpdatePass(const char* op) : op_(op) {}

  /// Those of `names` that `state` lacks start as zeros.
  void add(const Tensor& param, const Tensor& grad, StateDict& state, std::span<const std::string> names);
  /// Shares the elements evenly among the threads. `index` counts the calls of `add`.
  void run(FunctionRef<void(size_t index, const Stretch&)> kernel);

 private:
  using Kernel = FunctionRef<void(size_t index, const Stretch&)>;

  /// Updates each parameter whose gradient is still to be computed, a piece at a time as that comes.
  void follow_pending(Kernel kernel);
  std::byte* open(const Array& array, const LayoutPtr& layout, PackedOutput::Mode mode);

  const char* op_;
  std::vector<Stretch> wholes_;
  std::vector<std::pair<size_t, Array>> pending_;  ///< An index, and a gradient that has not been read.
  std::deque<PackedInput> packed_inputs_;
  std::deque<PackedOutput> packed_outputs_;
  std::vector<Array> plain_inputs_;
  std::vector<std::pair<Array, Array>> plain_outputs_;  ///< An array of another type than float32, and its stand-in.
};

}  // namespace kiln::optim
