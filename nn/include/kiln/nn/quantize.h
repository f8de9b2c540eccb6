#pragma once

#include <kiln/nn/module.h>

/// Post-training quantization of convolution and linear layers to int8.
namespace kiln::nn {

struct QuantizeOptions {
  /// Modules, as `named_modules` names them, whose layers stay in float32.
  std::vector<std::string> exclude;
};

/// Turns the layers that `calibrate` reaches into int8 ones, for the range of the inputs that they get meanwhile. The
/// model still takes and gives float32 tensors. It ends in eval mode and frozen, or after an exception as it was.
void quantize(Module& model, FunctionRef<void()> calibrate, const QuantizeOptions& options = {});
/// Calibrates by calling the model on each batch.
void quantize(Module& model, const std::vector<Tensor>& batches, const QuantizeOptions& options = {});

/// Loads the `state_dict` of a quantized model into one that was built the same way, which needs no calibration.
void load_quantized(Module& model, const StateDict& state);

/// The base of convolution and linear layers.
class Quantizable : public Module {
 public:
  bool is_quantized() const { return weight_scale.defined(); }

  Tensor& weight;  ///< int8 once quantized.
  Tensor& bias;    ///< Undefined without one.

  // Undefined until quantized.
  Tensor& weight_scale;  ///< For each output channel, what a weight of 1 stands for.
  Tensor& input_scale;   ///< An input byte stands for input_scale * (byte - input_zero_point).
  Tensor& input_zero_point;

 protected:
  Quantizable(Tensor initial_weight, bool has_bias);
  Quantizable(Quantizable&&) = default;

  /// Shows an input to the calibration, if one is running.
  void observe(const Tensor& input) const;

 private:
  friend class Calibration;
  struct Range;

  std::shared_ptr<Range> range_;
};

}  // namespace kiln::nn
