#include <kiln/autograd.h>
#include <kiln/nn/quantize.h>
#include <kiln/ops.h>
#include <kiln/settings.h>

#include <cmath>
#include <mutex>
#include <set>

#include "default_init.h"
#include "int8_layer.h"
#include "require.h"
#include "shapes.h"

namespace kiln::nn {
namespace {

constexpr int kLargestWeight = 127;
constexpr int kLargestInput = 255;
// Anything smaller would have no finite inverse.
constexpr float kSmallestScale = 1e-30F;

/// The tensors of a layer that quantization replaces.
struct Replacement {
  Quantizable* layer;
  Tensor weight;
  Tensor weight_scale;
  Tensor input_scale;
  Tensor input_zero_point;

  void swap() {
    std::swap(layer->weight, weight);
    std::swap(layer->weight_scale, weight_scale);
    std::swap(layer->input_scale, input_scale);
    std::swap(layer->input_zero_point, input_zero_point);
  }
};

using NamedLayers = std::vector<std::pair<std::string, Quantizable*>>;

NamedLayers layers_of(Module& model, const std::vector<std::string>& exclude = {}) {
  const auto modules = model.named_modules();
  const std::map<std::string, Module*> by_name(modules.begin(), modules.end());
  std::set<Module*> excluded;
  for (const std::string& name : exclude) {
    const auto found = by_name.find(name);
    require(found != by_name.end(), "quantize: the model has no module \"{}\" to exclude", name);
    for (Module* module : found->second->modules()) excluded.insert(module);
  }
  NamedLayers layers;
  for (const auto& [name, module] : modules) {
    auto* layer = dynamic_cast<Quantizable*>(module);
    if (layer != nullptr && !excluded.contains(module)) layers.emplace_back(name, layer);
  }
  return layers;
}

void require_plain_weight(const char* op, const std::string& name, const Quantizable& layer) {
  require(layer.state_dict().contains("weight"), "{}: layer \"{}\" has a weight norm or spectral norm; remove it first",
          op, name);
}

std::string prefix_of(const std::string& layer) { return layer.empty() ? "" : layer + "."; }
bool holds_nan(const Tensor& values) { return is_floating_point(values.dtype()) && any(isnan(values)).item<bool>(); }

Replacement quantized(const std::string& name, Quantizable& layer, double least, double most) {
  require(layer.weight.dtype() == DType::Float32, "quantize: layer \"{}\" must be float32, but is {}", name,
          layer.weight.dtype());
  require(all(isfinite(layer.weight)).item<bool>(), "quantize: the weights of layer \"{}\" are not all finite", name);
  require(!layer.bias.defined() || !holds_nan(layer.bias), "quantize: the bias of layer \"{}\" holds NaN", name);
  require(std::isfinite(most - least), "quantize: layer \"{}\" got an input that is not finite", name);
  const Tensor rows = layer.weight.flatten(1);
  const Tensor largest = amax(abs(rows), 1, {.keepdim = true});
  const Tensor weight_scale = maximum(largest / kLargestWeight, tensor(kSmallestScale));
  const Tensor steps = rows / weight_scale;
  const Tensor codes = where(steps < 0, steps - 0.5, steps + 0.5).to(DType::Int8);
  const double input_scale = std::max<double>((most - least) / kLargestInput, kSmallestScale);
  return {&layer, codes.reshape(layer.weight.shape()).contiguous(), weight_scale.flatten().clone(),
          tensor(static_cast<float>(input_scale)), tensor(static_cast<int64_t>(std::round(-least / input_scale)))};
}

Quantization checked_grid(const Tensor& input_scale, const Tensor& input_zero_point) {
  const auto scale = input_scale.item<float>();
  const auto zero_point = input_zero_point.item<int64_t>();
  require(std::isnormal(scale) && scale > 0 && zero_point >= 0 && zero_point <= kLargestInput,
          "an int8 layer needs a positive input_scale and an input_zero_point from 0 to 255, but they are {} and {}",
          scale, zero_point);
  return {scale, static_cast<int32_t>(zero_point)};
}

/// Also returns the memory of the float32 weights, which `replaced` holds, to the system.
void freeze(Module& model, std::vector<Replacement>& replaced) {
  model.eval();
  model.zero_grad();
  model.requires_grad_(false);
  replaced.clear();
  pool::release();
}

}  // namespace

/// It always holds zero, so that padding is exact.
struct Quantizable::Range {
  std::mutex mutex;
  bool seen = false;
  double least = 0;
  double most = 0;
};

/// While one lives, the model is in eval mode and its layers note the range of their inputs.
class Calibration : Scoped {
 public:
  Calibration(Module& model, NamedLayers layers) : layers_(std::move(layers)) {
    for (Module* module : model.modules()) modes_.emplace_back(module, module->is_training());
    model.eval();
    for (const auto& [name, layer] : layers_) layer->range_ = std::make_shared<Quantizable::Range>();
  }

