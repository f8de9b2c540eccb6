#include "resize/grid_kernels.h"

#include <algorithm>
#include <vector>

#include "parallel.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "resize/grid_kernels.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

using grid::Outside;
using grid::Pass;

/// Each tap's weight as a polynomial in the distance from the pixel before the point, the constant first.
using Polynomials = std::array<std::array<double, 4>, 4>;

Polynomials polynomials(int64_t taps, int64_t order) {
  constexpr double kA = -0.75;  // PyTorch's constant for Keys's cubic convolution.
  constexpr Polynomials kCubic{
      {{0, kA, -2 * kA, kA}, {1, 0, -kA - 3, kA + 2}, {0, -kA, (2 * kA) + 3, -kA - 2}, {0, 0, kA, -kA}}};
  Polynomials all = taps == 4 ? kCubic : (taps == 2 ? Polynomials{{{1, -1}, {0, 1}}} : Polynomials{{{1}}});
  for (auto& p : all) {
    for (int64_t i = 0; i < order; ++i) p = {p[1], 2 * p[2], 3 * p[3], 0};
  }
  return all;
}

/// Takes one vector of points at a time. It finds their corners, which are the pixels that each reads, and then goes
/// through the channels. A `Rank` or `Taps` of 0 is known only at run time.
template <class T, int64_t Rank = 0, int64_t Taps = 0>
class Sampler {
 public:
  explicit Sampler(const grid::Task& task)
      : task_(task),
        s_(task.sampling),
        image_(reinterpret_cast<T*>(task.image)),
        samples_(reinterpret_cast<T*>(task.samples)),
        zeros_(s_.channels) {
    for (int64_t axis = 0; axis < rank(); ++axis) {
      for (int64_t raised = 0; raised < 2; ++raised) {
        const Polynomials wide = polynomials(taps(), s_.orders[axis] + raised);
        for (int64_t tap = 0; tap < 4; ++tap) std::ranges::copy(wide[tap], coefficients_[raised][axis][tap]);
      }
    }
  }

  void run() {
    for (first_ = task_.first_point; first_ < task_.last_point; first_ += kWidth) {
      count_ = std::min(kWidth, task_.last_point - first_);
      for (int64_t axis = 0; axis < rank(); ++axis) find_taps(axis);
      find_corners();
      if (task_.pass == Pass::Points) {
        write_slopes();
        continue;
      }
      find_weights(-1);
      if (task_.pass == Pass::Samples) s_.is_channels_last() ? sample_pixels() : sample_planes();
      if (task_.pass == Pass::Image) s_.is_channels_last() ? add_to_pixels() : add_to_planes();
    }
  }

 private:
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  using Index = hwy::MakeSigned<T>;
  static constexpr D kD{};
  static constexpr hn::RebindToSigned<D> kIndices{};
  static constexpr int64_t kWidth = hn::MaxLanes(kD);
  static constexpr int64_t kMostCorners = 16;

  HWY_INLINE int64_t rank() const { return Rank == 0 ? s_.rank : Rank; }
  HWY_INLINE int64_t taps() const { return Taps == 0 ? s_.taps : Taps; }
  HWY_INLINE int64_t corners() const { return taps() * taps() * (rank() == 3 ? taps() : 1); }
  static HWY_INLINE V all(double value) { return hn::Set(kD, static_cast<T>(value)); }

  /// Brings a position into the image, unless that has zeros around it. `gain` is its derivative.
  HWY_INLINE V confined(V position, double size, V& gain) const {
    if (s_.outside == Outside::Zeros) return position;
    const double low = s_.align_corners ? 0 : -0.5;
    if (const double span = size - 1 - (2 * low); s_.outside == Outside::Reflection && span > 0) {
      const V offset = hn::Sub(position, all(low));
      const V distance = hn::Abs(offset);
      const V out = hn::NegMulAdd(hn::Floor(hn::Div(distance, all(2 * span))), all(2 * span), distance);
      const V back = hn::Sub(all(2 * span), out);
      const auto returns = hn::Gt(out, back);
      gain = hn::IfThenElse(hn::Xor(returns, hn::Lt(offset, all(0))), hn::Neg(gain), gain);
      position = hn::Add(hn::IfThenElse(returns, back, out), all(low));
    }
    const auto is_past_start = hn::Gt(position, all(0));
    gain = hn::IfThenElseZero(hn::And(is_past_start, hn::Lt(position, all(size - 1))), gain);
    return hn::Min(hn::IfThenElseZero(is_past_start, position), all(size - 1));
  }

