#include <kiln/nn/module.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "array_math.h"
#include "inspection.h"
#include "module_hooks.h"
#include "shape_tag.h"
#include "tensor_arrays.h"

namespace kiln::nn {
namespace {

/// Counts the calls of modules that are under way on this thread.
struct CallDepth : Scoped {
  CallDepth() { ++calls; }
  ~CallDepth() { --calls; }
  static bool is_outermost() { return calls == 1; }

  static inline thread_local int calls = 0;
};

template <class T>
std::vector<T> without_names(const std::vector<std::pair<std::string, T>>& named) {
  std::vector<T> values;
  values.reserve(named.size());
  for (const auto& entry : named) values.push_back(entry.second);
  return values;
}

}  // namespace

Module::Module() = default;
Module::Module(Module&&) noexcept = default;
Module::~Module() = default;

Module& Module::operator=(Module&& other) noexcept {
  if (this == &other) return *this;
  // `other` may be one of the children that are about to go.
  Module incoming(std::move(other));
  for (Slot& slot : slots_) {
    const auto index = incoming.slot_index_.find(slot.name);
    if (index == incoming.slot_index_.end()) continue;
    Slot& same = incoming.slots_[index->second];
    *slot.tensor = std::move(*same.tensor);
    same.tensor = std::move(slot.tensor);
  }
  slots_ = std::move(incoming.slots_);
  children_ = std::move(incoming.children_);
  slot_index_ = std::move(incoming.slot_index_);
  child_index_ = std::move(incoming.child_index_);
  shape_limit_ = std::move(incoming.shape_limit_);
  hooks_ = std::move(incoming.hooks_);
  training_ = incoming.training_;
  most_shapes_ = incoming.most_shapes_;
  recipe_ = std::move(incoming.recipe_);
  replacements_ = std::move(incoming.replacements_);
  ++assignments_;
  return *this;
}

Tensor Module::operator()(Tensor input) {
  const CallScope scope(*this, {&input});
  const CallDepth depth;
  Tensor output = with_hooks(std::move(input), [&](Tensor x) { return forward(std::move(x)); });
  // A pending result holds the last layer's input, and a model's results are often collected.
  if (CallDepth::is_outermost() && !children_.empty() && output.defined() && !output.requires_grad())
    output.materialize();
  CallObserver::notify(*this, output);
  return output;
}

/// They exist only during a call, so that code which would see an old one throws instead.
class Module::ComputedWeights : Scoped {
 public:
  explicit ComputedWeights(const Module& module) : turn_(module.hooks_->computing, std::defer_lock) {
    for (const Slot& slot : module.slots_) {
      if (!slot.compute) continue;
      if (!turn_) turn_.lock();
      outer_.emplace_back(slot.tensor.get(), std::exchange(*slot.tensor, slot.compute(module)));
    }
  }
  ~ComputedWeights() {
    for (auto& [place, outer] : outer_) *place = std::move(outer);
  }