  ~Calibration() {
    for (const auto& [name, layer] : layers_) layer->range_.reset();
    for (const auto& [module, training] : modes_) module->train(training);
  }

  std::vector<Replacement> result() const {
    std::vector<Replacement> replacements;
    for (const auto& [name, layer] : layers_) {
      const Quantizable::Range& range = *layer->range_;
      if (range.seen) replacements.push_back(quantized(name, *layer, range.least, range.most));
    }
    return replacements;
  }

 private:
  NamedLayers layers_;
  std::vector<std::pair<Module*, bool>> modes_;
};

Quantizable::Quantizable(Tensor initial_weight, bool has_bias)
    : weight(add_parameter("weight", std::move(initial_weight))),
      bias(add_parameter("bias", default_bias(weight, weight.size(0), has_bias))),
      weight_scale(add_buffer("weight_scale", {})),
      input_scale(add_buffer("input_scale", {})),
      input_zero_point(add_buffer("input_zero_point", {})) {}

void Quantizable::observe(const Tensor& input) const {
  if (!range_ || input.numel() == 0 || weight.numel() == 0) return;
  const auto least = amin(input).item<double>();
  const auto most = amax(input).item<double>();
  const std::scoped_lock lock(range_->mutex);
  range_->seen = true;
  range_->least = std::min(range_->least, least);
  range_->most = std::isnan(most) ? INFINITY : std::max(range_->most, most);
}

quantized::Layer int8_layer(const Quantizable& layer) {
  return {layer.weight, layer.weight_scale, layer.bias, checked_grid(layer.input_scale, layer.input_zero_point)};
}

void check_int8_state(Module& model, const StateDict& entries) {
  NamedLayers layers = layers_of(model);
  std::erase_if(layers, [](const auto& named) { return !named.second->is_quantized(); });
  if (layers.empty()) return;
  const NoGradGuard no_grad;
  for (const auto& [name, layer] : layers) {
    const std::string prefix = prefix_of(name);
    const auto entry = [&](const char* part, const Tensor& present) {
      const auto given = entries.find(prefix + part);
      return given == entries.end() ? present : given->second.to(present.dtype());
    };
    const Tensor weight_scale = entry("weight_scale", layer->weight_scale);
    require(all(logical_and(isfinite(weight_scale), weight_scale >= 0)).item<bool>(),
            "an int8 model's {}weight_scale holds a value that is negative or not finite", prefix);
    checked_grid(entry("input_scale", layer->input_scale), entry("input_zero_point", layer->input_zero_point));
  }
  for (const auto& [name, values] : entries) require(!holds_nan(values), "an int8 model's {} holds NaN", name);
}

void quantize(Module& model, FunctionRef<void()> calibrate, const QuantizeOptions& options) {
  const NoGradGuard no_grad;
  const NamedLayers layers = layers_of(model, options.exclude);
  for (const auto& [name, layer] : layers) {
    require(!layer->is_quantized(), "quantize: layer \"{}\" is quantized already", name);
    require_plain_weight("quantize", name, *layer);
  }
  std::vector<Replacement> replacements;
  {
    const Calibration calibration(model, layers);
    calibrate();
    replacements = calibration.result();
  }
  require(!replacements.empty(), "quantize: the calibration gave no input to any convolution or linear layer");
  std::erase_if(replacements, [](const Replacement& one) { return !quantized::sums_fit(one.weight); });
  for (Replacement& replacement : replacements) replacement.swap();
  freeze(model, replacements);
}

void quantize(Module& model, const std::vector<Tensor>& batches, const QuantizeOptions& options) {
  const auto calibrate = [&] {
    for (const Tensor& batch : batches) model(batch);
  };
  quantize(model, calibrate, options);
}

void load_quantized(Module& model, const StateDict& state) {
  std::vector<Replacement> replacements;
  bool may_all_be_float = false;
  for (const auto& [name, layer] : layers_of(model)) {
    may_all_be_float = may_all_be_float || layer->weight.numel() > layer->weight.size(0) * quantized::kMostSafeTerms;
    if (!state.contains(prefix_of(name) + "weight_scale")) continue;
    require_plain_weight("load_quantized", name, *layer);
    replacements.push_back({layer, empty(layer->weight.shape(), {.dtype = DType::Int8}), empty({layer->weight.size(0)}),
                            empty({}), empty({}, {.dtype = DType::Int64})});
  }
  require(!replacements.empty() || may_all_be_float,
          "load_quantized: the state has no weight_scale for any layer of the model; "
          "load_state_dict loads float32 weights");
  for (Replacement& replacement : replacements) replacement.swap();
  try {
    model.load_state_dict(state);
  } catch (...) {
    for (Replacement& replacement : replacements) replacement.swap();
    throw;
  }
  freeze(model, replacements);
}

}  // namespace kiln::nn