  HWY_INLINE V coordinates(int64_t axis) const {
    const int64_t step = task_.grid_strides[1];
    const int64_t across = task_.grid_strides[2];
    const T* points = reinterpret_cast<const T*>(task_.grid) + (first_ * step);
    if (step == 1) return load(points + (axis * across));
    V pair[2];
    if (rank() == 2 && step == 2 && across == 1 && count_ == kWidth) {
      hn::LoadInterleaved2(kD, points, pair[0], pair[1]);
      return pair[axis];
    }
    HWY_ALIGN T values[kWidth] = {};
    for (int64_t i = 0; i < count_; ++i) values[i] = points[(i * step) + (axis * across)];
    return hn::Load(kD, values);
  }

  HWY_INLINE void find_taps(int64_t axis) {
    const auto size = static_cast<double>(s_.sizes[axis]);
    V gain = all((s_.align_corners ? size - 1 : size) / 2);
    V position = hn::MulSub(hn::Add(coordinates(axis), all(1)), gain, all(s_.align_corners ? 0 : 0.5));
    // A cubic confines each of its taps instead.
    if (taps() < 4) position = confined(position, size, gain);
    const V before = taps() == 1 ? hn::Round(position) : hn::Floor(position);
    const V distance = hn::Sub(position, before);
    V factor = all(1);
    for (int64_t i = 0; i < s_.orders[axis]; ++i) factor = hn::Mul(factor, gain);
    for (int64_t tap = 0; tap < taps(); ++tap) {
      V place = hn::Add(before, all(static_cast<double>(taps() == 4 ? tap - 1 : tap)));
      if (V unused = gain; taps() == 4) place = confined(place, size, unused);
      const auto is_inside = hn::And(hn::Ge(place, all(0)), hn::Le(place, all(size - 1)));
      // The last pixel of a long axis may have been rounded up.
      taps_[axis][tap] = hn::Min(hn::ConvertTo(kIndices, hn::IfThenElse(is_inside, place, all(-1))),
                                 hn::Set(kIndices, static_cast<Index>(s_.sizes[axis] - 1)));
      for (int64_t raised = 0; raised < (task_.pass == Pass::Points ? 2 : 1); ++raised) {
        const T* coefficients = coefficients_[raised][axis][tap];
        V weight = hn::Set(kD, coefficients[taps() - 1]);
        for (int64_t i = taps() - 2; i >= 0; --i) weight = hn::MulAdd(weight, distance, hn::Set(kD, coefficients[i]));
        tap_weights_[raised][axis][tap] = hn::Mul(weight, raised == 0 ? factor : hn::Mul(factor, gain));
      }
    }
  }

  /// Each corner's pixel, or a negative number outside the image.
  HWY_INLINE void find_corners() {
    hn::Store(hn::Zero(kIndices), kIndices, pixels_[0]);
    for (int64_t axis = rank() - 1, found = 1; axis >= 0; --axis, found *= taps()) {
      const auto size = hn::Set(kIndices, static_cast<Index>(s_.sizes[axis]));
      for (int64_t corner = found - 1; corner >= 0; --corner) {
        const auto outer = hn::Load(kIndices, pixels_[corner]);
        for (int64_t tap = 0; tap < taps(); ++tap) {
          const auto outside = hn::BroadcastSignBit(hn::Or(outer, taps_[axis][tap]));
          hn::Store(hn::Or(hn::Add(hn::Mul(outer, size), taps_[axis][tap]), outside), kIndices,
                    pixels_[(corner * taps()) + tap]);
        }
      }
    }
  }

  /// Each corner's weight, or its slope along the axis `along`.
  HWY_INLINE void find_weights(int64_t along) {
    hn::Store(all(1), kD, weights_[0]);
    for (int64_t axis = rank() - 1, found = 1; axis >= 0; --axis, found *= taps()) {
      const V* of_taps = tap_weights_[axis == along ? 1 : 0][axis];
      for (int64_t corner = found - 1; corner >= 0; --corner) {
        const V outer = hn::Load(kD, weights_[corner]);
        for (int64_t tap = 0; tap < taps(); ++tap)
          hn::Store(hn::Mul(outer, of_taps[tap]), kD, weights_[(corner * taps()) + tap]);
      }
    }
  }

