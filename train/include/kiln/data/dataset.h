#pragma once

#include <kiln/tensor.h>

#include <functional>
#include <memory>
#include <vector>

namespace kiln::data {

/// One example, or a batch of them stacked along a new first dimension. Without labels, `target` is undefined.
struct Sample {
  Tensor input;
  Tensor target;
};

/// Any class with a size and a getter. `get` returns a Sample, or another pair of a tensor and its target, which may be
/// a plain number. It runs on the loader's threads, and draws random numbers from `default_generator()`.
template <class T>
concept Dataset = requires(T& dataset, int64_t index) {
  static_cast<int64_t>(dataset.size());
  dataset.get(index);
};

/// Holds a dataset of any class. Copies share it.
class AnyDataset {
 public:
  template <Dataset D>
  AnyDataset(D dataset)
      : size_(checked_size(static_cast<int64_t>(dataset.size()))),
        get_([held = std::make_shared<D>(std::move(dataset))](int64_t index) {
          auto [input, target] = held->get(index);
          return Sample{std::move(input), as_target(std::move(target))};
        }) {}

  int64_t size() const { return size_; }
  Sample get(int64_t index) const;

 private:
  static int64_t checked_size(int64_t size);
  static Tensor as_target(Tensor target) { return target; }
  /// int64 for an integer, else float32.
  static Tensor as_target(Scalar target);

  int64_t size_;
  std::function<Sample(int64_t)> get_;
};

/// The rows of tensors that are in memory.
class TensorDataset {
 public:
  explicit TensorDataset(Tensor inputs, Tensor targets = {});

  int64_t size() const { return inputs_.size(0); }
  Sample get(int64_t index) const;
  const Tensor& inputs() const { return inputs_; }
  const Tensor& targets() const { return targets_; }

 private:
  Tensor inputs_;
  Tensor targets_;
};

/// A function of one sample's input. It must not write to its argument, which may be the dataset's own memory.
using Transform = std::function<Tensor(Tensor)>;

/// `dataset`, with `transform` applied to an input each time that it is read.
AnyDataset Transformed(AnyDataset dataset, Transform transform);
/// The samples at `indices`, in that order.
AnyDataset Subset(AnyDataset dataset, std::vector<int64_t> indices);
/// The samples of each in turn.
AnyDataset ConcatDataset(std::vector<AnyDataset> datasets);
/// Deals the samples out to parts, drawing from `default_generator()`. `lengths` are counts that add up to the size, or
/// fractions that add up to 1. Once the ranks of a job have joined it is a collective call, and all get the same
/// parts.
std::vector<AnyDataset> random_split(const AnyDataset& dataset, const std::vector<Scalar>& lengths);

}  // namespace kiln::data
