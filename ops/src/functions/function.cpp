#include "functions/function.h"

namespace kiln::elementwise {
namespace {

/// Of several threads that make it, the first to finish wins.
template <class Make>
const Rule& made_once(std::atomic<const Rule*>& slot, const Make& make) {
  const Rule* known = slot;
  if (known != nullptr) return *known;
  std::unique_ptr<const Rule> made = make();
  return slot.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

}  // namespace

const Rule& Rule::derivative(size_t operand) const {
  return made_once(derivatives_[operand], [&] {
    const bool is_given = operand < kMostArguments && gradients_[operand].make != nullptr;
    const Expr formula =
        is_given ? gradients_[operand].make() : differentiate(program_.formula(), operand, Expr::operand(arity_));
    return std::make_unique<Rule>(formula, arity_ + 1);
  });
}

const Rule& Function::rule(size_t arity) const {
  return made_once(rule_, [&] { return std::make_unique<Rule>(value.make(), arity, gradients); });
}

}  // namespace kiln::elementwise
