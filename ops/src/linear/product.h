#pragma once

#include <kiln/tensor.h>
#include "fusion/epilogue.h"

/// The matrix products of a linear layer.
namespace kiln::product {

/// Checks the shapes of a call.
Shape result_shape(const char* op, const Shape& x, const Shape& weight);

/// As a matrix, with all axes but the last as its rows.
Tensor as_rows(const Tensor& tensor);

enum class Purpose : uint8_t { Inference, Forward, InputGradient, WeightGradient };

/// a [M, K] times b [K, N], plus `bias` [N] if defined, as a contiguous array.
Array reference(const Array& a, const Array& b, const Array& bias);
/// Each matrix is contiguous or the transpose of a contiguous one. Both are of one type, and the result has `dtype`.
/// For inference b is any array, and is packed once.
Array onednn(Purpose purpose, const Array& a, const Array& b, const Array& bias, const fusion::PostOps& post,
             DType dtype);

/// A layer so small that starting a primitive would take longer than its arithmetic, on contiguous arrays.
bool is_tiny(const Array& x, const Array& weight, const Array& bias);
Array tiny_forward(const Array& x, const Array& weight, const Array& bias, const Shape& shape);

/// The kernels that a layer in training can take.
enum class Route : uint8_t {
  Library,  ///< oneDNN's products, which are near the peak where there is much to do for each value.
  Bands,    ///< The weights stay in the cache, and the rows pass by once.
  FewRows,  ///< The rows stay in the cache, and the weights pass by once.
};
/// Route::FewRows has fewer. oneDNN copies the weights, and has only the rows to spread that cost over. At this many
/// it is a seventh of a step.
inline constexpr int64_t kRowsThatRepayACopy = 72;
Route route_for(int64_t rows, int64_t inputs, int64_t outputs, bool narrows);
/// Whether a row has enough products for each value that it reads and writes to repay converting those.
bool is_worth_rounding(int64_t inputs, int64_t outputs);
/// Whether a product of float32 matrices is faster in bfloat16, with its conversions.
bool gains_from_bfloat16(int64_t rows, int64_t inputs, int64_t outputs);

/// A linear layer or a 1x1 convolution. Its activations are matrices or channels-last, and its weight is a matrix
/// [outputs, inputs] that is contiguous or the transpose of a contiguous one.
struct Layer {
  const char* op;
  Route route;
  Shape input;
  Shape output;
  bool inference = false;
  bool narrows = false;               ///< It may multiply in bfloat16, and its arrays may be of either type.
  DType input_type = DType::Float32;  ///< That of the gradient, whatever the input has become.
  DType output_type = DType::Float32;

  int64_t rows() const { return input.numel() / input[1]; }
  double flops() const { return 2.0 * static_cast<double>(input.numel()) * static_cast<double>(output[1]); }
};

struct Gradients {
  Array input;
  Array weight;  ///< With the order in memory that was asked for.
  Array bias;
};

/// What backward is to give: the weight's gradient if `x` is defined, and the input's if `weight` is.
struct Wanted {
  Array x;
  Array weight;
  bool bias = false;
  bool weight_is_transposed = false;
};

Array forward(const Layer& layer, const Array& x, const Array& weight, const Array& bias,
              const fusion::Epilogue& epilogue);
Gradients backward(const Layer& layer, const Wanted& wanted, const Array& dy);

Array bands_forward(const Layer& layer, const Array& x, const Array& weight, const Array& bias,
                    const fusion::Epilogue& epilogue);
Gradients bands_backward(const Layer& layer, const Wanted& wanted, const Array& dy);

// The three products of Route::FewRows, on contiguous matrices.
Array times_transposed(const char* direction, const Array& x, const Array& weight, const Array& bias);
Array times(const char* direction, const Array& x, const Array& weight, const Array& bias);
/// The transpose of `left` times `right`, which waits for an optimizer.
Array pending_outer_product(const Array& left, const Array& right);

}  // namespace kiln::product