  // Contiguous arrays.

  HWY_INLINE V load(const T* from) const {
    return count_ == kWidth ? hn::LoadU(kD, from) : hn::LoadN(kD, from, static_cast<size_t>(count_));
  }
  HWY_INLINE T* plane(int64_t channel) const { return image_ + (channel * volume(s_.sizes)); }
  HWY_INLINE T* samples_in(int64_t channel) const { return samples_ + (channel * s_.points) + first_; }
  HWY_INLINE V gather(int64_t channel, int64_t corner) const {
    const auto pixels = hn::Load(kIndices, pixels_[corner]);
    const auto is_inside = hn::RebindMask(kD, hn::Ge(pixels, hn::Zero(kIndices)));
    return hn::MaskedGatherIndex(is_inside, kD, plane(channel), pixels);
  }

  void sample_planes() const {
    for (int64_t c = 0; c < s_.channels; ++c) {
      V sum = all(0);
      for (int64_t k = 0; k < corners(); ++k) sum = hn::MulAdd(gather(c, k), hn::Load(kD, weights_[k]), sum);
      count_ == kWidth ? hn::StoreU(sum, kD, samples_in(c)) : hn::StoreN(sum, kD, samples_in(c), count_);
    }
  }

  void add_to_planes() const {
    HWY_ALIGN T terms[kWidth];
    for (int64_t c = task_.first_channel; c < task_.last_channel; ++c) {
      T* to = plane(c);
      const V upstream = load(samples_in(c));
      for (int64_t k = 0; k < corners(); ++k) {
        hn::Store(hn::Mul(upstream, hn::Load(kD, weights_[k])), kD, terms);
        for (int64_t i = 0, count = count_; i < count; ++i) {
          if (pixels_[k][i] >= 0) to[pixels_[k][i]] += terms[i];
        }
      }
    }
  }

  // Channels-last arrays.

  HWY_INLINE T* pixel(int64_t corner, int64_t point) {
    return pixels_[corner][point] < 0 ? zeros_.data() : image_ + (pixels_[corner][point] * s_.channels);
  }
  HWY_INLINE T* sample(int64_t point) const { return samples_ + ((first_ + point) * s_.channels); }
  template <class Body>
  HWY_INLINE void for_each_channel(const Body& body) const {
    int64_t c = task_.first_channel;
    const int64_t last = task_.last_channel;
    for (; c + kWidth <= last; c += kWidth) body(Whole(), c);
    if (c < last) body(Part{static_cast<size_t>(last - c)}, c);
  }

  void sample_pixels() {
    const T* from[kMostCorners];
    for (int64_t i = 0; i < count_; ++i) {
      for (int64_t k = 0; k < corners(); ++k) from[k] = pixel(k, i);
      for_each_channel([&, to = sample(i)](auto lanes, int64_t c) HWY_ATTR {
        V sum = all(0);
        for (int64_t k = 0; k < corners(); ++k)
          sum = hn::MulAdd(lanes.load(kD, from[k] + c), hn::Set(kD, weights_[k][i]), sum);
        lanes.store(kD, sum, to + c);
      });
    }
  }

  void add_to_pixels() {
    for (int64_t i = 0; i < count_; ++i) {
      for (int64_t k = 0; k < corners(); ++k) {
        if (pixels_[k][i] < 0) continue;
        const V weight = hn::Set(kD, weights_[k][i]);
        for_each_channel([weight, from = sample(i), to = pixel(k, i)](auto lanes, int64_t c) HWY_ATTR {
          lanes.store(kD, hn::MulAdd(lanes.load(kD, from + c), weight, lanes.load(kD, to + c)), to + c);
        });
      }
    }
  }

