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

namespace cloning {

// These give the layer `Self` its constructor, which is public only if theirs is.
// NOLINTBEGIN(bugprone-crtp-constructor-accessibility)
template <class Self, class Options, auto Function>
struct PoolOf : Pool<Options, Function> {
  explicit PoolOf(const IntOrList& kernel_size, const Options& options = {})
      : Pool<Options, Function>(kernel_size, options) {
    this->template cloneable<Self>(kernel_size, options);
  }
};
template <class Self, auto Function>
struct AdaptivePoolOf : AdaptivePool<Function> {
  explicit AdaptivePoolOf(const IntOrList& output_size) : AdaptivePool<Function>(output_size) {
    this->template cloneable<Self>(output_size);
  }
};
// NOLINTEND(bugprone-crtp-constructor-accessibility)

}  // namespace cloning

struct MaxPool1d : cloning::PoolOf<MaxPool1d, MaxPoolOptions, max_pool1d> {
  using PoolOf::PoolOf;
};
struct MaxPool2d : cloning::PoolOf<MaxPool2d, MaxPoolOptions, max_pool2d> {
  using PoolOf::PoolOf;
};
struct MaxPool3d : cloning::PoolOf<MaxPool3d, MaxPoolOptions, max_pool3d> {
  using PoolOf::PoolOf;
};
struct AvgPool1d : cloning::PoolOf<AvgPool1d, AvgPoolOptions, avg_pool1d> {
  using PoolOf::PoolOf;
};
struct AvgPool2d : cloning::PoolOf<AvgPool2d, AvgPoolOptions, avg_pool2d> {
  using PoolOf::PoolOf;
};
struct AvgPool3d : cloning::PoolOf<AvgPool3d, AvgPoolOptions, avg_pool3d> {
  using PoolOf::PoolOf;
};
struct AdaptiveAvgPool1d : cloning::AdaptivePoolOf<AdaptiveAvgPool1d, adaptive_avg_pool1d> {
  using AdaptivePoolOf::AdaptivePoolOf;
};
struct AdaptiveAvgPool2d : cloning::AdaptivePoolOf<AdaptiveAvgPool2d, adaptive_avg_pool2d> {
  using AdaptivePoolOf::AdaptivePoolOf;
};
struct AdaptiveAvgPool3d : cloning::AdaptivePoolOf<AdaptiveAvgPool3d, adaptive_avg_pool3d> {
  using AdaptivePoolOf::AdaptivePoolOf;
};
struct AdaptiveMaxPool1d : cloning::AdaptivePoolOf<AdaptiveMaxPool1d, adaptive_max_pool1d> {
  using AdaptivePoolOf::AdaptivePoolOf;
};
struct AdaptiveMaxPool2d : cloning::AdaptivePoolOf<AdaptiveMaxPool2d, adaptive_max_pool2d> {
  using AdaptivePoolOf::AdaptivePoolOf;
};
struct AdaptiveMaxPool3d : cloning::AdaptivePoolOf<AdaptiveMaxPool3d, adaptive_max_pool3d> {
  using AdaptivePoolOf::AdaptivePoolOf;
};

}  // namespace kiln::nn
