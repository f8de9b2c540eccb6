#include "data/epoch.h"

#include <kiln/autograd.h>

#include <algorithm>

#include "data/field_stack.h"
#include "data/permutation.h"
#include "distributed/job.h"
#include "parallel.h"
#include "require.h"

namespace kiln::data {
namespace {

std::vector<int64_t> draw_order(const Source& source, int64_t epoch, Generator generator) {
  if (source.shuffle) return permutation(source.samples(), generator);
  if (!source.sampler) return {};
  const GeneratorScope scope(generator);
  std::vector<int64_t> order = source.sampler->draw(epoch, source.batch_size);
  require(std::ssize(order) == source.samples(), "DataLoader: the sampler must give its num_samples of {}, but gave {}",
          source.samples(), order.size());
  for (const int64_t sample : order) {
    require(sample >= 0 && sample < source.dataset.size(),
            "DataLoader: the sampler gave sample {}, but the dataset has {} samples", sample, source.dataset.size());
  }
  return order;
}

}  // namespace

Epoch::Epoch(const Source& source, int64_t epoch, Collate collate) : source_(&source), collate_(std::move(collate)) {
  const Generator streams = Generator(source.seed).fork(static_cast<uint64_t>(epoch));
  sample_streams_ = streams.fork(0);
  order_ = draw_order(source, epoch, streams.fork(1));
  collate_streams_ = streams.fork(2);
}

std::shared_ptr<void> Epoch::batch(int64_t index) const {
  const SerialScope serial;
  const NoGradGuard no_grad;
  distributed::job::Part part{0, source_->rows(index)};
  if (source_->sharded) part = distributed::job::part_of(part.count);
  // An empty part still needs a sample's shape, and reads the batch's first.
  const int64_t first = (index * source_->batch_size) + (part.count > 0 ? part.first : 0);
  if (!collate_) return std::make_shared<Sample>(stack(first, part.count));
  Generator generator = collate_streams_.fork(static_cast<uint64_t>(first));
  const GeneratorScope scope(generator);
  return collate_(gather(first, part.count));
}

// A sampler may repeat a sample, which should then be augmented anew.
Generator Epoch::stream_at(int64_t place) const {
  return sample_streams_.fork(static_cast<uint64_t>(source_->sampler ? place : sample_at(place)));
}

// Holds one sample at a time, where `gather` holds them all.
Sample Epoch::stack(int64_t first, int64_t rows) const {
  const int64_t read = std::max<int64_t>(rows, 1);
  FieldStack inputs(0, read);
  FieldStack targets(1, read);
  for (int64_t place = first; place < first + read; ++place) {
    const int64_t sample = sample_at(place);
    Generator generator = stream_at(place);
    const GeneratorScope scope(generator);
    const auto [input, target] = source_->dataset.get(sample);
    require(input.defined(), "DataLoader: the input of sample {} is undefined", sample);
    inputs.push(sample, input);
    targets.push(sample, target);
  }
  return {inputs.finish(rows), targets.finish(rows)};
}

Samples Epoch::gather(int64_t first, int64_t rows) const {
  Samples samples;
  samples.size_ = rows;
  for (int64_t place = first; place < first + std::max<int64_t>(rows, 1); ++place) {
    Generator generator = stream_at(place);
    const GeneratorScope scope(generator);
    samples.indices_.push_back(sample_at(place));
    samples.samples_.push_back(source_->dataset.fields(sample_at(place)));
  }
  return samples;
}

}  // namespace kiln::data
