#pragma once

#include <kiln/ops.h>

namespace kiln {

enum class Order : uint8_t { Contiguous, ChannelsLast, Reversed, Strided };

/// A copy with the same values, laid out in memory as asked.
inline Tensor laid_out(const Tensor& values, Order order) {
  const int64_t rank = values.dim();
  Tensor copy = values.contiguous().clone();
  if (order == Order::Strided && rank > 0) {
    Shape wider = values.shape();
    wider.back() = (2 * wider.back()) + 1;
    return full(wider, 99, {.dtype = values.dtype()}).slice(-1, 1, wider.back(), 2).copy_(values);
  }
  if (order == Order::Contiguous || rank < 2) return copy;
  Shape axes;
  Shape inverse = values.shape();
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t channels_last = i == 0 ? 0 : (i % (rank - 1)) + 1;
    axes.push_back(order == Order::Reversed ? rank - 1 - i : channels_last);
    inverse[axes.back()] = i;
  }
  return copy.permute(axes).contiguous().permute(inverse);
}

}  // namespace kiln
