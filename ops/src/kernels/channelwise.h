#pragma once

#include <kiln/function_ref.h>

#include <array>
#include <vector>

#include "buffer.h"
#include "kernels/clamp.h"
#include "reals.h"
#include "shapes.h"

/// The vector kernels of fused batch norm. Each runs on the calling thread over `count` elements of whole
/// channels-last pixels, so that a convolution can call it on the part of an image that is in the cache.
namespace kiln::channelwise {

/// A value for each channel, repeated to fill a row that is long enough for vectors however few the channels.
class Repeated {
 public:
  /// Null stays null.
  Repeated(const float* values, int64_t channels);
  const float* data() const { return data_; }

 private:
  Buffer copy_;
  const float* data_;
};

/// y = clamp(x * scale + shift + residual), which may be x itself. `scale` with `shift`, and `residual`, may be null.
class ScaleAddClamp {
 public:
  ScaleAddClamp(int64_t channels, const float* scale, const float* shift, Clamp clamp);
  void operator()(ConstReals x, ConstReals residual, Reals y, int64_t count) const;

 private:
  int64_t width_;
  Repeated scale_;
  Repeated shift_;
  Clamp clamp_;
};

/// y = (x - centre) * scale + shift. Unlike x * scale + shift, it keeps a spread that is small beside the mean.
void centre_and_scale(int64_t channels, const float* centre, const float* scale, const float* shift, ConstReals x,
                      Reals y, int64_t count);

/// `saved` is the clamp's input or its output.
void clamp_backward(ConstReals saved, ConstReals dy, Clamp clamp, Reals dx, int64_t count);

/// Two numbers for each channel.
struct Sums {
  std::vector<double> first;
  std::vector<double> second;
};

/// One thread's running Sums: in float over a few rows, and in double from there.
class Totals {
 public:
  explicit Totals(int64_t channels);

  /// Calls `add(offset, count, firsts, seconds)`, which adds to two rows, for stretches that cover `count` elements.
  void add(int64_t count, FunctionRef<void(int64_t, int64_t, float*, float*)> add);
  /// Adds to the first of the sums.
  void add_values(ConstReals x, int64_t count);
  Sums result();

 private:
  void flush();

  int64_t channels_;
  int64_t width_;
  int64_t rows_in_float_ = 0;
  Buffer recent_;
  std::vector<double> totals_;
};

/// Totals for each part of a Partition.
class SharedTotals {
 public:
  explicit SharedTotals(int64_t channels);

  Totals& of(int64_t part);
  Sums result();

 private:
  int64_t channels_;
  std::vector<std::unique_ptr<Totals>> parts_;
};

/// The mean and the biased variance of each channel, gathered by the parts of a Partition.
class Moments {
 public:
  explicit Moments(int64_t channels);

  void add(int64_t part, ConstReals x, int64_t count);
  /// Forgets what was added.
  void reset();
  Sums result();

 private:
  struct Share {
    Repeated pivot;
    Totals totals;
    int64_t pixels = 0;
  };

  int64_t channels_;
  std::vector<std::unique_ptr<Share>> shares_;
};

/// What batch norm's backward starts from: g, which is dy through clamp(x * scale + shift), and d = x - mean.
struct Gradient {
  ConstReals x;
  ConstReals dy;
  const float* mean;
  const float* scale;
  const float* shift;
  Clamp clamp;
};

class GradientTerms {
 public:
  GradientTerms(int64_t channels, const Gradient& gradient);

  /// Adds g and g * d, from element `first` on.
  void add_sums(int64_t first, int64_t count, Totals& totals) const;
  /// dx = g * of_g + d * of_d + constant, with the three factors in that order.
  void combine(int64_t first, int64_t count, const std::array<Repeated, 3>& factors, Reals dx) const;

 private:
  Gradient from(int64_t first) const;

  int64_t width_;
  Gradient gradient_;
  Repeated mean_;
  Repeated scale_;
  Repeated shift_;
};

}  // namespace kiln::channelwise
