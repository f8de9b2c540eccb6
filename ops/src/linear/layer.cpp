// The three passes of a dense layer, on the kernels that suit its sizes.

#include "fusion/pixel_reader.h"
#include "kernels/arguments.h"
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

Array plain_product(Purpose purpose, const Array& a, const Array& b) {
  return onednn(purpose, a, b, {}, fusion::PostOps({}));
}

/// `rows` times a matrix in either order.
Array few_rows_product(const char* direction, const Array& rows, const Array& matrix, const Array& bias) {
  return matrix.is_contiguous() ? times(direction, rows, matrix, bias)
                                : times_transposed(direction, rows, matrix.transpose(0, 1), bias);
}

}  // namespace

Route route_for(int64_t rows, int64_t inputs, int64_t outputs) {
  if (rows < kRowsThatRepayACopy && rows * (inputs + outputs) <= inputs * outputs) return Route::FewRows;
  // Beside the sums of its gradient, and a band. Each thread's sums are a cost that the rows must repay.
  constexpr int64_t kMostCachedWeights = 131072;
  constexpr int64_t kWeightsThatARowRepays = 192;
  return inputs * outputs <= std::min(kMostCachedWeights, rows * kWeightsThatARowRepays) ? Route::Bands
                                                                                         : Route::Library;
}

Array forward(const Layer& layer, const Array& x, const Array& weight, const Array& bias,
              const fusion::Epilogue& epilogue) {
  if (layer.route == Route::Bands) return bands_forward(layer, x, weight, bias, epilogue);
  const Array rows = as_matrix(fusion::in_memory(x, /*is_forward=*/true));
  if (layer.route == Route::FewRows) {
    return fusion::apply(epilogue,
                         as_pixels(few_rows_product("forward", rows, weight.transpose(0, 1), bias), layer.output));
  }
  const fusion::PostOps post(epilogue, layer.inference ? layer.output[1] : 0);
  Array y = onednn(layer.inference ? Purpose::Inference : Purpose::Forward, rows, weight.transpose(0, 1), bias, post);
  return fusion::apply(post.rest, as_pixels(std::move(y), layer.output));
}

Gradients backward(const Layer& layer, const Wanted& wanted, const Array& dy) {
  if (layer.route == Route::Bands) return bands_backward(layer, wanted, dy);
  Gradients result;
  if (wanted.bias) result.bias = fusion::channel_sums(dy);
  if (!wanted.x.defined() && !wanted.weight.defined()) return result;
  dy.materialize();
  const Array upstream = as_matrix(dy);
  const bool has_few_rows = layer.route == Route::FewRows;
  if (wanted.x.defined()) {
    const Array x = as_matrix(fusion::in_memory(wanted.x, /*is_forward=*/false));
    const auto& [left, right] = wanted.weight_is_transposed ? std::tie(x, upstream) : std::tie(upstream, x);
    result.weight = has_few_rows ? pending_outer_product(left, right)
                                 : plain_product(Purpose::WeightGradient, left.transpose(0, 1), right);
    if (wanted.weight_is_transposed) result.weight = result.weight.transpose(0, 1);
  }
  if (wanted.weight.defined()) {
    result.input = as_pixels(has_few_rows ? few_rows_product("backward data", upstream, wanted.weight, {})
                                          : plain_product(Purpose::InputGradient, upstream, wanted.weight),
                             layer.input);
  }
  return result;
}

}  // namespace kiln::product
