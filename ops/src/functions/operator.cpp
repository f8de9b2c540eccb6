// The one operator behind every element-wise function and all of their derivatives.

#include <algorithm>
#include <map>

#include "array_math.h"
#include "elementwise/deferred.h"
#include "functions/onednn.h"
#include "functions/onnx.h"
#include "fusion/chain.h"
#include "fusion/gradients.h"
#include "fusion/residual.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "lazy_copy.h"
#include "math/promotion.h"
#include "numbers.h"
#include "operator.h"
#include "parallel.h"
#include "profile.h"

namespace kiln::elementwise {
namespace {

using autograd::Backward;
using autograd::Forward;
using Arrays = std::span<Array>;

bool is_full(const Array& x, const Shape& shape) { return x.defined() && x.shape == shape && !x.has_repeats(); }

/// A new array in the axis order of the first input that has the full shape. Large inputs take on that order, since a
/// reorder transposes faster than the loops' strided reads would.
Array ordered_like(Arrays inputs, const Shape& shape, DType dtype) {
  const auto model = std::ranges::find_if(inputs, [&](const Array& x) { return is_full(x, shape); });
  if (model == inputs.end()) return Array::empty(shape, dtype);
  for (Array& x : inputs) {
    if (shape.numel() >= kGrain && widened(x.dtype) == widened(dtype) && is_full(x, shape) && x.is_dense() &&
        model->is_dense() && innermost_axis(x) != innermost_axis(*model)) {
      x = to_strides(x, model->strides);
    }
  }
  return Array::like(*model, dtype);
}

/// The same, or an input that lies so and that nothing else needs.
Array result_for(Arrays inputs, const Shape& shape, DType dtype) {
  for (const Array& x : inputs) {
    if (!is_deferred(x)) x.materialize();
  }
  const auto can_reuse = [&](const Array& x) { return x.dtype == dtype && is_full(x, shape) && x.is_disposable(); };
  if (can_reuse(inputs[0]) && shape.numel() < kGrain) return inputs[0];
  const Array fresh = ordered_like(inputs, shape, dtype);
  const auto reusable =
      std::ranges::find_if(inputs, [&](const Array& x) { return can_reuse(x) && x.has_strides(fresh.strides); });
  return reusable != inputs.end() ? *reusable : fresh;
}

bool lie_alike(const Array& a, const Array& b) {
  return is_accelerated(a) && a.dtype == DType::Float32 && b.dtype == a.dtype && a.shape == b.shape && a.is_dense() &&
         b.has_strides(a.strides);
}

Scalar checked_number(const char* op, Role role, Scalar number, DType dtype) {
  if (role == Role::LowerBound) return saturated(checked_lower_bound(op, number, dtype), dtype);
  if (role == Role::UpperBound) return saturated(checked_upper_bound(op, number, dtype), dtype);
  if (role == Role::Stored) require_storable(op, number, dtype);
  if (role == Role::Exponent && !is_floating_point(dtype)) require_fits(op, number, dtype);
  return saturated(number, dtype);
}

/// Calls `body` with room for an array for each operand. Most calls have few, and making room takes time.
template <class Body>
auto with_arrays(size_t count, const Body& body) {
  if (count <= 2) {
    std::array<Array, 2> few;
    return body(Arrays(few));
  }
  std::array<Array, kMostInputs> many;
  return body(Arrays(many));
}

/// What the derivatives of all functions have in common.
constinit const Function kDerivative{{}};

/// Its inputs are the operands, with an absent one in the place of each number.
struct Elementwise final : autograd::TypedOperator {
  Elementwise(const char* op, const Function& its_function, const Rule& its_rule)
      : TypedOperator(op), function(&its_function), rule(&its_rule) {}

  Array forward(Forward& call) override {
    return with_arrays(rule->arity(), [&](Arrays arrays) { return forward(call, arrays); });
  }