 private:
  std::unique_lock<std::recursive_mutex> turn_;
  std::vector<std::pair<Tensor*, Tensor>> outer_;
};

Tensor Module::with_hooks(Tensor input, FunctionRef<Tensor(Tensor)> body) const {
  if (!hooks_) return body(std::move(input));
  auto& self = const_cast<Module&>(*this);
  const ComputedWeights weights(*this);
  for (const auto& hook : hooks_->before->current()) {
    if (Tensor other = hook->function(self, input); other.defined()) input = std::move(other);
  }
  const auto after = hooks_->after->current();
  if (after.empty()) return body(std::move(input));
  Tensor output = body(input);
  for (const auto& hook : after) {
    if (Tensor other = hook->function(self, input, output); other.defined()) output = std::move(other);
  }
  return output;
}

bool Module::has_hooks() const {
  return hooks_ && (!hooks_->before->current().empty() || !hooks_->after->current().empty() ||
                    std::ranges::any_of(slots_, [](const Slot& slot) { return slot.compute != nullptr; }));
}

RemovableHandle Module::add_hook(ForwardPreHook before, ForwardHook after) {
  if (!hooks_) hooks_ = std::make_unique<Hooks>();
  const int64_t number = hooks_->registered++;
  return before ? hooks_->before->add({number, std::move(before)}) : hooks_->after->add({number, std::move(after)});
}

Tensor Module::forward(Tensor /*input*/) {
  fail("{}: it was called with one tensor, but does not override `Tensor forward(Tensor)`", type_name(*this));
}

Module::CallScope::CallScope(const Module& module, std::span<const Tensor* const> inputs) {
  if (!module.shape_limit_ || cache::ShapeTag::current() != nullptr) return;
  std::vector<int64_t> key;
  for (const Tensor* input : inputs) {
    const Shape shape = input->defined() ? input->shape() : Shape{-1};
    key.push_back(shape.size());
    key.insert(key.end(), shape.begin(), shape.end());
  }
  scope_.emplace(*module.shape_limit_, key);
}

void Module::set_shape_limit(int64_t shapes) {
  shape_limit_ = shapes == cache::kUnbounded ? nullptr : std::make_unique<cache::ShapeLimit>(shapes);
  most_shapes_ = shapes;
}

int64_t Module::shapes_held() const { return shape_limit_ ? shape_limit_->shapes_held() : 0; }

void Module::check_name(const std::string& name) const {
  require(!name.empty() && name.find('.') == std::string::npos,
          "Module: a name must not be empty or hold a dot, but is \"{}\"", name);
  require(!slot_index_.contains(name) && !has_child(name), "Module: the name \"{}\" was added twice", name);
}

void Module::check_child(const std::string& name, Module* module) const {
  require(module != nullptr, "Module: the child \"{}\" is a null pointer", name);
  const std::vector<Module*> below = module->modules();
  require(std::ranges::find(below, this) == below.end(), "Module: the child \"{}\" contains its own parent", name);
}

void Module::add_child(const std::string& name, std::shared_ptr<Module> module) {
  check_name(name);
  check_child(name, module.get());
  children_.push_back({name, std::move(module)});
  child_index_[name] = children_.size() - 1;
}

void Module::set_child(const std::string& name, std::shared_ptr<Module> module) {
  check_child(name, module.get());
  children_[&child_named(name) - children_.data()].module = std::move(module);
  ++replacements_[name];
}

const Module::Child& Module::child_named(const std::string& name) const {
  const auto index = child_index_.find(name);
  if (index == child_index_.end()) fail("{}: there is no layer \"{}\"", type_name(*this), name);
  return children_[index->second];
}

Tensor& Module::own_tensor(const std::string& name) const {
  const auto index = slot_index_.find(name);
  if (index == slot_index_.end()) fail("{}: there is no parameter or buffer \"{}\"", type_name(*this), name);
  return *slots_[index->second].tensor;
}

void Module::throw_wrong_type(const Child& child) const {
  fail("{}: layer {} is not of the type that was asked for, but a {}", type_name(*this), child.name,
       type_name(*child.module));
}

Tensor& Module::add_slot(const std::string& name, bool is_parameter, Tensor value) {
  check_name(name);
  slots_.push_back({name, is_parameter, std::make_unique<Tensor>(std::move(value))});
  slot_index_[name] = slots_.size() - 1;
  return *slots_.back().tensor;
}

Tensor& Module::add_parameter(const std::string& name, Tensor value) {
  if (value.defined()) value = (value.is_leaf() ? value : value.detach()).requires_grad_();
  return add_slot(name, true, std::move(value));
}

Tensor& Module::add_buffer(const std::string& name, Tensor value, const BufferOptions& options) {
  Tensor& buffer = add_slot(name, false, std::move(value));
  slots_.back().is_persistent = options.persistent;
  return buffer;
}

void Module::visit_slots(const std::string& prefix, FunctionRef<void(const std::string&, const Slot&)> visit) const {
  for (const Slot& slot : slots_) {
    if (!slot.compute && slot.tensor->defined()) visit(prefix + slot.name, slot);
  }
  for (const auto& [name, child] : children_) child->visit_slots(prefix + name + ".", visit);
}

std::vector<std::pair<std::string, Tensor>> Module::distinct_tensors(bool are_parameters) const {
  std::vector<std::pair<std::string, Tensor>> found;
  std::unordered_set<const void*> seen;
  visit_slots("", [&](const std::string& name, const Slot& slot) {
    if (slot.is_parameter == are_parameters && seen.insert(identity_of("Module", *slot.tensor)).second) {
      found.emplace_back(name, *slot.tensor);
    }
  });
  return found;
}

std::vector<std::pair<std::string, Tensor>> Module::named_parameters() const { return distinct_tensors(true); }
std::vector<std::pair<std::string, Tensor>> Module::named_buffers() const { return distinct_tensors(false); }
std::vector<Tensor> Module::parameters() const { return without_names(named_parameters()); }
std::vector<Tensor> Module::buffers() const { return without_names(named_buffers()); }
std::vector<Module*> Module::children() { return without_names(named_children()); }
std::vector<Module*> Module::modules() { return without_names(named_modules()); }

std::vector<std::pair<std::string, Module*>> Module::named_children() {
  std::vector<std::pair<std::string, Module*>> found;
  std::unordered_set<const Module*> seen;
  for (const auto& [name, child] : children_) {
    if (seen.insert(child.get()).second) found.emplace_back(name, child.get());
  }
  return found;
}

std::vector<std::pair<std::string, Module*>> Module::named_modules() {
  std::vector<std::pair<std::string, Module*>> found;
  std::vector<std::pair<std::string, Module*>> waiting{{"", this}};
  std::unordered_set<const Module*> seen;
  while (!waiting.empty()) {
    const auto [path, module] = std::move(waiting.back());
    waiting.pop_back();
    if (!seen.insert(module).second) continue;
    found.emplace_back(path, module);
    for (const auto& [name, child] : std::views::reverse(module->children_)) {
      waiting.emplace_back(path.empty() ? name : fmt::format("{}.{}", path, name), child.get());
    }
  }
  return found;
}

Module& Module::get_submodule(const std::string& path) {
  const size_t dot = path.find('.');
  Module& first = path.empty() ? *this : *child_named(path.substr(0, dot)).module;
  return dot == std::string::npos ? first : first.get_submodule(path.substr(dot + 1));
}

void Module::train(bool mode) {
  training_ = mode;
  for (const Child& child : children_) child.module->train(mode);
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

void Module::requires_grad_(bool required) const {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(required);
}

void Module::to(DType dtype) const {
  require(is_floating_point(dtype), "Module::to: the type must be floating-point, but is {}", dtype);
  visit_slots("", [&](const std::string&, const Slot& slot) {
    if (is_floating_point(slot.tensor->dtype()) && slot.tensor->dtype() != dtype) convert_in_place(*slot.tensor, dtype);
  });
}

}  // namespace kiln::nn
