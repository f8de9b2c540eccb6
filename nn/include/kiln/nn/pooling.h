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

using MaxPool1d = Pool<MaxPoolOptions, max_pool1d>;
using MaxPool2d = Pool<MaxPoolOptions, max_pool2d>;
using MaxPool3d = Pool<MaxPoolOptions, max_pool3d>;
using AvgPool1d = Pool<AvgPoolOptions, avg_pool1d>;
using AvgPool2d = Pool<AvgPoolOptions, avg_pool2d>;
using AvgPool3d = Pool<AvgPoolOptions, avg_pool3d>;
using AdaptiveAvgPool1d = AdaptivePool<adaptive_avg_pool1d>;
using AdaptiveAvgPool2d = AdaptivePool<adaptive_avg_pool2d>;
using AdaptiveAvgPool3d = AdaptivePool<adaptive_avg_pool3d>;

}  // namespace kiln::nn