  Array forward(Forward& call, Arrays arrays) {
    const Array target = call.in_place() ? call.input(0) : Array();
    const DType dtype = common = common_dtype(call);
    const Shape shape = common_shape(call);
    require(!call.in_place() || kind_of(dtype) <= kind_of(target.dtype),
            "{}: the result is {}, which cannot be written to a {} tensor", name, dtype, target.dtype);
    require(!call.in_place() || shape == target.shape,
            "{}: the result has shape {}, which cannot be written to a tensor of shape {}", name, shape, target.shape);
    for (size_t i = 0; i < rule->arity(); ++i) {
      if (numbers[i] && i < kMostArguments) numbers[i] = checked_number(name, function->roles[i], *numbers[i], dtype);
      if (call.input(i).defined()) arrays[i] = call.in_place() ? apart_from(call.take(i), target) : call.take(i);
    }

    if (dtype == DType::BFloat16 && function->domain == Domain::Predicate) round_operands(arrays);
    const Unary unary = as_unary(arrays);
    const Array& x = arrays[unary.position];
    is_fused = unary.defined() && fusion::can_extend(x, fusion::Stage::Activation);
    if (is_fused && !unary.is_clamp() && !call.in_place() && is_worth_deferring(shape)) {
      // Once the input is in memory anyway, a deferred formula can join what follows as well.
      is_fused = !fusion::is_cheap_to_read(x) && !is_read_back(call, unary.position);
    }
    // A clamp's input serves backward as well as its result, and a pending batch norm's takes no memory.
    saves_result =
        function->saves != Saves::Operands && !(is_fused && unary.is_clamp() && fusion::is_pending_affine(x));
    Array y;
    if (is_fused && call.in_place()) {
      arrays[0] = fusion::extend_in_place(target, {.activation = unary});
      y = target;
    } else if (is_fused && unary.is_clamp() && !saves_result && call.records()) {
      // PyTorch keeps a clamp's result, so its input may still be written to.
      y = fusion::extend(x, {.activation = unary});
      arrays[0] = fusion::snapshot(x);
    } else if (is_fused) {
      y = fusion::extend(x, {.activation = unary});
    }
    if (call.records()) save_operands(call, arrays, target);
    if (!y.defined() && function->stage == Stage::Sum) y = deferred_sum(arrays[0], arrays[1], call.in_place());
    if (!y.defined()) y = compute(unary, arrays, dtype, shape, target);
    if (saves_result && call.records()) call.save_result(0, function->saves == Saves::ResultCopy ? lazy_copy(y) : y);
    return y;
  }

  void backward(Backward& pass) const override {
    const size_t arity = rule->arity();
    for (size_t i = 0; i < arity; ++i) {
      if (!pass.needs(i)) continue;
      const Rule& derivative = rule->derivative(i);
      if (!derivative.program().formula().defined()) {
        pass.set_zero(i);
        continue;
      }
      bool is_last = true;
      for (size_t later = i + 1; later < arity; ++later) is_last = is_last && !pass.needs(later);
      std::array<Array, kMostInputs> arrays;
      arrays[arity] = is_last ? pass.take_grad() : pass.grad();
      for (size_t k = 0; k < arity; ++k) {
        if (!derivative.program().reads(k) || numbers[k]) continue;
        const bool is_result = k == 0 && saves_result;
        arrays[k] = is_last ? (is_result ? pass.take_result() : pass.take_input(k))
                            : (is_result ? pass.result() : pass.input(k));
        see_through_lazy_copy(arrays[k]);
      }
      pass.set(i, gradient(derivative, arrays));
    }
  }

