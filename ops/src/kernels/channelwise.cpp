#include "kernels/channelwise.h"

#include <numeric>

#include "parallel.h"
#include "profile.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/channelwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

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

void scale_add_clamp_rows(int64_t count, int64_t width, const float* x, const float* scale, const float* shift,
                          const float* residual, Clamp clamp, float* y) {
  const Bounds bounds{splat(clamp.low), splat(clamp.high)};
  for_each_in_rows(count, width, [=](auto lanes, int64_t i, int64_t column) HWY_ATTR {
    Vector value = lanes.load(x + i);
    if (scale != nullptr) value = hn::MulAdd(value, lanes.load(scale + column), lanes.load(shift + column));
    if (residual != nullptr) value = hn::Add(value, lanes.load(residual + i));
    lanes.store(bounds.clamp(value), y + i);
  });
}

void clamp_backward_rows(int64_t count, const float* saved, const float* dy, Clamp clamp, float* dx) {
  const Bounds bounds{splat(clamp.low), splat(clamp.high)};
  for_each_vector(count, [=](auto lanes, int64_t i)
                             HWY_ATTR { lanes.store(bounds.pass(lanes.load(dy + i), lanes.load(saved + i)), dx + i); });
}

void moment_rows(int64_t count, int64_t width, const float* x, const float* pivot, float* firsts, float* seconds) {
  sum_rows(count, width, firsts, seconds,
           [=](auto lanes, int64_t i, int64_t column, Vector& first, Vector& second) HWY_ATTR {
             const Vector deviation = hn::Sub(lanes.load(x + i), lanes.load(pivot + column));
             first = hn::Add(first, deviation);
             second = hn::MulAdd(deviation, deviation, second);
           });
}

struct GradientTerms {
  Vector g;
  Vector d;
};

