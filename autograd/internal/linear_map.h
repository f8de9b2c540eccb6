#pragma once

#include "array_math.h"
#include "operator.h"

namespace kiln::autograd {

/// An operator that is linear in its one input. It and its transpose are each other's derivative, so a `Map` that has
/// both on arrays has derivatives of every order:
///
///     Array apply(Array x) const;
///     Array transposed(Array dy, const Shape& input) const;            // Or, where most of that is zero:
///     void add_transposed(const Array& dy, const Array& total) const;
template <class Map>
struct Linear : Operator {
  Linear(const char* op, Map its_map, Kind its_kind = Kind::Plain) : Operator(op, its_kind), map(std::move(its_map)) {}

  Array forward(Forward& call) override {
    if (is_transposed) return transposed(call.take(0));
    if (call.records()) shape = call.input(0).shape;
    return map.apply(call.take(0));
  }

  void backward(Backward& pass) const override {
    if (is_transposed) {
      pass.set(0, map.apply(pass.take_grad()));
    } else if constexpr (kAdds) {
      map.add_transposed(pass.grad(), pass.total(0));
    } else {
      pass.set(0, transposed(pass.take_grad()));
    }
  }

  void vjp(Backward& pass) const override {
    Linear other = *this;
    other.is_transposed = !is_transposed;
    pass.set(0, call(std::move(other), pass.tracked_grad()));
  }

  bool takes_bfloat16(size_t /*index*/, const Array& input) const override {
    if constexpr (requires { map.takes_bfloat16(input); }) return map.takes_bfloat16(input);
    return false;
  }

  std::optional<Array> view_of(const Array& whole) const override {
    if constexpr (requires { map.view_of(whole); }) {
      if (!is_transposed) return map.view_of(whole);
    }
    return std::nullopt;
  }

  onnx::Value to_onnx(onnx::Call& call) const override {
    if constexpr (requires { map.to_onnx(call); }) {
      if (!is_transposed) return map.to_onnx(call);
    }
    return {};
  }

  Map map;
  Shape shape;  ///< Of the map's input.
  bool is_transposed = false;

 private:
  static constexpr bool kAdds = requires { &Map::add_transposed; };

  Array transposed(Array dy) const {
    if constexpr (requires { &Map::transposed; }) {
      return map.transposed(std::move(dy), shape);
    } else {
      Array total = filled(shape, 0, dy.dtype);
      map.add_transposed(dy, total);
      return total;
    }
  }
};

}  // namespace kiln::autograd
