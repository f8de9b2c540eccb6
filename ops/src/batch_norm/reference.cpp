#include "array_math.h"
#include "batch_norm/kernels.h"
#include "dispatch.h"
#include "kernels/eigen_maps.h"
#include "profile.h"

namespace kiln::batch_norm_kernels {
namespace {

// Everything is worked out in double, whatever the type of the arrays.

Table<double> read(const Array& array, int64_t channels) {
  return rows_of<double>(to_dtype(array, DType::Float64), channels);
}

void write(const Array& array, const Table<double>& values) {
  dispatch_float(array.dtype, [&]<class T> { writable_rows_of<T>(array, values.cols()) = values.cast<T>(); });
}

Row<double> inverse_deviation(const Problem& problem) {
  return (read(problem.variance, problem.channels()) + problem.eps).rsqrt();
}

Table<double> normalized(const Problem& problem) {
  const Row<double> mean = read(problem.mean, problem.channels());
  return (read(problem.x, problem.channels()).rowwise() - mean).rowwise() * inverse_deviation(problem);
}

std::span<double> span_of(Row<double>& row) { return {row.data(), static_cast<size_t>(row.size())}; }

Normalized forward(const Problem& problem) {
  const profile::Span span({"batch_norm", "forward", "eigen"}, problem.x.shape);
  const int64_t channels = problem.channels();
  Array y = Array::channels_last(problem.x.shape, problem.x.dtype);
  if (channels == 0) return {y};
  double population = 0;
  if (problem.training) {
    const Table<double> x = read(problem.x, channels);
    const auto pixels = static_cast<double>(std::max<int64_t>(problem.pixels(), 1));
    Row<double> mean = x.colwise().sum() / pixels;
    Row<double> variance = (x.rowwise() - mean).square().colwise().sum() / pixels;
    population = problem.set_statistics(span_of(mean), span_of(variance));
  }
  const Row<double> weight = read(problem.weight, channels);
  const Row<double> bias = read(problem.bias, channels);
  write(y, (normalized(problem).rowwise() * weight).rowwise() + bias);
  return {y, population};
}

Gradients backward(const Problem& problem, Array dy, bool needs_input) {
  const profile::Span span({"batch_norm", "backward", "eigen"}, problem.x.shape);
  const int64_t channels = problem.channels();
  Gradients result{Array::channels_last(dy.shape, dy.dtype), filled({channels}, 0, dy.dtype),
                   filled({channels}, 0, dy.dtype)};
  if (channels == 0) return result;
  Table<double> g = read(to_channels_last(dy), channels);
  const Table<double> unit = normalized(problem);
  Row<double> plain = g.colwise().sum();
  Row<double> along_unit = (g * unit).colwise().sum();
  write(result.bias, plain);
  write(result.weight, along_unit);
  if (!needs_input) return result;
  if (problem.training) {
    problem.average(span_of(plain), span_of(along_unit));
    g -= (unit.rowwise() * along_unit).rowwise() + plain;
  }
  const Row<double> scale = read(problem.weight, channels) * inverse_deviation(problem);
  write(result.input, g.rowwise() * scale);
  return result;
}

}  // namespace

const Kernel kReference{forward, backward};

}  // namespace kiln::batch_norm_kernels
