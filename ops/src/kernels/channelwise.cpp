#include "kernels/channelwise.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "parallel.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/channelwise.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

// Each kernel covers `count` elements in rows of `width`, of which only the last may be short. A value for each
// channel has been repeated to fill a row.

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using channelwise::Gradient;

/// Calls `body(lanes, element, column)` for every vector.
template <class Body>
HWY_INLINE void for_each_in_rows(int64_t count, int64_t width, const Body& body) {
  for (int64_t row = 0; row < count; row += width) {
    for_each_vector(std::min(width, count - row), [&](auto lanes, int64_t i) HWY_ATTR { body(lanes, row + i, i); });
  }
}

/// Adds what `terms(lanes, element, column, first, second)` adds, for every vector, to two rows of sums.
template <class Terms>
HWY_INLINE void sum_rows(int64_t count, int64_t width, float* firsts, float* seconds, const Terms& terms) {
  const auto add = [&]<int64_t Rows>(int64_t row, int64_t length) HWY_ATTR {
    for_each_vector(length, [&](auto lanes, int64_t i) HWY_ATTR {
      Vector first = lanes.load(firsts + i);
      Vector second = lanes.load(seconds + i);
      for (int64_t r = 0; r < Rows; ++r) terms(lanes, row + (r * width) + i, i, first, second);
      lanes.store(first, firsts + i);
      lanes.store(second, seconds + i);
    });
  };
  int64_t row = 0;
  for (; row + (2 * width) <= count; row += 2 * width) add.template operator()<2>(row, width);
  for (; row < count; row += width) add.template operator()<1>(row, std::min(width, count - row));
}

void scale_add_clamp_rows(int64_t count, int64_t width, ConstReals x, const float* scale, const float* shift,
                          ConstReals residual, Clamp clamp, Reals y) {
  const Bounds bounds{splat(clamp.low), splat(clamp.high)};
  for_each_in_rows(count, width, [=](auto lanes, int64_t i, int64_t column) HWY_ATTR {
    Vector value = lanes.load(streamed(x + i));
    if (scale != nullptr) value = hn::MulAdd(value, lanes.load(scale + column), lanes.load(shift + column));
    if (residual) value = hn::Add(value, lanes.load(streamed(residual + i)));
    lanes.store(bounds.clamp(value), y + i);
  });
}

void centre_and_scale_rows(int64_t count, int64_t width, ConstReals x, const float* centre, const float* scale,
                           const float* shift, Reals y) {
  for_each_in_rows(count, width, [=](auto lanes, int64_t i, int64_t column) HWY_ATTR {
    const Vector deviation = hn::Sub(lanes.load(streamed(x + i)), lanes.load(centre + column));
    lanes.store(hn::MulAdd(deviation, lanes.load(scale + column), lanes.load(shift + column)), y + i);
  });
}

void clamp_backward_rows(int64_t count, ConstReals saved, ConstReals dy, Clamp clamp, Reals dx) {
  const Bounds bounds{splat(clamp.low), splat(clamp.high)};
  for_each_vector(count, [=](auto lanes, int64_t i) HWY_ATTR {
    lanes.store(bounds.pass(lanes.load(streamed(dy + i)), lanes.load(streamed(saved + i))), dx + i);
  });
}

void value_rows(int64_t count, int64_t width, ConstReals x, float* firsts, float* seconds) {
  sum_rows(count, width, firsts, seconds,
           [=](auto lanes, int64_t i, int64_t /*column*/, Vector& first, Vector& /*second*/)
               HWY_ATTR { first = hn::Add(first, lanes.load(x + i)); });
}

void moment_rows(int64_t count, int64_t width, ConstReals x, const float* pivot, float* firsts, float* seconds) {
  sum_rows(count, width, firsts, seconds,
           [=](auto lanes, int64_t i, int64_t column, Vector& first, Vector& second) HWY_ATTR {
             const Vector deviation = hn::Sub(lanes.load(x + i), lanes.load(pivot + column));
             first = hn::Add(first, deviation);
             second = hn::MulAdd(deviation, deviation, second);
           });
}

struct Terms {
  Vector g;
  Vector d;
};

template <class Lanes>
HWY_INLINE Terms terms_of(const Gradient& in, const Bounds& bounds, Lanes lanes, int64_t i, int64_t column) {
  const Vector x = lanes.load(streamed(in.x + i));
  const Vector unclamped = hn::MulAdd(x, lanes.load(in.scale + column), lanes.load(in.shift + column));
  return {bounds.pass(lanes.load(streamed(in.dy + i)), unclamped), hn::Sub(x, lanes.load(in.mean + column))};
}

