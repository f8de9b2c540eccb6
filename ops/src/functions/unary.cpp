#include "functions/unary.h"

namespace kiln::elementwise {
namespace {

void run(const Unary& unary, const Rule& rule, ConstReals x, const float* dy, Reals out, int64_t count) {
  std::array<Stream, kMostArguments + 1> inputs;
  for (size_t i = 0; i < kMostArguments; ++i) inputs[i] = {&unary.numbers[i], DType::Float64, 0};
  inputs[unary.position] = {x.bytes(), x.dtype()};
  inputs[unary.rule->arity()] = {dy};
  rule.program().run(DType::Float32, {out.bytes(), out.dtype()}, inputs, count);
}

}  // namespace

Clamp Unary::clamp() const {
  if (!is_clamp()) return {};
  return rule->arity() == 1 ? Clamp{.low = 0} : Clamp{static_cast<float>(numbers[1]), static_cast<float>(numbers[2])};
}

void Unary::apply(ConstReals x, Reals y, int64_t count) const { run(*this, *rule, x, nullptr, y, count); }

void Unary::backward(const float* saved, const float* dy, float* dx, int64_t count) const {
  run(*this, rule->derivative(position), saved, dy, dx, count);
}

}  // namespace kiln::elementwise
