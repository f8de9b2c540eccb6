#include <kiln/data/collate.h>
#include <kiln/ops.h>

#include <algorithm>

#include "array_math.h"
#include "data/field_stack.h"
#include "numbers.h"
#include "tensor_arrays.h"

namespace kiln::data {
namespace {

std::string describe(const Array& array) {
  return array.defined() ? fmt::format("{} of shape {}", array.dtype, array.shape) : "undefined";
}

std::string field_name(size_t field) {
  constexpr std::array kNames{"the input", "the target"};
  return field < kNames.size() ? kNames[field] : fmt::format("field {}", field);
}

Shape item_shape(const Array& sequence) { return sequence.shape.slice(1, sequence.rank()); }

bool differ_only_in_length(const Array& a, const Array& b) {
  return a.rank() > 0 && b.rank() > 0 && a.dtype == b.dtype && item_shape(a) == item_shape(b);
}

}  // namespace

Tensor pad_sequence(const std::vector<Tensor>& sequences, const PadSequenceOptions& options) {
  require(!sequences.empty(), "pad_sequence: there must be a sequence, but the list is empty");
  const bool pads_left = options.padding_side == "left";
  require(pads_left || options.padding_side == "right",
          R"(pad_sequence: padding_side must be "left" or "right", but is {:?})", options.padding_side);
  const Array& first = array_of("pad_sequence", sequences[0]);
  int64_t longest = 0;
  for (size_t i = 0; i < sequences.size(); ++i) {
    const Array& sequence = array_of("pad_sequence", sequences[i]);
    require(sequence.rank() > 0, "pad_sequence: a sequence must have a dimension, but sequence {} has none", i);
    if (!differ_only_in_length(first, sequence)) {
      fail("pad_sequence: the sequences may differ only in length, but sequence 0 is {} and sequence {} is {}",
           describe(first), i, describe(sequence));
    }
    longest = std::max(longest, sequence.shape[0]);
  }
  require_fits("pad_sequence", options.padding_value, first.dtype);

  const Shape item = item_shape(first);
  const Array padding = filled({}, options.padding_value, first.dtype);
  std::vector<Tensor> pieces;
  for (const Tensor& sequence : sequences) {
    pieces.push_back(sequence);
    pieces.insert(pieces.end() - (pads_left ? 1 : 0), wrap(padding.expand(join({longest - sequence.size(0)}, item))));
  }
  const Tensor padded = cat(pieces).reshape(join({std::ssize(sequences), longest}, item));
  return options.batch_first ? padded : padded.transpose(0, 1).contiguous();
}

void FieldStack::push(int64_t sample, const Tensor& tensor) {
  const Array array = optional_array(tensor);
  if (row_ == 0) {
    first_sample_ = sample;
    if (array.defined()) stacked_ = Array::empty(join({rows_}, array.shape), array.dtype);
  }
  const Array place = stacked_.defined() ? stacked_.select(0, row_) : Array();
  if (array.defined() != place.defined() || array.dtype != place.dtype || array.shape != place.shape) {
    fail(
        "DataLoader: the samples of a batch must be alike, but {} of sample {} is {} and that of sample {} is {}. To "
        "pad or list a field, loop over batches(collate)",
        field_name(field_), first_sample_, describe(place), sample, describe(array));
  }
  if (array.defined()) copy(place, array);
  ++row_;
}

Tensor FieldStack::finish(int64_t rows) const {
  return wrap(stacked_.defined() && rows < rows_ ? stacked_.slice(0, 0, rows) : stacked_);
}

const Tensor& Samples::at(size_t row, size_t field) const {
  require(field < samples_[row].size(), "DataLoader: sample {} has {} fields, which count from 0, and so no field {}",
          indices_[row], samples_[row].size(), field);
  return samples_[row][field];
}

void Samples::expect_at_most(size_t fields) const {
  for (size_t row = 0; row < samples_.size(); ++row) {
    const Fields& sample = samples_[row];
    require(std::none_of(sample.begin() + std::min(std::ssize(sample), static_cast<ptrdiff_t>(fields)), sample.end(),
                         std::mem_fn(&Tensor::defined)),
            "DataLoader: the collate function takes {} fields, but sample {} has {}", fields, indices_[row],
            sample.size());
  }
}

std::vector<Tensor> Samples::list(size_t field) const {
  std::vector<Tensor> tensors(size_);
  for (size_t row = 0; row < tensors.size(); ++row) tensors[row] = at(row, field);
  return tensors;
}

Tensor Samples::stack(size_t field) const {
  FieldStack rows(field, std::ssize(samples_));
  for (size_t row = 0; row < samples_.size(); ++row) rows.push(indices_[row], at(row, field));
  return rows.finish(size_);
}

Tensor Samples::pad(size_t field, double padding_value) const {
  const Array& first = optional_array(at(0, field));
  if (first.rank() == 0) return stack(field);
  std::vector<Tensor> sequences;
  for (size_t row = 0; row < samples_.size(); ++row) {
    const Array& sequence = optional_array(sequences.emplace_back(at(row, field)));
    if (!differ_only_in_length(first, sequence)) {
      fail(
          "DataLoader: padding evens out the first dimension alone, but {} of sample {} is {} and that of sample {} is "
          "{}",
          field_name(field), indices_[0], describe(first), indices_[row], describe(sequence));
    }
  }
  const Tensor padded = pad_sequence(sequences, {.batch_first = true, .padding_value = padding_value});
  return wrap(array_of("pad", padded).slice(0, 0, size_));
}

Tensor Samples::lengths(size_t field) const {
  const Array lengths = Array::empty({size_}, DType::Int64);
  for (int64_t row = 0; row < size_; ++row) {
    const Array& sequence = optional_array(at(row, field));
    if (sequence.rank() == 0) {
      fail("DataLoader: {} of sample {} has no length, since it is {}", field_name(field), indices_[row],
           describe(sequence));
    }
    lengths.write<int64_t>()[row] = sequence.shape[0];
  }
  return wrap(lengths);
}

}  // namespace kiln::data