  void vjp(Backward& pass) const override {
    const size_t arity = rule->arity();
    const Tensor upstream = pass.tracked_grad();
    for (size_t i = 0; i < arity; ++i) {
      if (!pass.needs(i)) continue;
      Elementwise derivative(name, kDerivative, rule->derivative(i));
      const Program& program = derivative.rule->program();
      std::array<Tensor, kMostInputs> inputs;
      inputs[arity] = upstream;
      for (size_t k = 0; k < arity; ++k) {
        if (!program.reads(k)) continue;
        derivative.numbers[k] = numbers[k];
        inputs[k] = k == 0 && saves_result ? pass.tracked_result() : pass.tracked_input(k);
      }
      if (!program.formula().defined()) {
        pass.set_zero(i);
      } else if (program.formula()->op == Op::Operand) {
        pass.set(i, upstream);
      } else if (arity + 1 < kMostInputs) {
        pass.set(i, autograd::call(derivative, std::span(inputs).first(arity + 1)));
      } else {
        pass.set(i, derivative.step_by_step(inputs, upstream.dtype()));
      }
    }
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    std::vector<onnx::Value> operands = c.inputs();
    for (size_t i = 0; i < operands.size(); ++i) {
      if (numbers[i]) operands[i] = c.number(*numbers[i], common);
    }
    return onnx_form(c, *function, operands, common);
  }

  const Function* function;
  const Rule* rule;
  std::array<std::optional<Scalar>, kMostInputs> numbers;
  unsigned bools = 0;             ///< A bit for each number that was given as a bool.
  DType common = DType::Float32;  ///< What it computes in.
  bool is_fused = false;
  bool saves_result = false;

 private:
  // Tensors with dimensions decide. Those without, and after them numbers, count only if they are of a higher kind.
  DType common_dtype(const Forward& call) const {
    const Domain domain = function->domain;
    std::array<DType, 3> by_priority{DType::Bool, DType::Bool, DType::Bool};
    for (size_t i = 0; i < rule->arity(); ++i) {
      const Array& array = call.input(i);
      if (!array.defined() && !numbers[i]) continue;
      if (array.defined() && domain == Domain::FloatingOnly) require_floating(name, array);
      const DType dtype = array.defined()            ? array.dtype
                          : (bools & (1U << i)) != 0 ? DType::Bool
                                                     : dtype_of(*numbers[i]);
      require(domain != Domain::Arithmetic || dtype != DType::Bool,
              "{}: operand {} is bool; use the logical operators, or convert it with to()", name, i);
      require(domain != Domain::Whole || !is_floating_point(dtype), "{}: operand {} is {}, not an integer or bool",
              name, i, dtype);
      DType& own = by_priority[array.defined() ? static_cast<size_t>(array.rank() == 0) : 2];
      own = promote(own, dtype);
    }
    DType widest = DType::Bool;
    for (const DType dtype : by_priority) {
      if (kind_of(dtype) > kind_of(widest)) widest = dtype;
    }
    require(domain != Domain::Numeric || widest != DType::Bool, "{}: the operands are all bool; convert one with to()",
            name);
    // A comparison's result is bool whatever the type, so that may widen until it holds the number.
    for (size_t i = 0; i < rule->arity() && domain == Domain::Predicate && !is_floating_point(widest); ++i) {
      if (numbers[i] && !fits(*numbers[i], widest)) widest = DType::Float64;
    }
    return domain == Domain::Floating ? floating(widest) : widest;
  }

  /// A comparison of bfloat16 is with the nearest of that type, so that `x == 0.1` holds where x was set to 0.1.
  void round_operands(Arrays arrays) {
    for (size_t i = 0; i < rule->arity(); ++i) {
      if (numbers[i]) numbers[i] = static_cast<float>(BFloat16(numbers[i]->as<float>()));
      arrays[i] = to_dtype(arrays[i], DType::BFloat16);
    }
  }

  Shape common_shape(const Forward& call) const {
    Shape shape;
    for (size_t i = 0; i < rule->arity(); ++i) {
      const Shape& own = call.input(i).shape;
      if (!own.empty() && own != shape) shape = shape.empty() ? own : broadcast_shapes(name, shape, own);
    }
    return shape;
  }

