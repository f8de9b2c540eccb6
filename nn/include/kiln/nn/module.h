#pragma once

#include <kiln/cache.h>
#include <kiln/function_ref.h>
#include <kiln/serialize.h>
#include <kiln/tensor.h>

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

namespace kiln::nn {

struct LoadOptions {
  /// False loads the tensors whose name and shape match, and reports the rest.
  bool strict = true;
};

struct BufferOptions {
  bool persistent = true;  ///< False keeps it out of the `state_dict`.
};

/// What `load_state_dict` left out.
struct IncompatibleKeys {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
  std::vector<std::string> mismatched_keys;  ///< In both, with different shapes, or int8 in only one.
};

class Module;

namespace cloning {

class Copier;

/// How to make a module again, as its constructor did. See `Module::cloneable`.
struct Recipe {
  virtual ~Recipe() = default;
  virtual const std::type_info& type() const = 0;
  virtual std::shared_ptr<Module> make_shared() const = 0;
  /// False if `target` is of another type, or of one that cannot be assigned to.
  virtual bool assign_to(Module& target) const = 0;
};

template <class M>
struct RecipeOf final : Recipe {
  explicit RecipeOf(std::function<M()> function) : make(std::move(function)) {}
  const std::type_info& type() const override { return typeid(M); }
  // NOLINTNEXTLINE(modernize-make-shared): that would move the module.
  std::shared_ptr<Module> make_shared() const override { return std::shared_ptr<M>(new M(make())); }
  bool assign_to(Module& target) const override {
    if constexpr (std::is_move_assignable_v<M>) {
      if (auto* same = dynamic_cast<M*>(&target)) return *same = make(), true;
    }
    return false;
  }

  std::function<M()> make;
};

}  // namespace cloning

/// A layer or a model: named parameters, buffers and children, and a function of them.
///
///     struct Block : nn::Module {
///       nn::Conv2d& conv = add("conv", nn::Conv2d(8, 8, 3, {.padding = 1}));
///       Tensor& gain = add_parameter("gain", ones({8, 1, 1}));
///
///       Tensor forward(Tensor x) override { return relu(conv(std::move(x)) * gain); }
///     };
///
/// These references stay valid when the module is moved. Pass a tensor on with std::move at its last use: operators
/// fuse, and reuse memory, only when they get the last handle. Many threads may call one module in eval mode.
///
/// Assigning to a layer replaces it, as in `model.fc = nn::Linear(512, 10)`. Make the optimizer afterwards.
///
/// A module with other arguments or results defines an `operator()` of its own in place of `forward`.
class Module {
 public:
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module();

  Tensor operator()(Tensor input);
  virtual Tensor forward(Tensor input);

  // Building. A name is unique in its module and has no dot.

  template <std::derived_from<Module> M>
  M& add(const std::string& name, M module) {
    return add(name, std::make_shared<M>(std::move(module)));
  }
  /// For a module that has several parents, or whose type is chosen at run time.
  template <std::derived_from<Module> M>
  M& add(const std::string& name, const std::shared_ptr<M>& module) {
    add_child(name, module);
    return *module;
  }
  /// Makes `value` require a gradient. An undefined one is absent. Assign to the result to share a parameter.
  Tensor& add_parameter(const std::string& name, Tensor value);
  /// State that is saved but not trained.
  Tensor& add_buffer(const std::string& name, Tensor value, const BufferOptions& options = {});

  // Contents, in PyTorch's order. What is shared appears once, under its first name.

  std::vector<Tensor> parameters() const;
  std::vector<Tensor> buffers() const;
  std::vector<std::pair<std::string, Tensor>> named_parameters() const;
  std::vector<std::pair<std::string, Tensor>> named_buffers() const;
  std::vector<Module*> children();
  std::vector<std::pair<std::string, Module*>> named_children();
  /// This module, and all below it.
  std::vector<Module*> modules();
  std::vector<std::pair<std::string, Module*>> named_modules();
  /// By its path, such as "encoder.layers.0".
  Module& get_submodule(const std::string& path);

  // These reach the children too.

  virtual void train(bool mode = true);
  void eval() { train(false); }
  bool is_training() const { return training_; }
  /// Drops the gradients.
  void zero_grad() const;
  void requires_grad_(bool required = true) const;
  /// Converts the floating-point parameters and buffers. Handles to them, such as an optimizer's, stay valid.
  void to(DType dtype) const;

  /// Parameters and buffers under PyTorch's names. They share their values with the model.
  StateDict state_dict() const;
  /// Copies the values in. A mismatch throws, lists every name at fault and changes nothing.
  IncompatibleKeys load_state_dict(const StateDict& state, const LoadOptions& options = {});

  /// Keeps the primitives of only the last `shapes` input shapes, or of all with cache::kUnbounded. Where limits are
  /// nested, the outermost one counts. Set it while no thread is calling the module.
  void set_shape_limit(int64_t shapes);
  /// 0 without a limit.
  int64_t shapes_held() const;

  // Hooks run around each call, and see its first input. Each returns nothing, an undefined tensor, or one to use
  // instead. Register them while no thread is calling the module.

