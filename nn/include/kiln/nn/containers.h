#pragma once

#include <kiln/nn/module.h>

namespace kiln::nn {

/// Children that are named "0", "1" and so on.
class ModuleList : public Module {
 public:
  class Iterator {
   public:
    explicit Iterator(const Child* child) : child_(child) {}
    Module& operator*() const { return *child_->module; }
    Iterator& operator++() { return ++child_, *this; }
    bool operator==(const Iterator&) const = default;

   private:
    const Child* child_;
  };

  ModuleList();
  /// As with any C++ type, `ModuleList{other_list}` is a move. To nest a single one, use `push_back`.
  template <std::derived_from<Module>... Layers>
  explicit ModuleList(Layers... layers) : ModuleList() {
    (push_back(std::move(layers)), ...);
  }

  /// These two take what `add` takes.
  template <class Layer>
  auto& push_back(Layer layer) {
    return add(std::to_string(size()), std::move(layer));
  }
  /// The new layer may be of another type. References to the old one end.
  template <class Layer>
  auto& replace(int64_t index, Layer layer) {
    return replace_child(slot(index).name, std::move(layer));
  }
  /// Appends the children of `other`, one by one.
  void extend(ModuleList&& other);

  int64_t size() const { return static_cast<int64_t>(child_slots().size()); }
  /// A negative index counts from the end.
  Module& operator[](int64_t index) const { return *slot(index).module; }
  /// The same, as the type that it is.
  template <std::derived_from<Module> Layer>
  Layer& at(int64_t index) const {
    return child_as<Layer>(slot(index));
  }
  Iterator begin() const { return Iterator(child_slots().data()); }
  Iterator end() const { return Iterator(child_slots().data() + size()); }

 private:
  const Child& slot(int64_t index) const;
};

/// Calls its children in order. An empty one returns its input.
class Sequential : public ModuleList {
 public:
  Sequential();
  template <std::derived_from<Module>... Layers>
  explicit Sequential(Layers... layers) : Sequential() {
    (push_back(std::move(layers)), ...);
  }

  Tensor forward(Tensor input) override;
};

/// The children of both, in one flat list.
Sequential operator+(Sequential front, Sequential back);

/// Children that are looked up by the names that `add` gave them.
class ModuleDict : public Module {
 public:
  ModuleDict();

  /// The new layer may be of another type. References to the old one end.
  template <class Layer>
  auto& replace(const std::string& name, Layer layer) {
    return replace_child(name, std::move(layer));
  }

  int64_t size() const { return static_cast<int64_t>(child_slots().size()); }
  bool contains(const std::string& name) const;
  /// In the order that they were added.
  std::vector<std::string> keys() const;
  Module& operator[](const std::string& name) const { return *child_named(name).module; }
  template <std::derived_from<Module> Layer>
  Layer& at(const std::string& name) const {
    return child_as<Layer>(child_named(name));
  }
};

}  // namespace kiln::nn
