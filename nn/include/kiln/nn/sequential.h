#pragma once

#include <kiln/nn/module.h>

namespace kiln::nn {

/// Calls its children in order. They are named "0", "1" and so on. An empty one returns its input.
class Sequential : public Module {
 public:
  Sequential() = default;
  /// As with any C++ type, `Sequential{other_sequential}` is a move. To nest a single one, use `push_back`.
  template <std::derived_from<Module>... Layers>
  explicit Sequential(Layers... layers) {
    (push_back(std::move(layers)), ...);
  }

  /// Takes what `add` takes.
  template <class Layer>
  auto& push_back(Layer layer) {
    return add(std::to_string(size()), std::move(layer));
  }
  /// Appends the children of `other`, one by one.
  void extend(Sequential other);

  int64_t size() const { return static_cast<int64_t>(child_slots().size()); }
  /// A negative index counts from the end.
  Module& operator[](int64_t index) const;
  /// The same, as the type that it is.
  template <std::derived_from<Module> Layer>
  Layer& at(int64_t index) const {
    auto* layer = dynamic_cast<Layer*>(&(*this)[index]);
    if (layer == nullptr) throw_wrong_type(index);
    return *layer;
  }

  Tensor forward(Tensor input) override;

 private:
  [[noreturn]] static void throw_wrong_type(int64_t index);
};

/// The children of both, in one flat list.
Sequential operator+(Sequential front, Sequential back);

}  // namespace kiln::nn
