#include <algorithm>
#include <vector>

#include "batch_norm/kernels.h"
#include "dispatch.h"

namespace kiln::batch_norm_kernels {
namespace {

/// Does Problem::average, and returns the number of pixels.
double average_over_ranks(const Problem& problem, std::span<double> first, std::span<double> second) {
  auto pixels = static_cast<double>(problem.pixels());
  if (problem.sum_over_ranks != nullptr) {
    std::vector<double> sums(first.begin(), first.end());
    sums.insert(sums.end(), second.begin(), second.end());
    sums.push_back(pixels);
    problem.sum_over_ranks(sums);
    std::copy_n(sums.begin(), first.size(), first.begin());
    std::copy_n(sums.begin() + std::ssize(first), second.size(), second.begin());
    pixels = sums.back();
  }
  for (size_t c = 0; c < first.size(); ++c) {
    first[c] /= pixels;
    second[c] /= pixels;
  }
  return pixels;
}

void write(const Array& array, std::span<const double> values) {
  dispatch_float(array.dtype, [&]<class T> { std::ranges::copy(values, array.write<T>()); });
}

}  // namespace

double Problem::set_statistics(std::span<const double> own_mean, std::span<const double> own_variance) const {
  const auto own_pixels = static_cast<double>(pixels());
  if (sum_over_ranks == nullptr) {
    write(mean, own_mean);
    write(variance, own_variance);
    return own_pixels;
  }
  std::vector<double> means(own_mean.size());
  std::vector<double> squares(own_mean.size());
  for (size_t c = 0; c < means.size(); ++c) {
    means[c] = own_pixels * own_mean[c];
    squares[c] = own_pixels * (own_variance[c] + (own_mean[c] * own_mean[c]));
  }
  const double population = average_over_ranks(*this, means, squares);
  for (size_t c = 0; c < means.size(); ++c) squares[c] = std::max(squares[c] - (means[c] * means[c]), 0.0);
  write(mean, means);
  write(variance, squares);
  return population;
}

void Problem::average(std::span<double> first, std::span<double> second) const {
  average_over_ranks(*this, first, second);
}

}  // namespace kiln::batch_norm_kernels