void gradient_sum_rows(int64_t count, int64_t width, Gradient in, float* firsts, float* seconds) {
  const Bounds bounds{splat(in.clamp.low), splat(in.clamp.high)};
  sum_rows(count, width, firsts, seconds,
           [=](auto lanes, int64_t i, int64_t column, Vector& first, Vector& second) HWY_ATTR {
             const auto [g, d] = terms_of(in, bounds, lanes, i, column);
             first = hn::Add(first, g);
             second = hn::MulAdd(g, d, second);
           });
}

void input_gradient_rows(int64_t count, int64_t width, Gradient in, const float* of_g, const float* of_d,
                         const float* constant, Reals dx) {
  const Bounds bounds{splat(in.clamp.low), splat(in.clamp.high)};
  for_each_in_rows(count, width, [=](auto lanes, int64_t i, int64_t column) HWY_ATTR {
    const auto [g, d] = terms_of(in, bounds, lanes, i, column);
    const Vector rest = hn::MulAdd(d, lanes.load(of_d + column), lanes.load(constant + column));
    lanes.store(hn::MulAdd(g, lanes.load(of_g + column), rest), dx + i);
  });
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(scale_add_clamp_rows);
HWY_EXPORT(centre_and_scale_rows);
HWY_EXPORT(clamp_backward_rows);
HWY_EXPORT(value_rows);
HWY_EXPORT(moment_rows);
HWY_EXPORT(gradient_sum_rows);
HWY_EXPORT(input_gradient_rows);

namespace channelwise {
namespace {

int64_t row_width(int64_t channels) {
  constexpr int64_t kLong = 128;
  constexpr int64_t kWidestVector = 16;
  return channels >= kLong ? channels : round_up(kLong, std::lcm(channels, kWidestVector));
}

void repeat(const float* values, int64_t channels, float* row) {
  for (int64_t i = 0, width = row_width(channels); i < width; i += channels) std::copy_n(values, channels, row + i);
}

float median(float a, float b, float c) { return std::max(std::min(a, b), std::min(std::max(a, b), c)); }

/// For each channel, a finite value near the median of a few pixels.
std::vector<float> typical_values(ConstReals x, int64_t pixels, int64_t channels) {
  std::array<ConstReals, 9> samples{};
  for (int64_t i = 0; i < std::ssize(samples); ++i) samples[i] = x + (i * (pixels - 1) / 8 * channels);
  std::vector<float> values(channels);
#pragma omp simd
  for (int64_t c = 0; c < channels; ++c) {
    const auto third = [&](size_t i) { return median(samples[i][c], samples[i + 3][c], samples[i + 6][c]); };
    const float value = median(third(0), third(1), third(2));
    values[c] = std::isfinite(value) ? value : 0;
  }
  return values;
}

}  // namespace

Repeated::Repeated(const float* values, int64_t channels) : data_(values) {
  if (values == nullptr) return;
  copy_ = Buffer::floats(row_width(channels));
  repeat(values, channels, copy_.data<float>());
  data_ = copy_.data<float>();
}

ScaleAddClamp::ScaleAddClamp(int64_t channels, const float* scale, const float* shift, Clamp clamp)
    : width_(row_width(channels)), scale_(scale, channels), shift_(shift, channels), clamp_(clamp) {}

void ScaleAddClamp::operator()(ConstReals x, ConstReals residual, Reals y, int64_t count) const {
  KILN_SIMD(scale_add_clamp_rows)(count, width_, x, scale_.data(), shift_.data(), residual, clamp_, y);
}

void centre_and_scale(int64_t channels, const float* centre, const float* scale, const float* shift, ConstReals x,
                      Reals y, int64_t count) {
  KILN_SIMD(centre_and_scale_rows)(count, row_width(channels), x, Repeated(centre, channels).data(),
                                   Repeated(scale, channels).data(), Repeated(shift, channels).data(), y);
}

void clamp_backward(ConstReals saved, ConstReals dy, Clamp clamp, Reals dx, int64_t count) {
  KILN_SIMD(clamp_backward_rows)(count, saved, dy, clamp, dx);
}

Totals::Totals(int64_t channels)
    : channels_(channels), width_(row_width(channels)), recent_(Buffer::floats(2 * width_)), totals_(2 * width_) {
  std::fill_n(recent_.data<float>(), 2 * width_, 0);
}

void Totals::add(int64_t count, FunctionRef<void(int64_t, int64_t, float*, float*)> add) {
  constexpr int64_t kMostRows = 128;
  for (int64_t offset = 0; offset < count;) {
    const int64_t length = std::min(count - offset, (kMostRows - rows_in_float_) * width_);
    add(offset, length, recent_.data<float>(), recent_.data<float>() + width_);
    offset += length;
    rows_in_float_ += ceil_div(length, width_);
    if (rows_in_float_ == kMostRows) flush();
  }
}

void Totals::add_values(ConstReals x, int64_t count) {
  add(count, [&](int64_t offset, int64_t length, float* firsts, float* seconds) {
    KILN_SIMD(value_rows)(length, width_, x + offset, firsts, seconds);
  });
}

void Totals::flush() {
  std::transform(totals_.begin(), totals_.end(), recent_.data<float>(), totals_.begin(), std::plus());
  std::fill_n(recent_.data<float>(), 2 * width_, 0);
  rows_in_float_ = 0;
}

Sums Totals::result() {
  flush();
  Sums result{std::vector<double>(channels_), std::vector<double>(channels_)};
  for (int64_t start = 0; start < 2 * width_; start += channels_) {
    auto& sums = start < width_ ? result.first : result.second;
    std::transform(sums.begin(), sums.end(), totals_.begin() + start, sums.begin(), std::plus());
  }
  return result;
}

SharedTotals::SharedTotals(int64_t channels) : channels_(channels), parts_(available_threads()) {}

Totals& SharedTotals::of(int64_t part) {
  auto& totals = parts_.at(part);
  if (!totals) totals = std::make_unique<Totals>(channels_);
  return *totals;
}

Sums SharedTotals::result() {
  Sums all{std::vector<double>(channels_), std::vector<double>(channels_)};
  for (const auto& totals : parts_) {
    if (!totals) continue;
    const Sums sums = totals->result();
    std::ranges::transform(all.first, sums.first, all.first.begin(), std::plus());
    std::ranges::transform(all.second, sums.second, all.second.begin(), std::plus());
  }
  return all;
}

Moments::Moments(int64_t channels) : channels_(channels), shares_(available_threads()) {}

void Moments::add(int64_t part, ConstReals x, int64_t count) {
  auto& share = shares_.at(part);
  const int64_t pixels = count / channels_;
  const int64_t width = row_width(channels_);
  if (!share) {
    // Squares are taken about a typical value, so one pass is accurate however large the mean.
    share = std::make_unique<Share>(
        Share{Repeated(typical_values(x, pixels, channels_).data(), channels_), Totals(channels_)});
  }
  share->pixels += pixels;
  share->totals.add(count, [&](int64_t offset, int64_t length, float* firsts, float* seconds) {
    KILN_SIMD(moment_rows)(length, width, x + offset, share->pivot.data(), firsts, seconds);
  });
}

void Moments::reset() {
  for (auto& share : shares_) share.reset();
}

Sums Moments::result() {
  Sums all{std::vector<double>(channels_), std::vector<double>(channels_)};
  double count = 0;
  for (const auto& share : shares_) {
    if (!share) continue;
    const Sums sums = share->totals.result();
    const auto added = static_cast<double>(share->pixels);
    const double weight = added / (count + added);
    for (int64_t c = 0; c < channels_; ++c) {
      const double offset = sums.first[c] / added;
      const double mean = share->pivot.data()[c] + offset;
      const double variance = std::max((sums.second[c] / added) - (offset * offset), 0.0);
      const double apart = mean - all.first[c];
      all.first[c] = ((1 - weight) * all.first[c]) + (weight * mean);
      all.second[c] = ((1 - weight) * (all.second[c] + (weight * apart * apart))) + (weight * variance);
    }
    count += added;
  }
  return all;
}

GradientTerms::GradientTerms(int64_t channels, const Gradient& gradient)
    : width_(row_width(channels)),
      gradient_(gradient),
      mean_(gradient.mean, channels),
      scale_(gradient.scale, channels),
      shift_(gradient.shift, channels) {}

Gradient GradientTerms::from(int64_t first) const {
  return {gradient_.x + first, gradient_.dy + first, mean_.data(), scale_.data(), shift_.data(), gradient_.clamp};
}

void GradientTerms::add_sums(int64_t first, int64_t count, Totals& totals) const {
  totals.add(count, [&](int64_t offset, int64_t length, float* firsts, float* seconds) {
    KILN_SIMD(gradient_sum_rows)(length, width_, from(first + offset), firsts, seconds);
  });
}

void GradientTerms::combine(int64_t first, int64_t count, const std::array<Repeated, 3>& factors, Reals dx) const {
  KILN_SIMD(input_gradient_rows)(count, width_, from(first), factors[0].data(), factors[1].data(), factors[2].data(),
                                 dx);
}

}  // namespace channelwise
}  // namespace kiln
#endif
