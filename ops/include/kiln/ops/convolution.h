#pragma once

#include <kiln/tensor.h>

/// Convolutions of [N, C, ...] or, without a batch, [C, ...]. An undefined bias is none.
namespace kiln {

/// The zeros on both sides of each spatial dimension: a number, a list, "valid" or "same".
class Padding {
 public:
  Padding(int64_t amount = 0) : amounts_(amount) {}
  Padding(int amount) : amounts_(int64_t{amount}) {}
  Padding(std::initializer_list<int64_t> amounts) : amounts_(amounts) {}
  Padding(const Shape& amounts) : amounts_(amounts) {}
  Padding(const char* name);

  bool is_same() const { return same_; }
  const IntOrList& amounts() const { return amounts_; }

 private:
  IntOrList amounts_ = 0;
  bool same_ = false;
};

struct ConvOptions {
  IntOrList stride = 1;
  Padding padding = 0;
  IntOrList dilation = 1;
  int64_t groups = 1;
};

struct ConvTransposeOptions {
  IntOrList stride = 1;
  IntOrList padding = 0;
  IntOrList output_padding = 0;
  int64_t groups = 1;
  IntOrList dilation = 1;
};

/// `weight` is [out_channels, in_channels / groups, kernel...].
Tensor conv1d(Tensor input, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv2d(Tensor input, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv3d(Tensor input, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});

/// `weight` is [in_channels, out_channels / groups, kernel...].
Tensor conv_transpose1d(Tensor input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(Tensor input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose3d(Tensor input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

struct FoldOptions {
  IntOrList dilation = 1;
  IntOrList padding = 0;
  IntOrList stride = 1;
};

/// The windows that `conv2d` would see, as the columns of [N, C * kernel height * kernel width, windows].
Tensor unfold(const Tensor& input, const IntOrList& kernel_size, const FoldOptions& options = {});
/// Adds such columns up into images whose height and width are `output_size`.
Tensor fold(const Tensor& input, const IntOrList& output_size, const IntOrList& kernel_size,
            const FoldOptions& options = {});

}  // namespace kiln
