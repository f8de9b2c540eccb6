#include <kiln/autograd.h>
#include <kiln/nn/clone.h>

#include <unordered_map>
#include <unordered_set>

#include "array_math.h"
#include "inspection.h"
#include "module_hooks.h"
#include "tensor_arrays.h"

namespace kiln::nn {
namespace cloning {

constexpr const char* kOp = "clone";

/// Makes new modules equal to those of one model. What is shared there is shared here.
class Copier {
 public:
  /// With `is_strict`, a tensor of another shape shows that a module was constructed with other arguments.
  Copier(const Module& model, bool is_strict) : is_strict_(is_strict) {
    for (const Module* module : const_cast<Module&>(model).modules()) originals_.insert(module);
    for (const auto& [name, tensor] : model.state_dict()) originals_.insert(array_of(kOp, tensor).storage.get());
    for (const Tensor& buffer : model.buffers()) originals_.insert(array_of(kOp, buffer).storage.get());
  }

  static const Recipe& recipe_of(const Module& source) {
    if (!source.recipe_ || source.recipe_->type() != typeid(source)) {
      fail(
          "{0}: it is not known how to construct a {1}. Call `cloneable<{1}>(its arguments)` in its constructor, or "
          "use nn::clone_into",
          kOp, type_name(source));
    }
    return *source.recipe_;
  }

  std::shared_ptr<Module> copy_of(const Module& source, const std::string& path) {
    if (const auto known = modules_.find(&source); known != modules_.end()) return known->second;
    std::shared_ptr<Module> copy = modules_[&source] = recipe_of(source).make_shared();
    fill(*copy, source, path);
    return copy;
  }

  void fill(Module& copy, const Module& source, const std::string& path) {
    require_own_twin(copy, source, path);
    copy.train(source.training_);
    copy.training_ = source.training_;
    copy.set_shape_limit(source.most_shapes_);
    fill_hooks(copy, source);
    for (const Module::Slot& slot : source.slots_) {
      if (!copy.slot_index_.contains(slot.name)) copy.add_slot(slot.name, slot.is_parameter, {});
      Module::Slot& own = copy.slots_[copy.slot_index_.at(slot.name)];
      own.is_parameter = slot.is_parameter;
      own.compute = slot.compute;
      own.is_persistent = slot.is_persistent;
      *own.tensor = slot.compute ? Tensor() : copy_of(*slot.tensor, *own.tensor, path + slot.name);
    }
    for (const Module::Child& child : source.children_) fill_child(copy, source, child, path + child.name + ".");
    require(copy.slots_.size() == source.slots_.size() && copy.child_index_ == source.child_index_,
            "{}: the new {} has other layers or tensors than the original, so it was constructed differently", kOp,
            where(source, path));
    copy.assignments_ = source.assignments_;
    copy.replacements_ = source.replacements_;
  }

 private:
  static std::string where(const Module& module, const std::string& path) {
    return type_name(module) + (path.empty() ? "" : fmt::format(" \"{}\"", path.substr(0, path.size() - 1)));
  }

  void require_own_twin(const Module& copy, const Module& source, const std::string& path) const {
    require(!originals_.contains(&copy), "{}: the new {} is part of the original, and must be a module of its own", kOp,
            where(source, path));
    require(typeid(copy) == typeid(source), "{}: in place of the original's {}, the new module has a {}", kOp,
            where(source, path), type_name(copy));
  }

  static int64_t replacements_of(const Module& parent, const std::string& name) {
    const auto found = parent.replacements_.find(name);
    return found == parent.replacements_.end() ? 0 : found->second;
  }

  /// A child that the constructor made stays the same object, since its parent may hold a reference to it.
  void fill_child(Module& parent, const Module& original_parent, const Module::Child& child, const std::string& path) {
    const Module& source = *child.module;
    if (!parent.has_child(child.name)) {
      parent.add_child(child.name, copy_of(source, path));
    } else if (replacements_of(parent, child.name) != replacements_of(original_parent, child.name)) {
      parent.set_child(child.name, copy_of(source, path));
    } else {
      const std::shared_ptr<Module> copy = parent.child_named(child.name).module;
      const auto [known, is_new] = modules_.emplace(&source, copy);
      require(known->second == copy && is_new == taken_.insert(copy.get()).second,
              "{}: the {} is shared differently in the original and in a new module", kOp, where(source, path));
      if (!is_new) return;
      require_own_twin(*copy, source, path);
      require(copy->assignments_ == source.assignments_ || recipe_of(source).assign_to(*copy),
              "{}: the {} was replaced in a way that cannot be repeated", kOp, where(source, path));
      fill(*copy, source, path);
    }
  }

