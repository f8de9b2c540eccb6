#pragma once

#include <kiln/nn/module.h>
#include <kiln/ops/pooling.h>

namespace kiln::nn {

/// A layer that calls `Function` with a kernel size and options.
template <class Options, Tensor (*Function)(Tensor, const IntOrList&, const Options&)>
class Pool : public Module {
 public:
  explicit Pool(const IntOrList& kernel_size, const Options& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  Tensor forward(Tensor input) override { return Function(std::move(input), kernel_size_, options_); }

 private:
  IntOrList kernel_size_;
  Options options_;
};

template <Tensor (*Function)(Tensor, const IntOrList&)>
class AdaptivePool : public Module {
 public:
  explicit AdaptivePool(const IntOrList& output_size) : output_size_(output_size) {}
  Tensor forward(Tensor input) override { return Function(std::move(input), output_size_); }

 private:
  IntOrList output_size_;
};

struct MaxPool1d : Pool<MaxPoolOptions, max_pool1d> {
  using Pool::Pool;
};
struct MaxPool2d : Pool<MaxPoolOptions, max_pool2d> {
  using Pool::Pool;
};
struct MaxPool3d : Pool<MaxPoolOptions, max_pool3d> {
  using Pool::Pool;
};
struct AvgPool1d : Pool<AvgPoolOptions, avg_pool1d> {
  using Pool::Pool;
};
struct AvgPool2d : Pool<AvgPoolOptions, avg_pool2d> {
  using Pool::Pool;
};
struct AvgPool3d : Pool<AvgPoolOptions, avg_pool3d> {
  using Pool::Pool;
};
struct AdaptiveAvgPool1d : AdaptivePool<adaptive_avg_pool1d> {
  using AdaptivePool::AdaptivePool;
};
struct AdaptiveAvgPool2d : AdaptivePool<adaptive_avg_pool2d> {
  using AdaptivePool::AdaptivePool;
};
struct AdaptiveAvgPool3d : AdaptivePool<adaptive_avg_pool3d> {
  using AdaptivePool::AdaptivePool;
};

}  // namespace kiln::nn
