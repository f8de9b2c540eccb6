#include <kiln/autograd.h>
#include <kiln/nn/convolution.h>
#include <kiln/nn/weight_norm.h>
#include <kiln/ops.h>
#include <kiln/recompute.h>

#include "inspection.h"
#include "module_hooks.h"
#include "tensor_arrays.h"

namespace kiln::nn {

/// One parameter of a module, and the tensors that stand in for it under its name and a suffix.
class Parametrization {
 public:
  struct Part {
    const char* suffix;
    bool is_parameter;
    Tensor value;
  };

  Parametrization(const char* op, std::string name) : op_(op), name_(std::move(name)) {}

  const Tensor& part(const Module& module, const char* suffix) const { return module.own_tensor(name_ + suffix); }

  /// The plain parameter.
  Tensor original(Module& module) const {
    const Module::Slot* slot = find(module, name_);
    require(slot == nullptr || !slot->compute, "{}: \"{}\" of this {} has a weight norm or spectral norm already", op_,
            name_, type_name(module));
    require(
        slot != nullptr && slot->is_parameter && slot->tensor->defined() && is_floating_point(slot->tensor->dtype()),
        "{}: this {} has no floating-point parameter \"{}\"", op_, type_name(module), name_);
    return *slot->tensor;
  }

  void add(Module& module, const std::vector<Part>& parts, std::function<Tensor(const Module&)> compute) const {
    for (const Part& one : parts) {
      const Module::Slot* slot = find(module, name_ + one.suffix);
      if (slot == nullptr || slot->tensor->defined()) module.check_name(name_ + one.suffix);
    }
    for (const Part& one : parts) {
      if (find(module, name_ + one.suffix) == nullptr) module.add_slot(name_ + one.suffix, one.is_parameter, {});
      Module::Slot& slot = *find(module, name_ + one.suffix);
      slot.is_parameter = one.is_parameter;
      *slot.tensor = one.value;
    }
    Module::Slot& slot = *find(module, name_);
    *slot.tensor = Tensor();
    slot.compute = std::move(compute);
    if (!module.hooks_) module.hooks_ = std::make_unique<Module::Hooks>();
  }

  /// The first suffix tells the kinds apart. Their places stay, empty, so that a clone finds what its constructor made.
  void remove(Module& module, std::initializer_list<const char*> suffixes) const {
    Module::Slot* slot = find(module, name_);
    const Module::Slot* mark = find(module, name_ + *suffixes.begin());
    require(slot != nullptr && slot->compute && mark != nullptr && mark->tensor->defined(),
            "{}: \"{}\" of this {} has no such norm", op_, name_, type_name(module));
    const NoGradGuard no_grad;
    // In training mode, a spectral norm would take another step.
    const bool was_training = std::exchange(module.training_, false);
    *slot->tensor = slot->compute(module).requires_grad_(mark->tensor->requires_grad());
    module.training_ = was_training;
    slot->compute = nullptr;
    for (const char* suffix : suffixes) module.own_tensor(name_ + suffix) = Tensor();
  }

 private:
  static Module::Slot* find(Module& module, const std::string& name) {
    const auto index = module.slot_index_.find(name);
    return index == module.slot_index_.end() ? nullptr : &module.slots_[index->second];
  }

  const char* op_;
  std::string name_;
};

namespace utils {
namespace {

Tensor lengths_of(const Tensor& weight, std::optional<int64_t> axis) {
  if (!axis) return norm(weight);
  if (weight.dim() == 1) return abs(weight);
  Shape others;
  for (int64_t other = 0; other < weight.dim(); ++other) {
    if (other != *axis) others.push_back(other);
  }
  return norm(weight, 2, others, {.keepdim = true});
}

bool is_transposed(const Module& module) {
  return dynamic_cast<const ConvTranspose1d*>(&module) != nullptr ||
         dynamic_cast<const ConvTranspose2d*>(&module) != nullptr ||
         dynamic_cast<const ConvTranspose3d*>(&module) != nullptr;
}

}  // namespace

void detail::add_weight_norm(Module& module, const WeightNormOptions& options) {
  const Parametrization place("weight_norm", options.name);
  const Tensor weight = place.original(module);
  std::optional<int64_t> axis;
  if (options.dim && *options.dim != -1) axis = wrap_axis("weight_norm", *options.dim, weight.dim());
  const Tensor values = weight.detach();
  const auto compute = [=](const Module& layer) {
    const Tensor& direction = place.part(layer, "_v");
    return direction * (place.part(layer, "_g") / lengths_of(direction, axis));
  };
  place.add(module,
            {{"_g", true, lengths_of(values, axis).requires_grad_(weight.requires_grad())},
             {"_v", true, values.clone().requires_grad_(weight.requires_grad())}},
            compute);
}

void detail::add_spectral_norm(Module& module, const SpectralNormOptions& options) {
  const Parametrization place("spectral_norm", options.name);
  const Tensor weight = place.original(module);
  require(options.n_power_iterations >= 1, "spectral_norm: n_power_iterations must be at least 1, but is {}",
          options.n_power_iterations);
  require(weight.dim() >= 1 && weight.numel() > 0,
          "spectral_norm: the weight must have dimensions and elements, but has shape {}", weight.shape());
  const int64_t axis = wrap_axis("spectral_norm", options.dim.value_or(is_transposed(module) ? 1 : 0), weight.dim());
  const int64_t rows = weight.size(axis);
  const auto unit = [eps = options.eps](const Tensor& vector) { return normalize(vector, {.dim = 0, .eps = eps}); };
  const auto compute = [=](const Module& layer) {
    const Tensor& original = place.part(layer, "_orig");
    const Tensor& u = place.part(layer, "_u");
    const Tensor& v = place.part(layer, "_v");
    const Tensor matrix = original.movedim(axis, 0).reshape({rows, -1});
    if (layer.is_training() && !autograd::is_recomputing()) {
      const NoGradGuard no_grad;
      for (int64_t i = 0; i < options.n_power_iterations; ++i) {
        v.copy_(unit(matmul(u, matrix)));
        u.copy_(unit(mv(matrix, v)));
      }
    }
    // The next call changes the vectors, perhaps before this one's backward pass. A checkpoint could not repeat this
    // call then, and must see that change.
    if (is_inside_checkpoint()) return original / dot(u, mv(matrix, v));
    return original / dot(u.clone(), mv(matrix, v.clone()));
  };
  Tensor u = unit(randn({rows}, {.dtype = weight.dtype()}));
  Tensor v = unit(randn({weight.numel() / rows}, {.dtype = weight.dtype()}));
  place.add(module, {{"_orig", true, weight}, {"_u", false, u}, {"_v", false, v}}, compute);
}

void remove_weight_norm(Module& module, const std::string& name) {
  Parametrization("remove_weight_norm", name).remove(module, {"_g", "_v"});
}

void remove_spectral_norm(Module& module, const std::string& name) {
  Parametrization("remove_spectral_norm", name).remove(module, {"_orig", "_u", "_v"});
}

}  // namespace utils
}  // namespace kiln::nn
