#include "elementwise/program.h"

#include <algorithm>
#include <bit>

#include "elementwise/deferred.h"
#include "elementwise/sweep.h"
#include "require.h"

namespace kiln::elementwise {
namespace {

constexpr size_t kFirstTemporary = kMostInputs + Program::kMostParts;

int64_t cost_of(Op op) {
  if (op == Op::Lgamma || op == Op::Polygamma || op == Op::Pow) return 64;
  if (op >= Op::Exp && op < Op::Floor) return 8;
  return op == Op::Div || op == Op::Sqrt || op == Op::Fmod || op == Op::Scramble ? 4 : 1;
}

}  // namespace

Program::Program(Expr formula) : formula_(std::move(formula)) {
  // Formulas are short, so searching a list is quicker than keeping a map.
  std::vector<std::pair<const Expr::Node*, size_t>> visited;
  const auto place_of = [&](const auto& self, X x) -> size_t {
    if (!x.defined()) return 0;
    if (x->op == Op::Operand) {
      reads_ |= 1U << x->operand;
      return x->operand;
    }
    if (x->op == Op::Constant) {
      const auto bits = [](double value) { return std::bit_cast<uint64_t>(value); };
      const auto index =
          static_cast<size_t>(std::ranges::find(constants_, bits(x->constant), bits) - constants_.begin());
      if (index == constants_.size()) constants_.push_back(x->constant);
      return kMostInputs + index;
    }
    for (const auto& [node, place] : visited) {
      if (node == x.get()) return place;
    }
    const auto& [a, b, c] = x->arguments;
    const std::array in{self(self, a), self(self, b), self(self, c)};
    auto step = std::ranges::find_if(steps_, [&](const Step& known) { return known.op == x->op && known.in == in; });
    if (step == steps_.end()) {
      step = steps_.insert(step, {x->op, kFirstTemporary + steps_.size(), in});
      cost_ += cost_of(x->op);
    }
    return visited.emplace_back(x.get(), step->out).second;
  };
  result_ = place_of(place_of, formula_);
  share_temporaries();
  require(constants_.size() <= kMostParts && places_ <= Blocks::kMostPlaces, "a formula of {} steps is too large",
          steps_.size());
}

/// Hands the place of each step's result on to a later one after its last use, and closes the gap before them.
void Program::share_temporaries() {
  std::vector<size_t> last_use(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    for (const size_t in : steps_[i].in) {
      if (in >= kFirstTemporary) last_use[in - kFirstTemporary] = i;
    }
  }
  places_ = kMostInputs + constants_.size();
  std::vector<size_t> idle;
  for (size_t i = 0; i < steps_.size(); ++i) {
    for (size_t& in : steps_[i].in) {
      if (in < kFirstTemporary) continue;
      const size_t source = in - kFirstTemporary;
      in = steps_[source].out;
      if (last_use[source] == i && std::ranges::find(idle, in) == idle.end()) idle.push_back(in);
    }
    if (idle.empty()) idle.push_back(places_++);
    result_ = steps_[i].out = idle.back();
    idle.pop_back();
  }
}

void Program::run(DType dtype, const Stream& out, std::span<const Stream> inputs, int64_t count) const {
  Blocks(*this, widened(dtype), count).run_line(out, inputs, count);
}

void Program::run(DType dtype, const Array& out, std::span<const Argument> inputs) const {
  dtype = widened(dtype);
  if (dtype != DType::Float32 || !any_deferred(inputs)) return Sweep::run_all(*this, dtype, out, inputs);
  // This computes those that read `out`.
  out.write_bytes();
  const Fused fused(*this, inputs, out.shape);
  Sweep::run_all(fused.program(), dtype, out, fused.arguments());
}

const Program& identity() {
  return compiled([](X x) { return x; });
}

const Program& addition() {
  return compiled([](X a, X b) { return a + b; });
}

}  // namespace kiln::elementwise
