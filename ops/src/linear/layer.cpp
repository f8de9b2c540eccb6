// The three passes of a dense layer, on the kernels that suit its sizes.

#include "array_math.h"
#include "fusion/pixel_reader.h"
#include "kernels/arguments.h"
#include "kernels/pairs.h"
#include "linear/product.h"

namespace kiln::product {
namespace {

Array as_matrix(const Array& pixels) {
  const int64_t channels = pixels.shape[1];
  return pixels.as_strided({pixels.numel() / channels, channels}, {channels, 1}, pixels.offset);
}

Array as_pixels(Array matrix, const Shape& shape) {
  return {std::move(matrix.storage), matrix.dtype, shape, channels_last_strides(shape)};
}

Array plain_product(Purpose purpose, const Array& a, const Array& b, DType dtype) {
  return onednn(purpose, a, b, {}, fusion::PostOps({}), dtype);
}

/// Activations as a matrix in memory, of the type that the route multiplies.
Array factor_of(const Layer& layer, const Array& pixels, bool is_forward) {
  if (layer.narrows && layer.route == Route::Library) return as_matrix(fusion::in_bfloat16(pixels, is_forward));
  return as_matrix(widened(fusion::in_memory(pixels, is_forward)));
}

/// `rows` times a matrix in either order.
Array few_rows_product(const char* direction, const Array& rows, const Array& weight, const Array& bias) {
  const Array matrix = widened(weight);
  return matrix.is_contiguous() ? times(direction, rows, matrix, bias)
                                : times_transposed(direction, rows, matrix.transpose(0, 1), bias);
}

}  // namespace

Route route_for(int64_t rows, int64_t inputs, int64_t outputs, bool narrows) {
  if (rows < kRowsThatRepayACopy && rows * (inputs + outputs) <= inputs * outputs) return Route::FewRows;
  if (narrows && !gemm::has_fast_pairs()) return Route::Library;
  // Beside the sums of its gradient, and a band. Each thread's sums are a cost that the rows must repay.
  constexpr int64_t kMostCachedWeights = 131072;
  constexpr int64_t kWeightsThatARowRepays = 192;
  return inputs * outputs <= std::min(kMostCachedWeights, rows * kWeightsThatARowRepays) ? Route::Bands
                                                                                         : Route::Library;
}

bool is_worth_rounding(int64_t inputs, int64_t outputs) {
  constexpr int64_t kProductsOfAValue = 48;
  return inputs * outputs >= kProductsOfAValue * (inputs + outputs);
}

bool gains_from_bfloat16(int64_t rows, int64_t inputs, int64_t outputs) {
  constexpr int64_t kFewestRows = 32;
  constexpr double kFewestProducts = 4e6;
  return rows >= kFewestRows && is_worth_rounding(inputs, outputs) &&
         static_cast<double>(rows) * static_cast<double>(inputs * outputs) >= kFewestProducts;
}

Array forward(const Layer& layer, const Array& x, const Array& weight, const Array& bias,
              const fusion::Epilogue& epilogue) {
  if (layer.route == Route::Bands) return bands_forward(layer, x, weight, bias, epilogue);
  const Array rows = factor_of(layer, x, /*is_forward=*/true);
  if (layer.route == Route::FewRows) {
    Array y = to_dtype(few_rows_product("forward", rows, weight.transpose(0, 1), bias), layer.output_type);
    return fusion::apply(epilogue, as_pixels(std::move(y), layer.output));
  }
  const fusion::PostOps post(epilogue, layer.inference ? layer.output[1] : 0);
  const Array matrix = layer.narrows && !layer.inference ? narrowed(weight) : weight;
  Array y = onednn(layer.inference ? Purpose::Inference : Purpose::Forward, rows, matrix.transpose(0, 1), bias, post,
                   layer.output_type);
  return fusion::apply(post.rest, as_pixels(std::move(y), layer.output));
}

Gradients backward(const Layer& layer, const Wanted& wanted, const Array& dy) {
  if (layer.route == Route::Bands) return bands_backward(layer, wanted, dy);
  Gradients result;
  if (wanted.bias) result.bias = fusion::channel_sums(dy);
  if (!wanted.x.defined() && !wanted.weight.defined()) return result;
  dy.materialize();
  const Array upstream = factor_of(layer, dy, /*is_forward=*/false);
  const bool has_few_rows = layer.route == Route::FewRows;
  if (wanted.x.defined()) {
    const Array x = factor_of(layer, wanted.x, /*is_forward=*/false);
    const auto& [left, right] = wanted.weight_is_transposed ? std::tie(x, upstream) : std::tie(upstream, x);
    result.weight = has_few_rows ? pending_outer_product(left, right)
                                 : plain_product(Purpose::WeightGradient, left.transpose(0, 1), right, DType::Float32);
    if (wanted.weight_is_transposed) result.weight = result.weight.transpose(0, 1);
  }
  if (wanted.weight.defined()) {
    result.input = as_pixels(
        has_few_rows ? few_rows_product("backward data", upstream, wanted.weight, {})
                     : plain_product(Purpose::InputGradient, upstream,
                                     layer.narrows ? narrowed(wanted.weight) : wanted.weight, layer.input_type),
        layer.input);
  }
  return result;
}

}  // namespace kiln::product