  /// `hook(module, input)` runs before, and may replace the input.
  template <class Function>
  RemovableHandle register_forward_pre_hook(Function hook) {
    return add_hook(kiln::detail::returning<Tensor>(std::move(hook)), nullptr);
  }
  /// `hook(module, input, output)` runs afterwards, and may replace the output.
  template <class Function>
  RemovableHandle register_forward_hook(Function hook) {
    return add_hook(nullptr, kiln::detail::returning<Tensor>(std::move(hook)));
  }

 protected:
  Module();
  Module(Module&&) noexcept;
  /// References to its parameters and buffers stay valid, and see the new tensors of their names.
  Module& operator=(Module&& other) noexcept;

  /// The move assignment of a layer, which C++ does not generate for a class with references.
  template <class Layer, class... Members>
  static void assign(Layer& self, Layer& other, Members Layer::*... members) noexcept {
    ((self.*members = other.*members), ...);
    self.Module::operator=(std::move(other));
  }

  /// Lets `nn::clone` make this module again, as `M(arguments...)`. Each constructor of `M` calls it with its own
  /// arguments. The children that a constructor adds need no such call.
  template <class M, class... Arguments>
  void cloneable(Arguments... arguments) {
    cloneable_by([... kept = std::move(arguments)] { return M(unshared(kept)...); });
  }
  /// The same with a function that returns the new module. It must not refer to this one.
  template <class Make>
  void cloneable_by(Make make) {
    recipe_ = std::make_shared<cloning::RecipeOf<decltype(make())>>(std::move(make));
  }

  /// Applies the shape limit to one call. An `operator()` of the user's own starts with
  /// `const CallScope scope(*this, {&query, &key});`.
  class CallScope {
   public:
    CallScope(const Module& module, std::initializer_list<const Tensor*> inputs)
        : CallScope(module, std::span(inputs)) {}
    CallScope(const Module& module, std::span<const Tensor* const> inputs);

   private:
    std::optional<cache::ShapeScope> scope_;
  };

  /// `body(input)` between the hooks. An `operator()` of the user's own needs it for hooks to run.
  Tensor with_hooks(Tensor input, FunctionRef<Tensor(Tensor)> body) const;

  /// Whether `with_hooks` has more to do than to call its body.
  bool has_hooks() const;

  /// The parameter or buffer that this module added under `name`.
  Tensor& own_tensor(const std::string& name) const;

  struct Child {
    std::string name;
    std::shared_ptr<Module> module;
  };
  /// For containers: every child as it was added, repeats included.
  const std::vector<Child>& child_slots() const { return children_; }
  bool has_child(const std::string& name) const { return child_index_.contains(name); }
  const Child& child_named(const std::string& name) const;
  template <std::derived_from<Module> M>
  M& child_as(const Child& child) const {
    auto* module = dynamic_cast<M*>(child.module.get());
    if (module == nullptr) throw_wrong_type(child);
    return *module;
  }
  template <std::derived_from<Module> M>
  M& replace_child(const std::string& name, M module) {
    return replace_child(name, std::make_shared<M>(std::move(module)));
  }
  template <std::derived_from<Module> M>
  M& replace_child(const std::string& name, const std::shared_ptr<M>& module) {
    set_child(name, module);
    return *module;
  }

 private:
  friend class cloning::Copier;
  friend class Parametrization;

  struct Slot {
    std::string name;
    bool is_parameter;
    std::unique_ptr<Tensor> tensor;
    /// If set, the tensor is no part of the state: this works it out before each call.
    std::function<Tensor(const Module&)> compute;
    bool is_persistent = true;
  };

  using ForwardPreHook = std::function<Tensor(Module&, const Tensor&)>;
  using ForwardHook = std::function<Tensor(Module&, const Tensor&, const Tensor&)>;
  struct Hooks;
  class ComputedWeights;

  template <class T>
  static T unshared(const T& argument) {
    return argument;
  }
  static Tensor unshared(const Tensor& argument) { return argument.defined() ? argument.detach().clone() : argument; }

  RemovableHandle add_hook(ForwardPreHook before, ForwardHook after);
  void check_name(const std::string& name) const;
  void check_child(const std::string& name, Module* module) const;
  void add_child(const std::string& name, std::shared_ptr<Module> module);
  void set_child(const std::string& name, std::shared_ptr<Module> module);
  [[noreturn]] void throw_wrong_type(const Child& child) const;
  Tensor& add_slot(const std::string& name, bool is_parameter, Tensor value);
  /// Every defined tensor here and below, under each of its names.
  void visit_slots(const std::string& prefix, FunctionRef<void(const std::string&, const Slot&)> visit) const;
  std::vector<std::pair<std::string, Tensor>> distinct_tensors(bool are_parameters) const;

  std::vector<Slot> slots_;
  std::vector<Child> children_;
  std::map<std::string, size_t> slot_index_;
  std::map<std::string, size_t> child_index_;
  std::unique_ptr<cache::ShapeLimit> shape_limit_;
  std::unique_ptr<Hooks> hooks_;
  bool training_ = true;
  int64_t most_shapes_ = cache::kUnbounded;
  std::shared_ptr<const cloning::Recipe> recipe_;
  // Where these differ from a new module's, it has been changed since its construction.
  int64_t assignments_ = 0;
  std::map<std::string, int64_t> replacements_;
};

}  // namespace kiln::nn