template <class Lanes>
HWY_INLINE GradientTerms terms_of(const Gradient& in, const Bounds& bounds, Lanes lanes, int64_t i, int64_t column) {
  const Vector x = lanes.load(in.x + i);
  const Vector unclamped = hn::MulAdd(x, lanes.load(in.scale + column), lanes.load(in.shift + column));
  return {bounds.pass(lanes.load(in.dy + i), unclamped), hn::Sub(x, lanes.load(in.mean + column))};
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
                         const float* constant, float* dx) {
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
HWY_EXPORT(clamp_backward_rows);
HWY_EXPORT(moment_rows);
HWY_EXPORT(gradient_sum_rows);
HWY_EXPORT(input_gradient_rows);

namespace channelwise {
namespace {

/// An array cut into rows of whole pixels that are long enough for vectors, however few its channels.
class Rows {
 public:
  Rows(int64_t count, int64_t channels) : count_(count), channels_(channels), width_(channels) {
    constexpr int64_t kLong = 128;
    constexpr int64_t kWidestVector = 16;
    if (channels < kLong) width_ = round_up(kLong, std::lcm(channels, kWidestVector));
  }

  int64_t width() const { return width_; }

  /// A value for each channel, repeated to fill a row for as long as this object lives. Null stays null.
  const float* repeated(const float* values) {
    if (values == nullptr || width_ == channels_) return values;
    auto* row = rows_.emplace_back(Buffer::floats(width_)).data<float>();
    for (int64_t i = 0; i < width_; i += channels_) std::copy_n(values, channels_, row + i);
    return row;
  }

  Gradient repeated(Gradient in) {
    return {in.x, in.dy, repeated(in.mean), repeated(in.scale), repeated(in.shift), in.clamp};
  }

  /// Calls `body(first element, count)` on all threads.
  void for_each(FunctionRef<void(int64_t, int64_t)> body) const {
    partition().run([&](int64_t /*part*/, int64_t begin, int64_t end) {
      body(begin * width_, std::min(count_, end * width_) - (begin * width_));
    });
  }

  /// The totals of what `add(first element, count, firsts, seconds)` adds to two rows.
  Sums sum(FunctionRef<void(int64_t, int64_t, float*, float*)> add) const {
    constexpr int64_t kRowsInFloat = 128;  // Longer sums go on in double.
    const Partition parts = partition();
    std::vector<double> totals(parts.parts() * 2 * width_);
    parts.run([&](int64_t part, int64_t begin, int64_t end) {
      const Buffer buffer = Buffer::floats(2 * width_);
      auto* sums = buffer.data<float>();
      double* total = &totals[part * 2 * width_];
      for (int64_t row = begin; row < end; row += kRowsInFloat) {
        std::fill_n(sums, 2 * width_, 0);
        add(row * width_, std::min(count_, std::min(end, row + kRowsInFloat) * width_) - (row * width_), sums,
            sums + width_);
        std::transform(total, total + (2 * width_), sums, total, std::plus());
      }
    });
    Sums result{std::vector<double>(channels_), std::vector<double>(channels_)};
    for (int64_t start = 0; start < std::ssize(totals); start += channels_) {
      auto& sums = start / width_ % 2 == 0 ? result.first : result.second;
      std::transform(sums.begin(), sums.end(), totals.begin() + start, sums.begin(), std::plus());
    }
    return result;
  }

 private:
  Partition partition() const { return {ceil_div(count_, width_), kGrain / width_}; }

  int64_t count_;
  int64_t channels_;
  int64_t width_;
  std::vector<Buffer> rows_;
};

Gradient from_element(Gradient in, int64_t first) {
  in.x += first;
  in.dy += first;
  return in;
}

}  // namespace

void scale_add_clamp(const Array& x, const Array& scale, const Array& shift, const Array& residual, Clamp clamp,
                     const Array& y) {
  const auto* in = x.read<float>();
  const auto* added = residual.read<float>();
  auto* out = y.write<float>();
  const profile::Span span({scale.defined() ? "batch_norm" : "activation", "forward", "kiln:fused"}, x.shape);
  Rows rows(x.numel(), scale.defined() ? scale.numel() : 1);
  const float* scales = rows.repeated(scale.read<float>());
  const float* shifts = rows.repeated(shift.read<float>());
  rows.for_each([&](int64_t first, int64_t count) {
    KILN_SIMD(scale_add_clamp_rows)(count, rows.width(), in + first, scales, shifts,
                                    added == nullptr ? nullptr : added + first, clamp, out + first);
  });
}

void clamp_backward(const Array& saved, const Array& dy, Clamp clamp, const Array& dx) {
  const auto* values = saved.read<float>();
  const auto* in = dy.read<float>();
  auto* out = dx.write<float>();
  const profile::Span span({"activation", "backward", "kiln:fused"}, dy.shape);
  Rows(dy.numel(), 1).for_each([&](int64_t first, int64_t count) {
    KILN_SIMD(clamp_backward_rows)(count, values + first, in + first, clamp, out + first);
  });
}

Sums moments(const Array& x) {
  const auto* in = x.read<float>();
  const profile::Span span({"batch_norm", "forward", "kiln:statistics"}, x.shape);
  const int64_t channels = x.shape[1];
  const int64_t pixels = x.numel() / channels;
  // Squares are taken about the mean of a few pixels, so one pass is accurate however large the true mean.
  constexpr int64_t kSamples = 8;
  std::vector<float> pivot(channels);
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const float* pixel = in + (sample * (pixels - 1) / (kSamples - 1) * channels);
    for (int64_t c = 0; c < channels; ++c) pivot[c] += pixel[c] / kSamples;
  }
  for (float& value : pivot) value = std::isfinite(value) ? value : 0;

  Rows rows(x.numel(), channels);
  const float* pivots = rows.repeated(pivot.data());
  Sums sums = rows.sum([&](int64_t first, int64_t count, float* firsts, float* seconds) {
    KILN_SIMD(moment_rows)(count, rows.width(), in + first, pivots, firsts, seconds);
  });
  for (int64_t c = 0; c < channels; ++c) {
    const double offset = sums.first[c] / static_cast<double>(pixels);
    sums.first[c] = pivot[c] + offset;
    sums.second[c] = std::max((sums.second[c] / static_cast<double>(pixels)) - (offset * offset), 0.0);
  }
  return sums;
}

Sums gradient_sums(const Shape& shape, const Gradient& gradient) {
  const profile::Span span({"batch_norm", "backward", "kiln:sums"}, shape);
  Rows rows(shape.numel(), shape[1]);
  const Gradient in = rows.repeated(gradient);
  return rows.sum([&](int64_t first, int64_t count, float* firsts, float* seconds) {
    KILN_SIMD(gradient_sum_rows)(count, rows.width(), from_element(in, first), firsts, seconds);
  });
}

void input_gradient(const Shape& shape, const Gradient& gradient, const float* of_g, const float* of_d,
                    const float* constant, float* dx) {
  const profile::Span span({"batch_norm", "backward", "kiln:fused"}, shape);
  Rows rows(shape.numel(), shape[1]);
  const Gradient in = rows.repeated(gradient);
  const std::array factors{rows.repeated(of_g), rows.repeated(of_d), rows.repeated(constant)};
  rows.for_each([&](int64_t first, int64_t count) {
    KILN_SIMD(input_gradient_rows)(count, rows.width(), from_element(in, first), factors[0], factors[1], factors[2],
                                   dx + first);
  });
}

}  // namespace channelwise
}  // namespace kiln
#endif
