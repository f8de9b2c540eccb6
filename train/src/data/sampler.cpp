#include <crc32c/crc32c.h>
#include <kiln/data/sampler.h>
#include <kiln/random.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/permutation.h"
#include "tensor_arrays.h"

namespace kiln::data {
namespace {

template <class T>
int64_t checksum_of(const std::string& settings, const std::vector<T>& values) {
  return crc32c::Extend(crc32c::Crc32c(settings), reinterpret_cast<const uint8_t*>(values.data()),
                        values.size() * sizeof(T));
}

std::vector<int64_t> draw_with_replacement(const std::vector<double>& weights, int64_t count) {
  const double largest = std::ranges::max(weights);  // The sum of the weights themselves could overflow.
  std::vector<double> totals(weights.size());
  std::transform_inclusive_scan(weights.begin(), weights.end(), totals.begin(), std::plus(),
                                [=](double weight) { return weight / largest; });
  std::vector<int64_t> order(count);
  for (int64_t& sample : order) {
    sample = std::ranges::upper_bound(totals, default_generator().uniform() * totals.back()) - totals.begin();
  }
  return order;
}

/// A race in which each sample arrives after an exponential time, at the rate of its weight. The order of arrival is
/// that of drawing them one by one.
std::vector<int64_t> draw_without_replacement(const std::vector<double>& weights, int64_t count) {
  std::vector<std::pair<double, int64_t>> arrivals;
  for (int64_t sample = 0; sample < std::ssize(weights); ++sample) {
    const double time = -std::log1p(-default_generator().uniform());
    if (weights[sample] > 0) arrivals.emplace_back(std::log(time) - std::log(weights[sample]), sample);
  }
  std::ranges::nth_element(arrivals, arrivals.begin() + count);
  arrivals.resize(count);
  std::ranges::sort(arrivals);
  std::vector<int64_t> order(count);
  std::ranges::transform(arrivals, order.begin(), [](const auto& arrival) { return arrival.second; });
  return order;
}

std::vector<int64_t> draw_buckets(const std::vector<int64_t>& lengths, int64_t batch_size, int64_t bucket_batches) {
  std::vector<int64_t> sorted = permutation(std::ssize(lengths), default_generator());
  // The short batch stays last and unsorted, or `drop_last` would always drop long samples.
  const int64_t batches = std::ssize(lengths) / batch_size;
  const auto start_of = [&](int64_t batch) { return sorted.begin() + (batch * batch_size); };
  for (int64_t first = 0, last = 0; first < batches; first = last) {
    last = first + std::min(bucket_batches, batches - first);
    std::ranges::stable_sort(start_of(first), start_of(last), {}, [&](int64_t sample) { return lengths[sample]; });
  }
  std::vector<int64_t> order;
  order.reserve(sorted.size());
  for (const int64_t batch : permutation(batches, default_generator())) {
    order.insert(order.end(), start_of(batch), start_of(batch + 1));
  }
  order.insert(order.end(), start_of(batches), sorted.end());
  return order;
}

}  // namespace

Sampler WeightedRandomSampler(const std::vector<double>& weights, int64_t num_samples,
                              const WeightedSamplerOptions& options) {
  constexpr int64_t kMostSamples = int64_t{1} << 31;  // An epoch's indices are all in memory.
  require(num_samples >= 1 && num_samples <= kMostSamples,
          "WeightedRandomSampler: num_samples must be from 1 to {}, but is {}", kMostSamples, num_samples);
  for (size_t i = 0; i < weights.size(); ++i) {
    require(weights[i] >= 0 && std::isfinite(weights[i]),
            "WeightedRandomSampler: a weight must be finite and at least 0, but that of sample {} is {}", i,
            weights[i]);
  }
  const int64_t positive = std::ranges::count_if(weights, [](double weight) { return weight > 0; });
  require(positive > 0, "WeightedRandomSampler: a weight must be positive, but none of the {} is", weights.size());
  require(options.replacement || num_samples <= positive,
          "WeightedRandomSampler: without replacement num_samples must be at most the {} positive weights, but is {}",
          positive, num_samples);
  const auto draw = options.replacement ? draw_with_replacement : draw_without_replacement;
  return {.num_samples = num_samples,
          .draw = [=](int64_t /*epoch*/, int64_t /*batch_size*/) { return draw(weights, num_samples); },
          .dataset_size = std::ssize(weights),
          .checksum = checksum_of(fmt::format("weighted {}", options.replacement), weights)};
}

Sampler WeightedRandomSampler(const Tensor& weights, int64_t num_samples, const WeightedSamplerOptions& options) {
  const Shape& shape = array_of("WeightedRandomSampler", weights).shape;
  require(shape.size() == 1, "WeightedRandomSampler: the weights must have one dimension, but have shape {}", shape);
  return WeightedRandomSampler(weights.to_vector<double>(), num_samples, options);
}

Sampler LengthBucketSampler(const std::vector<int64_t>& lengths, const BucketSamplerOptions& options) {
  require(options.bucket_batches >= 1, "LengthBucketSampler: bucket_batches must be positive, but is {}",
          options.bucket_batches);
  return {.num_samples = std::ssize(lengths),
          .draw = [=](int64_t /*epoch*/,
                      int64_t batch_size) { return draw_buckets(lengths, batch_size, options.bucket_batches); },
          .dataset_size = std::ssize(lengths),
          .checksum = checksum_of(fmt::format("buckets {}", options.bucket_batches), lengths)};
}

}  // namespace kiln::data
