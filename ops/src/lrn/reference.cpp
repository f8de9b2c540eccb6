#include "dispatch.h"
#include "kernels/eigen_maps.h"
#include "lrn/kernels.h"
#include "profile.h"

namespace kiln::lrn {
namespace {

template <class T>
Table<T> window_sums(const Table<T>& values, int64_t before, int64_t after) {
  Table<T> sums(values.rows(), values.cols());
  for (int64_t c = 0; c < values.cols(); ++c) {
    const int64_t first = std::max<int64_t>(c - before, 0);
    sums.col(c) = values.middleCols(first, std::min(c + after + 1, values.cols()) - first).rowwise().sum();
  }
  return sums;
}

template <class T>
Table<T> base_of(const Problem& p, const Array& x) {
  const auto share = static_cast<T>(p.alpha / static_cast<double>(p.size));
  return static_cast<T>(p.k) + (share * window_sums<T>(rows_of<T>(x, p.channels).square(), p.before(), p.after()));
}

Result forward(const Problem& p, const Array& x) {
  const profile::Span span({"lrn", "forward", "eigen"}, x.shape);
  const Array y = Array::channels_last(x.shape, x.dtype);
  dispatch_float(x.dtype, [&]<class T> {
    writable_rows_of<T>(y, p.channels) = rows_of<T>(x, p.channels) / base_of<T>(p, x).pow(static_cast<T>(p.beta));
  });
  return {y};
}

Array backward(const Problem& p, const Array& x, const Array& dy, const Array& /*workspace*/) {
  const profile::Span span({"lrn", "backward", "eigen"}, x.shape);
  Array dx = Array::channels_last(x.shape, x.dtype);
  dispatch_float(x.dtype, [&]<class T> {
    const auto in = rows_of<T>(x, p.channels);
    const Table<T> base = base_of<T>(p, x);
    const Table<T> direct = rows_of<T>(dy, p.channels) / base.pow(static_cast<T>(p.beta));
    const auto factor = static_cast<T>(2 * p.alpha * p.beta / static_cast<double>(p.size));
    // A channel lies in the windows of the channels that mirror its own window.
    writable_rows_of<T>(dx, p.channels) =
        direct - (factor * in * window_sums<T>(direct * in / base, p.after(), p.before()));
  });
  return dx;
}

}  // namespace

const Kernel kReference{forward, backward};

}  // namespace kiln::lrn