  /// Undefined unless one operand is a float32 or bfloat16 array, and the others are numbers.
  Unary as_unary(Arrays arrays) const {
    if (function == &kDerivative || function->domain == Domain::Predicate) return {};
    Unary unary{function, rule};
    size_t count = 0;
    for (size_t i = 0; i < rule->arity(); ++i) {
      if (numbers[i]) {
        unary.numbers[i] = numbers[i]->as<double>();
      } else {
        unary.position = i;
        ++count;
      }
    }
    const Array& x = arrays[unary.position];
    return count == 1 && x.defined() && is_accelerated(x) ? unary : Unary();
  }

  bool is_read_back(const Forward& call, size_t operand) const {
    if (operand == 0 && function->saves != Saves::Operands) return false;
    for (size_t i = 0; i < rule->arity(); ++i) {
      if (call.needs(i) && rule->derivative(i).program().reads(operand)) return true;
    }
    return false;
  }

  /// Those that the required derivatives read. One that is about to be written over is saved as a copy.
  void save_operands(Forward& call, Arrays arrays, const Array& overwritten) const {
    for (size_t k = 0; k < rule->arity(); ++k) {
      const bool stands_for_result = k == 0 && function->saves != Saves::Operands && !saves_result;
      if (arrays[k].defined() && (stands_for_result || is_read_back(call, k)))
        call.save_input(k, arrays[k].storage == overwritten.storage ? clone(arrays[k]) : arrays[k]);
    }
  }

  /// Undefined unless a pending pass takes the sum over.
  static Array deferred_sum(const Array& a, const Array& b, bool in_place) {
    if (!a.defined() || !b.defined() || !is_real(a.dtype) || b.dtype != a.dtype || a.shape != b.shape) return {};
    if (!in_place) return fusion::defer_add(a, b);
    return fusion::defer_add_in_place(a, b) ? a : Array();
  }

  Array compute(const Unary& unary, Arrays arrays, DType dtype, const Shape& shape, const Array& target) const {
    const auto inputs = arrays.first(rule->arity());
    std::ranges::for_each(inputs, see_through_lazy_copy);
    if (!target.defined() && is_real(dtype) && function->domain != Domain::Predicate && is_worth_deferring(shape)) {
      return deferred(*rule, arrays, shape, dtype);
    }
    Array y = target.defined() ? target
                               : result_for(inputs, shape, function->domain == Domain::Predicate ? DType::Bool : dtype);
    const bool asks_onednn =
        function->onednn != nullptr && prefers_onednn() && arrays[0].defined() && lie_alike(arrays[0], y);
    if (asks_onednn && unary.defined() && !is_binary(unary.onednn())) {
      forward_on_onednn(unary, arrays[0], y);
    } else if (asks_onednn && arrays[1].defined() && lie_alike(y, arrays[1])) {
      binary_on_onednn(function->onednn({}).algorithm, arrays[0], arrays[1], y);
    } else {
      run(*rule, arrays, dtype, y);
    }
    return y;
  }

  /// `arrays` holds what `derivative` reads of the operands, and then the gradient of the result.
  Array gradient(const Rule& derivative, Arrays arrays) const {
    Array& dy = arrays[rule->arity()];
    if (derivative.program().formula()->op == Op::Operand) return std::move(dy);
    const Unary unary = as_unary(arrays);
    const Array& saved = arrays[unary.position];
    const bool defers = is_real(dy.dtype) && is_worth_deferring(dy.shape);
    const bool joins_fusion = is_fused && unary.is_clamp() && (!defers || fusion::is_pending_affine(saved));
    const bool asks_onednn = unary.defined() && dy.dtype == DType::Float32 && function->onednn != nullptr &&
                             prefers_onednn() && !is_binary(unary.onednn());
    if ((joins_fusion || asks_onednn) && saved.is_dense()) {
      dy = to_strides(dy, saved.strides);
      if (joins_fusion) return fusion::clamp_gradient(unary.clamp(), saved, std::move(dy));
    }
    if (defers) return deferred(derivative, arrays, dy.shape, dy.dtype);
    Array dx = result_for(arrays, dy.shape, dy.dtype);
    asks_onednn&& saved.is_dense() ? backward_on_onednn(unary, saved, dy, dx) : run(derivative, arrays, dy.dtype, dx);
    return dx;
  }

