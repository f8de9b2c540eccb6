#pragma once

#include <kiln/nn/quantize.h>
#include <kiln/ops/convolution.h>

namespace kiln::nn {

struct ConvOptions {
  IntOrList stride = 1;
  Padding padding = 0;
  IntOrList dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  std::string padding_mode = "zeros";  ///< Or "reflect", "replicate" or "circular".
};

struct ConvTransposeOptions {
  IntOrList stride = 1;
  IntOrList padding = 0;
  IntOrList output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  IntOrList dilation = 1;
};

template <int Rank>
class Conv : public Quantizable {
 public:
  Conv(int64_t in_channels, int64_t out_channels, const IntOrList& kernel_size, const ConvOptions& options = {});
  Conv(Conv&&) = default;
  Conv& operator=(Conv&& other) noexcept {
    assign(*this, other, &Conv::options_, &Conv::padding_mode_);
    return *this;
  }
  Tensor forward(Tensor input) override;
  const kiln::ConvOptions& options() const { return options_; }

 private:
  Tensor convolve(Tensor input, const kiln::ConvOptions& options);

  kiln::ConvOptions options_;
  std::string padding_mode_;
};

template <int Rank>
class ConvTranspose : public Module {
 public:
  ConvTranspose(int64_t in_channels, int64_t out_channels, const IntOrList& kernel_size,
                const ConvTransposeOptions& options = {});
  ConvTranspose(ConvTranspose&&) = default;
  ConvTranspose& operator=(ConvTranspose&& other) noexcept {
    assign(*this, other, &ConvTranspose::options_);
    return *this;
  }
  Tensor forward(Tensor input) override;
  const kiln::ConvTransposeOptions& options() const { return options_; }

  Tensor& weight;
  Tensor& bias;  ///< Undefined without one.

 private:
  kiln::ConvTransposeOptions options_;
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;
using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;

}  // namespace kiln::nn