  /// For each point, the product of one corner's channels with those of the point's sample.
  HWY_INLINE V product(int64_t corner) {
    V sum = all(0);
    if (!s_.is_channels_last()) {
      for (int64_t c = 0; c < s_.channels; ++c) sum = hn::MulAdd(gather(c, corner), load(samples_in(c)), sum);
      return sum;
    }
    HWY_ALIGN T products[kWidth] = {};
    for (int64_t i = 0; i < count_; ++i) {
      sum = all(0);
      for_each_channel([&sum, a = sample(i), b = pixel(corner, i)](auto lanes, int64_t c)
                           HWY_ATTR { sum = hn::MulAdd(lanes.load(kD, a + c), lanes.load(kD, b + c), sum); });
      products[i] = hn::ReduceSum(kD, sum);
    }
    return hn::Load(kD, products);
  }

  void write_slopes() {
    V products[kMostCorners];
    for (int64_t k = 0; k < corners(); ++k) products[k] = product(k);
    const int64_t step = task_.slope_strides[1];
    for (int64_t axis = 0; axis < rank(); ++axis) {
      find_weights(axis);
      V sum = all(0);
      for (int64_t k = 0; k < corners(); ++k) sum = hn::MulAdd(products[k], hn::Load(kD, weights_[k]), sum);
      HWY_ALIGN T slopes[kWidth];
      hn::Store(sum, kD, slopes);
      T* to = reinterpret_cast<T*>(task_.slopes) + (first_ * step) + (axis * task_.slope_strides[2]);
      for (int64_t i = 0; i < count_; ++i) to[i * step] = slopes[i];
    }
  }

  hn::Vec<decltype(kIndices)> taps_[3][4];  ///< -1 outside the image.
  V tap_weights_[2][3][4];                  ///< And, second, their slopes.
  HWY_ALIGN Index pixels_[kMostCorners][kWidth];
  HWY_ALIGN T weights_[kMostCorners][kWidth];
  T coefficients_[2][3][4][4];
  const grid::Task& task_;
  const grid::Sampling s_;
  T* image_;
  T* samples_;
  std::vector<T> zeros_;
  int64_t first_ = 0;
  int64_t count_ = 0;
};

void run_grid_task(const grid::Task& task) {
  if (task.is_double) return Sampler<double>(task).run();
  if (task.sampling.rank == 3 || task.sampling.taps == 4) return Sampler<float>(task).run();
  task.sampling.taps == 1 ? Sampler<float, 2, 1>(task).run() : Sampler<float, 2, 2>(task).run();
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(run_grid_task);

void grid::run(const Sampling& s, Pass pass, const Array& grid, const Array& image, const Array& samples,
               const Array& slopes) {
  const auto bytes_of = [](const Array& array, bool is_written) {
    return is_written ? array.write_bytes() : const_cast<std::byte*>(array.read_bytes());
  };
  const Task whole{s,
                   pass,
                   grid.dtype == DType::Float64,
                   grid.read_bytes(),
                   bytes_of(image, pass == Pass::Image),
                   bytes_of(samples, pass == Pass::Samples),
                   slopes.write_bytes(),
                   grid.strides,
                   slopes.strides,
                   0,
                   s.points,
                   0,
                   s.channels};
  const auto size = static_cast<int64_t>(size_of(grid.dtype));
  // Points may add to the same pixel. So there threads share out the channels, and each sum keeps its order.
  const bool by_channels = pass == Pass::Image;
  const int64_t unit = by_channels ? (s.is_channels_last() ? 16 : 1) : 64;
  const int64_t length = by_channels ? s.channels : s.points;
  const int64_t units = ceil_div(length, unit);
  const int64_t work = 4 * unit * std::max<int64_t>(by_channels ? s.points : s.channels, 1);
  parallel_for(grid.shape[0] * units, kGrain / work, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin / units; n * units < end; ++n) {
      Task task = whole;
      task.grid += n * grid.strides[0] * size;
      task.image += n * s.channels * volume(s.sizes) * size;
      task.samples += n * s.channels * s.points * size;
      if (slopes.defined()) task.slopes += n * slopes.strides[0] * size;
      (by_channels ? task.first_channel : task.first_point) = std::max<int64_t>(begin - (n * units), 0) * unit;
      (by_channels ? task.last_channel : task.last_point) = std::min((end - (n * units)) * unit, length);
      KILN_SIMD(run_grid_task)(task);
    }
  });
}

}  // namespace kiln
#endif