  /// The result is `made`, the constructor's tensor, where that can hold the values: a member may be a handle to it.
  Tensor copy_of(const Tensor& source, const Tensor& made, const std::string& name) {
    if (!source.defined()) return {};
    Tensor& copy = tensors_[identity_of(kOp, source)];
    if (copy.defined()) return copy;
    require(source.is_leaf(), "{}: \"{}\" is worked out from other tensors, and only leaves can be copied", kOp, name);
    const Array& values = array_of(kOp, source);
    if (made.defined()) {
      require(!originals_.contains(array_of(kOp, made).storage.get()),
              "{}: the constructor gave the new module the original's own \"{}\"; it must add a clone() of it", kOp,
              name);
      require(!is_strict_ || made.shape() == values.shape, "{}: \"{}\" has shape {}, but {} in the new module", kOp,
              name, values.shape, made.shape());
    }
    const bool fits =
        made.defined() && made.is_leaf() && made.shape() == values.shape && !array_of(kOp, made).has_repeats() &&
        (made.dtype() == values.dtype || (is_floating_point(made.dtype()) && is_floating_point(values.dtype)));
    if (fits && taken_.insert(identity_of(kOp, made)).second) {
      if (made.dtype() != values.dtype) convert_in_place(made, values.dtype);
      kiln::copy(array_of(kOp, made), values);
      copy = made;
    } else {
      copy = wrap(kiln::clone(values));
    }
    if (copy.requires_grad() != source.requires_grad()) copy.requires_grad_(source.requires_grad());
    return copy;
  }

  /// The hooks that the constructor registers may refer to their module, so the copy keeps its own of those.
  static void fill_hooks(Module& copy, const Module& source) {
    if (!source.hooks_) return;
    if (!copy.hooks_) copy.hooks_ = std::make_unique<Module::Hooks>();
    const int64_t own = copy.hooks_->registered.exchange(source.hooks_->registered);
    const auto follow = [&](auto& list, const auto& original) {
      const auto wanted = original.current();
      for (const auto& hook : list.current()) {
        const bool was_removed =
            std::ranges::none_of(wanted, [&](const auto& one) { return one->number == hook->number; });
        if (was_removed) hook->function = [](const auto&...) { return Tensor(); };
      }
      for (const auto& hook : wanted) {
        if (hook->number >= own) list.add(*hook);
      }
    };
    follow(*copy.hooks_->before, *source.hooks_->before);
    follow(*copy.hooks_->after, *source.hooks_->after);
  }

  bool is_strict_;
  std::unordered_set<const void*> originals_;  ///< The model's modules and storages.
  std::unordered_set<const void*> taken_;      ///< The new modules and tensors that stand for one of the model's.
  std::unordered_map<const Module*, std::shared_ptr<Module>> modules_;
  std::unordered_map<const void*, Tensor> tensors_;
  Generator scratch_;
  GeneratorScope scope_{scratch_};
};

const Recipe& recipe_of(const Module& source, const std::type_info& type) {
  require(typeid(source) == type, "{}: the module is a {}; pass it as that type, or as an nn::Module", kOp,
          type_name(source));
  return Copier::recipe_of(source);
}

void finish(Module& made, const Module& source) { Copier(source, /*is_strict=*/false).fill(made, source, ""); }

}  // namespace cloning

void clone_into(Module& blank, const Module& source) {
  cloning::Copier(source, /*is_strict=*/true).fill(blank, source, "");
}

std::shared_ptr<Module> clone(const Module& source) {
  return cloning::Copier(source, /*is_strict=*/false).copy_of(source, "");
}

}  // namespace kiln::nn
