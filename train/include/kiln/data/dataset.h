#pragma once

#include <kiln/tensor.h>

#include <functional>
#include <memory>
#include <tuple>
#include <vector>

namespace kiln::data {

/// One example, or a batch of them stacked along a new first dimension. Without labels, `target` is undefined.
struct Sample {
  Tensor input;
  Tensor target;
};

/// One example of any number of tensors. The first two are its input and its target.
using Fields = std::vector<Tensor>;

/// Any class with a size and a getter. `get` returns a tensor, Fields, a Sample or another struct of two members, or a
/// pair, tuple or array, whose members may be plain numbers. It runs on the loader's threads, and draws random numbers
/// from `default_generator()`.
template <class T>
concept Dataset = requires(T& dataset, int64_t index) {
  static_cast<int64_t>(dataset.size());
  dataset.get(index);
};

/// The rows of tensors that are in memory.
class TensorDataset {
 public:
  explicit TensorDataset(Tensor inputs, Tensor targets = {});
  template <class... More>
  TensorDataset(Tensor inputs, Tensor targets, Tensor third, More... more)
      : TensorDataset(std::move(inputs), std::move(targets)) {
    (add(std::move(third)), ..., add(std::move(more)));
  }

  int64_t size() const { return inputs_.size(0); }
  /// Throws if there are more than two fields.
  Sample get(int64_t index) const;
  Fields fields(int64_t index) const;
  const Tensor& inputs() const { return inputs_; }
  const Tensor& targets() const { return targets_; }

 private:
  void add(Tensor field);

  Tensor inputs_;
  Tensor targets_;
  Fields others_;
};

/// Holds a dataset of any class. Copies share it.
class AnyDataset {
 public:
  template <Dataset D>
  AnyDataset(D dataset)
      : size_(checked_size(static_cast<int64_t>(dataset.size()))),
        get_([held = std::make_shared<D>(std::move(dataset))](int64_t index) { return read(*held, index); }) {}

  int64_t size() const { return size_; }
  /// Throws if the sample has more than two fields.
  Sample get(int64_t index) const;
  Fields fields(int64_t index) const;

 private:
  template <class D>
  static Fields read(D& dataset, int64_t index) {
    using Result = std::remove_cvref_t<decltype(dataset.get(index))>;
    if constexpr (std::is_same_v<D, TensorDataset>) {
      return dataset.fields(index);
    } else if constexpr (std::is_same_v<Result, Fields>) {
      return dataset.get(index);
    } else if constexpr (std::derived_from<Result, Tensor>) {
      return {Tensor(dataset.get(index))};
    } else if constexpr (requires { requires std::tuple_size<Result>::value != 2; }) {
      return std::apply([](const auto&... members) { return Fields{as_field(members)...}; }, dataset.get(index));
    } else {
      auto [input, target] = dataset.get(index);  // For more than two fields, return a std::tuple.
      return {as_field(std::move(input)), as_field(std::move(target))};
    }
  }

  static int64_t checked_size(int64_t size);
  static Tensor as_field(Tensor tensor) { return tensor; }
  /// int64 for an integer, else float32.
  static Tensor as_field(Scalar number);

  int64_t size_;
  std::function<Fields(int64_t)> get_;
};

/// A function of one sample's input. It must not write to its argument, which may be the dataset's own memory.
using Transform = std::function<Tensor(Tensor)>;
/// The same for an input and its target together, such as an image and its mask.
using JointTransform = std::function<Sample(Tensor input, Tensor target)>;

/// `dataset`, with `transform` applied to an input each time that it is read.
AnyDataset Transformed(AnyDataset dataset, Transform transform);
AnyDataset JointlyTransformed(AnyDataset dataset, JointTransform transform);
/// The samples at `indices`, in that order.
AnyDataset Subset(AnyDataset dataset, std::vector<int64_t> indices);
/// The samples of each in turn.
AnyDataset ConcatDataset(std::vector<AnyDataset> datasets);
/// Deals the samples out to parts, drawing from `default_generator()`. `lengths` are counts that add up to the size, or
/// fractions that add up to 1. Once the ranks of a job have joined it is a collective call, and all get the same
/// parts.
std::vector<AnyDataset> random_split(const AnyDataset& dataset, const std::vector<Scalar>& lengths);

}  // namespace kiln::data
