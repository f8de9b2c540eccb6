#include <kiln/data/dataset.h>
#include <kiln/distributed.h>
#include <kiln/ops/creation.h>

#include <algorithm>
#include <cmath>

#include "array_math.h"
#include "distributed/job.h"
#include "numbers.h"
#include "tensor_arrays.h"

namespace kiln::data {
namespace {

struct Computed {
  int64_t count;
  std::function<Fields(int64_t)> get;

  int64_t size() const { return count; }
};

Sample as_sample(Fields fields, int64_t index) {
  require(fields.size() <= 2,
          "sample {0} has {1} fields, but a Sample holds two; read it with fields({0}), or loop over a loader's "
          "batches<{1}>()",
          index, fields.size());
  fields.resize(2);
  return {std::move(fields[0]), std::move(fields[1])};
}

std::vector<int64_t> part_sizes(int64_t samples, const std::vector<Scalar>& lengths) {
  const bool are_counts = std::ranges::all_of(lengths, &Scalar::is_integer);
  double total = 0;
  for (const Scalar& length : lengths) {
    require(length.as<double>() >= 0, "random_split: a length must be at least 0, but is {}", length.as<double>());
    total += length.as<double>();
  }
  require(std::abs(total - (are_counts ? static_cast<double>(samples) : 1)) < 1e-9,
          "random_split: the lengths must be counts that add up to {} or fractions that add up to 1, but add up to {}",
          samples, total);
  std::vector<int64_t> sizes;
  int64_t left = samples;
  for (const Scalar& length : lengths) {
    sizes.push_back(static_cast<int64_t>(length.as<double>() * (are_counts ? 1 : static_cast<double>(samples))));
    left -= sizes.back();
  }
  for (size_t part = 0; left > 0; ++part, --left) ++sizes[part % sizes.size()];
  return sizes;
}

}  // namespace

int64_t AnyDataset::checked_size(int64_t size) {
  require(size >= 0, "a dataset's size must be at least 0, but is {}", size);
  return size;
}

Tensor AnyDataset::as_field(Scalar number) {
  const DType dtype = number.is_integer() ? DType::Int64 : DType::Float32;
  require_fits("a dataset's target", number, dtype);
  return wrap(filled({}, number, dtype));
}

Sample AnyDataset::get(int64_t index) const { return as_sample(fields(index), index); }

Fields AnyDataset::fields(int64_t index) const {
  require(index >= 0 && index < size_, "a dataset of {} samples has no sample {}", size_, index);
  Fields sample = get_(index);
  require(!sample.empty(), "a sample must have a field, but sample {} has none", index);
  return sample;
}

TensorDataset::TensorDataset(Tensor inputs, Tensor targets) : inputs_(std::move(inputs)), targets_(std::move(targets)) {
  require(array_of("TensorDataset", inputs_).rank() >= 1,
          "TensorDataset: the inputs must have a dimension that counts the samples, but are a single number");
  if (!targets_.defined()) return;
  require(targets_.dim() >= 1 && targets_.size(0) == size(),
          "TensorDataset: there must be one target for each input, but their shapes are {} and {}", targets_.shape(),
          inputs_.shape());
}

void TensorDataset::add(Tensor field) {
  const Shape& shape = array_of("TensorDataset", field).shape;
  require(!shape.empty() && shape[0] == size(),
          "TensorDataset: each tensor must have a row for each input, but field {} has shape {} and the inputs {}",
          others_.size() + 2, shape, inputs_.shape());
  others_.push_back(std::move(field));
}

Sample TensorDataset::get(int64_t index) const { return as_sample(fields(index), index); }

Fields TensorDataset::fields(int64_t index) const {
  Fields sample{inputs_[index], targets_.defined() ? targets_[index] : Tensor()};
  for (const Tensor& field : others_) sample.push_back(field[index]);
  return sample;
}

AnyDataset Transformed(AnyDataset dataset, Transform transform) {
  if (!transform) return dataset;
  return Computed{dataset.size(), [dataset, transform = std::move(transform)](int64_t index) {
                    Fields sample = dataset.fields(index);
                    sample[0] = transform(std::move(sample[0]));
                    return sample;
                  }};
}

AnyDataset JointlyTransformed(AnyDataset dataset, JointTransform transform) {
  if (!transform) return dataset;
  return Computed{dataset.size(), [dataset, transform = std::move(transform)](int64_t index) {
                    Fields sample = dataset.fields(index);
                    require(sample.size() >= 2, "JointlyTransformed: sample {} has an input, but no target", index);
                    auto [input, target] = transform(std::move(sample[0]), std::move(sample[1]));
                    sample[0] = std::move(input);
                    sample[1] = std::move(target);
                    return sample;
                  }};
}

AnyDataset Subset(AnyDataset dataset, std::vector<int64_t> indices) {
  for (const int64_t index : indices) {
    require(index >= 0 && index < dataset.size(), "Subset: a dataset of {} samples has no sample {}", dataset.size(),
            index);
  }
  return Computed{std::ssize(indices), [dataset = std::move(dataset), indices = std::move(indices)](int64_t index) {
                    return dataset.fields(indices[static_cast<size_t>(index)]);
                  }};
}

AnyDataset ConcatDataset(std::vector<AnyDataset> datasets) {
  std::vector<int64_t> starts{0};
  for (const AnyDataset& dataset : datasets) starts.push_back(starts.back() + dataset.size());
  return Computed{starts.back(), [datasets = std::move(datasets), starts](int64_t index) {
                    const auto part = static_cast<size_t>(std::ranges::upper_bound(starts, index) - starts.begin() - 1);
                    return datasets[part].fields(index - starts[part]);
                  }};
}

std::vector<AnyDataset> random_split(const AnyDataset& dataset, const std::vector<Scalar>& lengths) {
  const std::vector<int64_t> sizes = part_sizes(dataset.size(), lengths);
  const Tensor order = randperm(dataset.size());
  // Ranks have random numbers of their own, and would train on each other's test samples. Joining is not for this
  // function to do: launchers also start programs that have nothing to do with each other.
  if (distributed::job::size() > 1) {
    distributed::broadcast(order);
  } else {
    distributed::job::note_split(order.data<int64_t>());
  }
  std::vector<AnyDataset> parts;
  int64_t first = 0;
  for (const int64_t size : sizes) {
    parts.push_back(Subset(dataset, order.narrow(0, first, size).to_vector<int64_t>()));
    first += size;
  }
  return parts;
}

}  // namespace kiln::data
