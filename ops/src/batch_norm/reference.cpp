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

Array forward(const Problem& problem) {
  const profile::Span span({"batch_norm", "forward", "eigen"}, problem.x.shape);
  const int64_t channels = problem.channels();
  Array y = Array::channels_last(problem.x.shape, problem.x.dtype);
  if (y.numel() == 0) return y;
  if (problem.training) {
    const Table<double> x = read(problem.x, channels);
    const Row<double> mean = x.colwise().mean();
    write(problem.mean, mean);
    write(problem.variance, (x.rowwise() - mean).square().colwise().mean());
  }
  const Row<double> weight = read(problem.weight, channels);
  const Row<double> bias = read(problem.bias, channels);
  write(y, (normalized(problem).rowwise() * weight).rowwise() + bias);
  return y;
}

Gradients backward(const Problem& problem, Array dy, bool /*needs_input*/) {
  const profile::Span span({"batch_norm", "backward", "eigen"}, problem.x.shape);
  const int64_t channels = problem.channels();
  Gradients result{Array::channels_last(dy.shape, dy.dtype), filled({channels}, 0, dy.dtype),
                   filled({channels}, 0, dy.dtype)};
  if (dy.numel() == 0) return result;
  Table<double> g = read(to_channels_last(dy), channels);
  const Table<double> unit = normalized(problem);
  const Row<double> bias_gradient = g.colwise().sum();
  const Row<double> weight_gradient = (g * unit).colwise().sum();
  if (problem.training) g -= ((unit.rowwise() * weight_gradient).rowwise() + bias_gradient) / problem.pixels();
  const Row<double> scale = read(problem.weight, channels) * inverse_deviation(problem);
  write(result.input, g.rowwise() * scale);
  write(result.weight, weight_gradient);
  write(result.bias, bias_gradient);
  return result;
}

}  // namespace

const Kernel kReference{forward, backward};

}  // namespace kiln::batch_norm_kernels
