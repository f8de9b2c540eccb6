#include "math/formula.h"

#include "array_math.h"
#include "fusion/residual.h"
#include "kernels/arguments.h"
#include "math/onednn.h"
#include "math/promotion.h"
#include "numbers.h"
#include "recorder.h"

namespace kiln {
namespace {

using autograd::Backward;
using autograd::Recorder;
using Arrays = std::array<Array, kMostTerms>;

/// Saves the operands that the required derivatives read, and tells whether they read the result too. An operand that
/// shares memory with `overwritten` is saved as a copy.
bool save_operands(Recorder& record, const Formula& formula, const Arrays& arrays, const Array& overwritten = {}) {
  unsigned reads = 0;
  for (size_t i = 0; i < kMostTerms; ++i) reads |= record.needs(i) ? formula.derivatives[i].reads : 0;
  if (reads == 0) return false;
  for (size_t i = 0; i < kMostTerms; ++i) {
    if ((reads & (1U << i)) == 0) {
      record.save({Array()});
    } else {
      record.save({arrays[i].storage == overwritten.storage ? clone(arrays[i]) : arrays[i]});
    }
  }
  return (reads & kResult) != 0;
}

void differentiate(const char* op, const Formula& formula, Backward& pass) {
  for (size_t i = 0; i < kMostTerms; ++i) {
    if (!pass.needs(i)) continue;
    const auto& [reads, loops] = formula.derivatives[i];
    const bool is_last = !pass.needs(i + 1) && !pass.needs(i + 2);
    std::array<Array, kMostTerms + 1> inputs{is_last ? std::move(pass.grad()) : pass.grad()};
    const DType dtype = inputs[0].dtype;
    if (loops[dtype] == nullptr) {
      pass.set(i, std::move(inputs[0]));
      continue;
    }
    size_t count = 1;
    for (size_t slot = 0; slot <= kMostTerms; ++slot) {
      if ((reads & (1U << slot)) != 0) inputs[count++] = pass.saved(slot);
    }
    const Shape shape = inputs[0].shape;
    pass.set(i, pointwise({op, "backward", "pointwise"}, loops, dtype, shape, std::span(inputs).first(count)));
  }
}

Scalar checked_number(const char* op, Role role, Scalar number, DType dtype) {
  if (role == Role::LowerBound) return checked_lower_bound(op, number, dtype);
  if (role == Role::UpperBound) return checked_upper_bound(op, number, dtype);
  if (role == Role::Stored) require_storable(op, number, dtype);
  if (role == Role::Exponent && !is_floating_point(dtype)) require_fits(op, number, dtype);
  return number;
}

bool may_fuse(const Formula& formula, const Array& a, const Array& b) {
  return formula.is_residual_sum && a.dtype == DType::Float32 && b.dtype == DType::Float32 && a.shape == b.shape;
}

}  // namespace

const Tensor* Terms::tensor(size_t index) const {
  static const Tensor absent;
  return index < count_ ? &operands_[index]->tensor_ : &absent;
}

// Tensors with dimensions decide. Those without, and after them numbers, count only if they are of a higher kind.
DType Terms::common_dtype(const char* op, const Formula& formula) const {
  std::array<DType, 3> by_priority{DType::Bool, DType::Bool, DType::Bool};
  for (size_t i = 0; i < count_; ++i) {
    const Operand& operand = *operands_[i];
    DType dtype = DType::Bool;
    size_t priority = 2;
    if (!operand.number_) {
      const Array& array = array_of(op, operand.tensor_);
      dtype = array.dtype;
      priority = array.rank() > 0 ? 0 : 1;
    } else if (!operand.is_bool_) {
      dtype = dtype_of(*operand.number_);
    }
    require(formula.domain != Domain::Numbers || dtype != DType::Bool,
            "{}: operand {} is bool; use the logical operators, or convert it with to()", op, i);
    by_priority[priority] = promote(by_priority[priority], dtype);
  }
  DType common = DType::Bool;
  for (const DType dtype : by_priority) {
    if (kind_of(dtype) > kind_of(common)) common = dtype;
  }
  // A comparison's result is bool whatever the type, so that may widen until it holds the number.
  for (size_t i = 0; i < count_ && formula.value.gives_bool && !is_floating_point(common); ++i) {
    if (const auto& number = operands_[i]->number_; number && !fits(*number, common)) common = DType::Float64;
  }
  return formula.domain == Domain::Floating ? promote(common, DType::Float32) : common;
}

Shape Terms::common_shape(const char* op) const {
  Shape shape;
  for (size_t i = 0; i < count_; ++i) {
    if (tensor(i)->defined()) shape = broadcast_shapes(op, shape, tensor(i)->shape());
  }
  return shape;
}

Array Terms::take_array(const char* op, const Formula& formula, size_t index, DType dtype) {
  Operand& operand = *operands_[index];
  if (!operand.number_) return take(op, std::move(operand.tensor_));
  return filled({}, checked_number(op, formula.roles[index], *operand.number_, dtype), dtype);
}

Tensor Terms::apply(const char* op, const Formula& formula) && {
  const DType dtype = common_dtype(op, formula);
  const Shape shape = common_shape(op);
  Recorder record(op, {tensor(0), tensor(1), tensor(2)});
  Arrays arrays;
  for (size_t i = 0; i < count_; ++i) arrays[i] = take_array(op, formula, i, dtype);
  const bool saves_result = save_operands(record, formula, arrays);

  Array result = may_fuse(formula, arrays[0], arrays[1]) ? fusion::defer_add(arrays[0], arrays[1]) : Array();
  const auto inputs = std::span(arrays).first(count_);
  if (!result.defined() && suits_onednn(formula.on_onednn, inputs)) {
    result = reuse(inputs[0]);
    arithmetic_on_onednn(formula.on_onednn, result, inputs);
  }
  if (!result.defined()) result = pointwise({op, "forward", "pointwise"}, formula.value, dtype, shape, inputs);
  if (saves_result) record.save({result});
  return record.finish(std::move(result), [op, &formula](Backward& pass) { differentiate(op, formula, pass); });
}

Tensor Terms::apply_in_place(const char* op, const Formula& formula) && {
  Tensor self = *tensor(0);
  const Array& target = autograd::writable(op, self);
  const DType dtype = common_dtype(op, formula);
  const Shape shape = common_shape(op);
  require(kind_of(dtype) <= kind_of(target.dtype), "{}: the result is {}, which cannot be written to a {} tensor", op,
          dtype, target.dtype);
  require(shape == target.shape, "{}: the result has shape {}, which cannot be written to a tensor of shape {}", op,
          shape, target.shape);
  Recorder record(op, {tensor(0), tensor(1), tensor(2)});
  Arrays arrays;
  for (size_t i = 1; i < count_; ++i) arrays[i] = apart_from(take_array(op, formula, i, dtype), target);

  if (!may_fuse(formula, target, arrays[1]) || !fusion::defer_add_in_place(target, arrays[1])) {
    arrays[0] = target;
    const bool saves_result = save_operands(record, formula, arrays, target);
    const profile::Label label{op, "forward", "pointwise"};
    const auto inputs = std::span(arrays).first(count_);
    if (suits_onednn(formula.on_onednn, inputs)) {
      arithmetic_on_onednn(formula.on_onednn, target, inputs);
    } else if (dtype == target.dtype) {
      for (Array& input : inputs) input = to_dtype(input, dtype);
      run_pointwise(label, formula.value[dtype], target, inputs);
    } else {
      copy(target, pointwise(label, formula.value, dtype, shape, inputs));
    }
    if (saves_result) record.save({target});
  }
  return record.finish_in_place(std::move(self), [op, &formula](Backward& pass) { differentiate(op, formula, pass); });
}

}  // namespace kiln
