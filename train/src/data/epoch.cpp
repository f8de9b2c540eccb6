#include "data/epoch.h"

#include <kiln/autograd.h>

#include <algorithm>
#include <numeric>

#include "array_math.h"
#include "distributed/job.h"
#include "parallel.h"
#include "tensor_arrays.h"

namespace kiln::data {
namespace {

std::string describe(const Array& array) {
  return array.defined() ? fmt::format("{} of shape {}", array.dtype, array.shape) : "undefined";
}

/// Collects the inputs, or the targets, of one batch.
class Stack {
 public:
  Stack(std::string_view field, int64_t rows) : field_(field), rows_(rows) {}

  void push(int64_t sample, const Tensor& tensor) {
    const Array array = optional_array(tensor);
    if (row_ == 0) {
      first_sample_ = sample;
      if (array.defined()) stacked_ = Array::empty(join({rows_}, array.shape), array.dtype);
    }
    const Array place = stacked_.defined() ? stacked_.select(0, row_) : Array();
    if (array.defined() != place.defined() || array.dtype != place.dtype || array.shape != place.shape) {
      fail(
          "DataLoader: the samples of a batch must be alike, but the {} of sample {} is {} and that of sample {} is {}",
          field_, first_sample_, describe(place), sample, describe(array));
    }
    if (array.defined()) copy(place, array);
    ++row_;
  }

  Tensor finish() { return wrap(std::move(stacked_)); }

 private:
  std::string_view field_;
  int64_t rows_;
  int64_t row_ = 0;
  int64_t first_sample_ = 0;
  Array stacked_;
};

}  // namespace

Epoch::Epoch(const Source& source, int64_t epoch) : source_(&source) {
  const Generator streams = Generator(source.seed).fork(static_cast<uint64_t>(epoch));
  sample_streams_ = streams.fork(0);
  if (!source.shuffle) return;
  order_.resize(static_cast<size_t>(source.dataset.size()));
  std::iota(order_.begin(), order_.end(), 0);
  // Not std::shuffle, whose result differs between standard libraries.
  Generator generator = streams.fork(1);
  for (int64_t last = source.dataset.size() - 1; last > 0; --last) {
    std::iter_swap(order_.begin() + last, order_.begin() + generator.below(last + 1));
  }
}

Sample Epoch::batch(int64_t index) const {
  const SerialScope serial;
  const NoGradGuard no_grad;
  const int64_t first = index * source_->batch_size;
  if (!source_->sharded) return stack(first, source_->rows(index));
  const auto part = distributed::job::part_of(source_->rows(index));
  if (part.count > 0) return stack(first + part.first, part.count);
  // An empty part still needs a sample's shape.
  const auto [input, target] = stack(first, 1);
  return {input.narrow(0, 0, 0), target.defined() ? target.narrow(0, 0, 0) : target};
}

Sample Epoch::stack(int64_t first, int64_t rows) const {
  Stack inputs("input", rows);
  Stack targets("target", rows);
  for (int64_t place = first; place < first + rows; ++place) {
    const int64_t sample = order_.empty() ? place : order_[static_cast<size_t>(place)];
    Generator generator = sample_streams_.fork(static_cast<uint64_t>(sample));
    const GeneratorScope scope(generator);
    const auto [input, target] = source_->dataset.get(sample);
    require(input.defined(), "DataLoader: the input of sample {} is undefined", sample);
    inputs.push(sample, input);
    targets.push(sample, target);
  }
  return {inputs.finish(), targets.finish()};
}

}  // namespace kiln::data
