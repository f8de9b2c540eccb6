#pragma once

#include <kiln/tensor.h>

#include <optional>
#include <string>

/// Initializers. Each fills a floating-point tensor in place, outside the graph, and returns it.
namespace kiln::nn::init {

struct TruncNormalOptions {
  double mean = 0;
  double std = 1;
  double a = -2;  ///< The bounds are values, not multiples of `std`.
  double b = 2;
};

struct KaimingOptions {
  double a = 0;                 ///< The negative slope of "leaky_relu".
  std::string mode = "fan_in";  ///< Or "fan_out".
  std::string nonlinearity = "leaky_relu";
};

/// `param` is the negative slope of "leaky_relu", 0.01 by default.
double calculate_gain(const std::string& nonlinearity, std::optional<double> param = std::nullopt);

Tensor constant_(const Tensor& tensor, Scalar value);
Tensor zeros_(const Tensor& tensor);
Tensor ones_(const Tensor& tensor);
Tensor eye_(const Tensor& tensor);
Tensor uniform_(const Tensor& tensor, double a = 0, double b = 1);
Tensor normal_(const Tensor& tensor, double mean = 0, double std = 1);
Tensor trunc_normal_(const Tensor& tensor, const TruncNormalOptions& options = {});
Tensor xavier_uniform_(const Tensor& tensor, double gain = 1);
Tensor xavier_normal_(const Tensor& tensor, double gain = 1);
Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options = {});
Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options = {});
/// Orthogonal rows, or columns if there are fewer of them. Dimensions after the first count as one.
Tensor orthogonal_(const Tensor& tensor, double gain = 1);

}  // namespace kiln::nn::init
