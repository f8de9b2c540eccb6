#include "loss/cross_entropy_kernel.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "buffer.h"
#include "elementwise/loops.h"
#include "parallel.h"
#include "shapes.h"

namespace kiln {
namespace {

using elementwise::Op;

void apply(Op op, float* out, const float* in, int64_t count) {
  elementwise::loops_for(DType::Float32)[static_cast<size_t>(op)](out, in, nullptr, nullptr, count);
}

// A block of rows stays in the first-level cache, and its exponentials are one vector loop however short the rows are.
constexpr int64_t kBlockElements = 2048;
constexpr int64_t kMostBlockRows = 256;

// Setting up a vector reduction costs more than a short row.
constexpr int64_t kShortRow = 16;

float largest_of(const float* values, int64_t count) {
  float largest = values[0];
  if (count <= kShortRow) {
    for (int64_t i = 1; i < count; ++i) largest = std::max(largest, values[i]);
    return largest;
  }
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < count; ++i) largest = values[i] > largest ? values[i] : largest;
  return largest;
}

float sum_of(const float* values, int64_t count) {
  if (count <= kShortRow) return std::accumulate(values, values + count, 0.0F);
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += values[i];
  return static_cast<float>(sum);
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

  float loss(const float* logits, float largest, float log_sum) const {
    double sum = 0;
    for (size_t c = 0; c < shares.size(); ++c) sum += shares[c] * (log_sum - (logits[c] - largest));
    return static_cast<float>(sum);
  }
};

/// `work` has room for the block, and ends as its gradient if one is wanted.
double run_block(const CrossEntropyRows& job, const Smoothing& smoothing, int64_t first, int64_t rows, float* work) {
  const int64_t classes = job.classes;
  const float* logits = job.logits + (first * classes);
  std::array<float, kMostBlockRows> largest;
  std::array<float, kMostBlockRows> sums;
  std::array<float, kMostBlockRows> log_sums;
  for (int64_t row = 0; row < rows; ++row) {
    const float shift = largest[row] = largest_of(logits + (row * classes), classes);
    for (int64_t i = row * classes; i < (row + 1) * classes; ++i) work[i] = logits[i] - shift;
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
    if (job.gradient == nullptr) continue;

    const float scale = job.gradient_scale;
    const float factor = (counts ? scale * (share + smoothing.total) : 0) / sums[row];
    for (int64_t c = 0; c < classes; ++c) work[c] *= factor;
    if (!counts) continue;
    work[label] -= scale * share;
    for (size_t c = 0; c < smoothing.shares.size(); ++c) work[c] -= scale * smoothing.shares[c];
  }
  return total;
}

}  // namespace

double run_cross_entropy(const CrossEntropyRows& job) {
  const Smoothing smoothing(job);
  const int64_t block_rows = std::clamp<int64_t>(kBlockElements / job.classes, 1, kMostBlockRows);
  const int64_t block_size = block_rows * job.classes;
  std::vector<double> totals(static_cast<size_t>(ceil_div(job.rows, block_rows)));
  parallel_for(std::ssize(totals), kGrain / 4 / block_size, [&](int64_t begin, int64_t end) {
    const Buffer scratch = job.gradient == nullptr ? Buffer::floats(block_size) : Buffer();
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * block_rows;
      float* work = scratch ? scratch.data<float>() : job.gradient + (block * block_size);
      totals[block] = run_block(job, smoothing, first, std::min(block_rows, job.rows - first), work);
    }
  });
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

}  // namespace kiln
