#include "loss/cross_entropy_kernel.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "buffer.h"
#include "elementwise/loops.h"
#include "elementwise/vector_loops.h"
#include "parallel.h"
#include "shapes.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "loss/cross_entropy_kernel.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

using elementwise::Op;

void apply(Op op, float* out, const float* in, int64_t count) {
  elementwise::loops_for(DType::Float32)[static_cast<size_t>(op)](out, in, nullptr, nullptr, count);
}

// A block of rows stays in the first-level cache, and its exponentials are one vector loop however short the rows are.
constexpr int64_t kBlockElements = 2048;
constexpr int64_t kMostBlockRows = 256;

float largest_of(ConstReals values, int64_t count) {
  Vector largest = splat(values[0]);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) largest = hn::Max(largest, Whole().load(streamed(values + i)));
  float result = i == 0 ? values[0] : hn::ReduceMax(kFloats, largest);
  for (; i < count; ++i) result = std::max(result, values[i]);
  return result;
}

float sum_of(const float* values, int64_t count) {
  // Setting up a vector reduction costs more than a short row.
  constexpr int64_t kShortRow = 16;
  return count <= kShortRow ? std::accumulate(values, values + count, 0.0F)
                            : static_cast<float>(elementwise::sum_widened(values, count));
}

/// With label smoothing, every class gets a share of the target, in proportion to its weight.
struct Smoothing {
  std::vector<float> shares;
  float total = 0;

  explicit Smoothing(const CrossEntropyRows& job) {
    if (job.smoothing == 0) return;
    shares.assign(static_cast<size_t>(job.classes), job.smoothing / static_cast<float>(job.classes));
    for (int64_t c = 0; job.weights != nullptr && c < job.classes; ++c) shares[c] *= job.weights[c];
    total = sum_of(shares.data(), job.classes);
  }

  float loss(ConstReals logits, float largest, float log_sum) const {
    double sum = 0;
    for (int64_t c = 0; c < std::ssize(shares); ++c) sum += shares[c] * (log_sum - (logits[c] - largest));
    return static_cast<float>(sum);
  }
};

/// `work` has room for the block, and ends as its gradient if one is wanted.
double run_block(const CrossEntropyRows& job, const Smoothing& smoothing, int64_t first, int64_t rows, float* work) {
  const int64_t classes = job.classes;
  ConstReals logits = job.logits + (first * classes);
  std::array<float, kMostBlockRows> largest;
  std::array<float, kMostBlockRows> sums;
  std::array<float, kMostBlockRows> log_sums;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t start = row * classes;
    const Vector shift = splat(largest[row] = largest_of(logits + start, classes));
    for_each_vector(classes, [=](auto lanes, int64_t i) HWY_ATTR {
      lanes.store(hn::Sub(lanes.load(logits + start + i), shift), streamed(work + start + i));
    });
  }
  apply(Op::Exp, work, work, rows * classes);
  for (int64_t row = 0; row < rows; ++row) sums[row] = sum_of(work + (row * classes), classes);
  apply(Op::Log, log_sums.data(), sums.data(), rows);

  double total = 0;
  for (int64_t row = 0; row < rows; ++row, logits += classes, work += classes) {
    const int64_t label = job.labels[first + row];
    const bool counts = label != job.ignore_index;
    float loss = 0;
    float share = 0;
    if (counts) {
      share = (1 - job.smoothing) * (job.weights == nullptr ? 1 : job.weights[label]);
      loss = (share * (log_sums[row] - (logits[label] - largest[row]))) +
             smoothing.loss(logits, largest[row], log_sums[row]);
    }
    total += loss;
    if (job.losses != nullptr) job.losses[first + row] = loss;
    if (!job.gradient) continue;

    const float scale = job.gradient_scale;
    const float factor = (counts ? scale * (share + smoothing.total) : 0) / sums[row];
    for_each_vector(classes, [=](auto lanes, int64_t c)
                                 HWY_ATTR { lanes.store(hn::Mul(lanes.load(work + c), splat(factor)), work + c); });
    if (!counts) continue;
    work[label] -= scale * share;
    for (size_t c = 0; c < smoothing.shares.size(); ++c) work[c] -= scale * smoothing.shares[c];
  }
  return total;
}

double run_rows(const CrossEntropyRows& job) {
  const Smoothing smoothing(job);
  const int64_t block_rows = std::clamp<int64_t>(kBlockElements / job.classes, 1, kMostBlockRows);
  const int64_t block_size = block_rows * job.classes;
  std::vector<double> totals(static_cast<size_t>(ceil_div(job.rows, block_rows)));
  parallel_for(std::ssize(totals), kGrain / 4 / block_size, [&](int64_t begin, int64_t end) {
    const Buffer scratch = !job.gradient || job.gradient.is_narrow() ? Buffer::floats(block_size) : Buffer();
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * block_rows;
      float* work = scratch ? scratch.data<float>() : job.gradient.floats() + (block * block_size);
      const int64_t rows = std::min(block_rows, job.rows - first);
      totals[block] = run_block(job, smoothing, first, rows, work);
      if (job.gradient && scratch)
        elementwise::copy_reals(job.gradient + (block * block_size), work, rows * job.classes);
    }
  });
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(run_rows);

double run_cross_entropy(const CrossEntropyRows& job) { return KILN_SIMD(run_rows)(job); }

}  // namespace kiln
#endif