  std::array<Argument, kMostInputs> arguments_of(const Rule& which, Arrays arrays) const {
    std::array<Argument, kMostInputs> arguments;
    for (size_t i = 0; i < which.arity(); ++i) arguments[i] = numbers[i] ? Argument(*numbers[i]) : Argument(arrays[i]);
    return arguments;
  }

  profile::Label label_of(const Rule& which) const { return {name, &which == rule ? "forward" : "backward", "kiln"}; }

  void run(const Rule& which, Arrays arrays, DType dtype, const Array& out) const {
    std::optional<profile::Span> span;
    if (kind == Kind::Fast) span.emplace(label_of(which), out.shape);
    which.program().run(dtype, out, std::span<const Argument>(arguments_of(which, arrays)).first(which.arity()));
  }

  Array deferred(const Rule& which, Arrays arrays, Shape shape, DType dtype) const {
    for (Array& x : arrays) x = fusion::as_formula(std::move(x));
    Array result = ordered_like(arrays, shape, dtype);
    return defer(label_of(which), which.program(),
                 std::span<const Argument>(arguments_of(which, arrays)).first(which.arity()), std::move(result));
  }

  /// Each derivative has one more operand. Where there is no room for that, each step becomes a call of its own.
  Tensor step_by_step(std::span<const Tensor> inputs, DType dtype) const {
    static const auto* const rules = [] {
      auto* made = new std::map<Op, Rule>;
      for (auto op = static_cast<size_t>(Op::Add); op < kOpCount; ++op) {
        made->try_emplace(Op(op), Expr(Op(op), Expr::operand(0), Expr::operand(1), Expr::operand(2)), 3);
      }
      return made;
    }();
    std::map<const Expr::Node*, Tensor> known;
    const auto value_of = [&](const auto& self, X x) -> Tensor {
      if (!x.defined() || x->op == Op::Constant) return wrap(filled({}, x.defined() ? x->constant : 0, dtype));
      if (x->op == Op::Operand)
        return numbers[x->operand] ? wrap(filled({}, *numbers[x->operand], dtype)) : inputs[x->operand];
      if (const auto found = known.find(x.get()); found != known.end()) return found->second;
      const auto& [a, b, c] = x->arguments;
      return known[x.get()] = autograd::call(Elementwise(name, kDerivative, rules->at(x->op)), self(self, a),
                                             self(self, b), self(self, c));
    };
    return value_of(value_of, rule->program().formula());
  }
};

}  // namespace

Tensor Operands::call(const char* op, const Function& function, bool in_place) {
  Elementwise call(op, function, function.rule(count_));
  std::array<Tensor, kMostArguments> inputs;
  size_t tensors = 0;
  for (size_t i = 0; i < count_; ++i) {
    Operand& operand = *all_[i];
    call.numbers[i] = operand.number_;
    call.bools |= operand.is_bool_ ? 1U << i : 0;
    if (operand.number_) continue;
    array_of(op, operand.tensor_);
    inputs[i] = std::move(operand.tensor_);
    ++tensors;
  }
  // Only these have kernels that approximate.
  if (tensors == 1 &&
      (function.domain == Domain::FloatingOnly || (function.domain == Domain::Floating && count_ == 1))) {
    call.kind = autograd::Operator::Kind::Fast;
  }
  return autograd::call(call, std::span(inputs).first(count_), in_place);
}

}  // namespace kiln::elementwise
