#include "elementwise/deferred.h"

#include <kiln/settings.h>

#include <algorithm>
#include <thread>

#include "array_math.h"
#include "backlog.h"
#include "buffer.h"
#include "elementwise/sweep.h"
#include "elementwise/vector_loops.h"
#include "parallel.h"
#include "pending.h"

namespace kiln::elementwise {
namespace {

/// A result that waits keeps at most this many times its own size alive.
constexpr double kMostHeld = 4.25;
/// As much as its own size, and some broadcast operands.
constexpr double kLittleHeld = 1.25;
/// In additions, about what storing a result and reading it twice takes.
constexpr int64_t kMostRepeatedCost = 48;

double bytes_of(const Array& x) { return static_cast<double>(x.storage->bytes()); }

bool same_view(const Array& a, const Array& b) {
  return a.storage == b.storage && a.offset == b.offset && a.shape == b.shape && a.has_strides(b.strides);
}

struct Formula final : Pending {
  Formula(const profile::Label& its_label, const Program& its_program, std::span<const Argument> given,
          const Array& result)
      : label(its_label),
        program(&its_program),
        arrays(given.size()),
        arguments(given.begin(), given.end()),
        layout{.dtype = result.dtype, .shape = result.shape, .strides = result.strides} {
    for (size_t k = 0; k < given.size(); ++k) {
      const bool is_array = program->reads(k) && given[k].array != nullptr;
      if (is_array) arrays[k] = *given[k].array;
      arguments[k].array = is_array ? &arrays[k] : nullptr;
    }
  }

  std::vector<const Array*> inputs() const override {
    std::vector<const Array*> all;
    all.reserve(arrays.size());
    for (const Array& array : arrays) all.push_back(&array);
    return all;
  }

  Array run(bool last_use) const override {
    return run_with(last_use, [](const Fused& fused, const Array& result) {
      Sweep::run_all(fused.program(), DType::Float32, result, fused.arguments());
    });
  }

  Array run_with(bool last_use, FunctionRef<void(const Fused&, const Array&)> fill) const {
    Fused fused(*program, arguments, layout.shape);
    const profile::Span span(label, layout.shape);
    Array result = last_use ? fused.take_over_input(layout) : Array();
    if (!result.defined()) result = Array::strided(layout.shape, layout.strides, layout.dtype);
    fill(fused, result);
    return result;
  }

  profile::Label label;
  const Program* program;
  std::vector<Array> arrays;
  std::vector<Argument> arguments;
  Array layout;                              ///< Of the result, without a storage.
  mutable std::atomic<int64_t> repeats = 0;  ///< How often it has been part of a pass that did not keep its result.
  std::thread::id author = std::this_thread::get_id();
};

/// Null for another thread's. That one may be writing to the operands, and waits only for a read through the storage.
std::shared_ptr<Formula> formula_of(const Array& x) {
  auto formula = x.defined() && x.storage->pending() ? pending_as<Formula>(x) : nullptr;
  return formula && formula->author == std::this_thread::get_id() ? formula : nullptr;
}

/// The storages that some inputs lead to, each after one that reads it.
struct Survey {
  struct Entry {
    const Array* array;
    std::shared_ptr<Formula> formula;  ///< Null for values that are in memory.
    long uses = 1;

    bool is_shared() const { return array->storage.use_count() > uses; }
  };

  explicit Survey(std::span<const Argument> inputs) { add(inputs); }

  void add(std::span<const Argument> inputs) {
    for (const auto& [array, number] : inputs) {
      if (array == nullptr || !array->defined()) {
        ++parts;
        continue;
      }
      const auto known =
          std::ranges::find(entries, array->storage, [](const Entry& entry) -> auto& { return entry.array->storage; });
      if (known != entries.end()) {
        ++known->uses;
        continue;
      }
      const auto formula = entries.emplace_back(array, formula_of(*array)).formula;
      if (formula) {
        parts += formula->program->parts() + (array->dtype == DType::BFloat16 ? 1 : 0);
        cost += formula->program->cost();
        add(formula->arguments);
      } else {
        ++leaves;
        held += bytes_of(*array);
      }
    }
  }

  std::vector<Entry> entries;
  size_t leaves = 0;
  size_t parts = 0;
  int64_t cost = 0;
  double held = 0;
};

bool may_repeat(const Array& x, const Formula& formula) {
  const Survey behind(formula.arguments);
  return behind.held <= kLittleHeld * bytes_of(x) &&
         formula.repeats * (behind.cost + formula.program->cost()) < kMostRepeatedCost;
}

/// `operand` of a formula, as a reader sees it who has `view` of all of the result. Undefined if no strides show that.
Array seen_through(const Array& view, const Array& result, const Array& operand) {
  Array whole = operand.expand(result.shape);
  if (view.shape == result.shape && view.has_strides(result.strides)) return whole;
  const Array in_order = whole.permute(axes_by_stride(result.shape, result.strides));
  const Shape axes = axes_by_stride(view.shape, view.strides);
  const auto ordered = view_strides(in_order.shape, in_order.strides, view.permute(axes).shape);
  if (!ordered) return {};
  Shape strides = *ordered;
  for (int64_t i = 0; i < axes.size(); ++i) strides[axes[i]] = (*ordered)[i];
  return whole.as_strided(view.shape, strides, whole.offset);
}

/// The first formula behind the inputs that should be computed and kept.
Array first_to_keep(std::span<const Argument> inputs, int64_t count) {
  for (const auto& entry : Survey(inputs).entries) {
    if (!entry.formula) continue;
    const bool is_only_use = !entry.is_shared() && entry.formula->repeats == 0;
    if (entry.array->numel() != count || !(is_only_use || may_repeat(*entry.array, *entry.formula)))
      return *entry.array;
  }
  return {};
}

}  // namespace

/// Writes formulas into those that read them.
class Fused::Merger {
 public:
  /// `inputs` broadcast to `result`, of which the pass has `view`. Undefined if it cannot see them so.
  Expr merge(const Program& program, std::span<const Argument> inputs, const Array& view, const Array& result) {
    std::vector<Array> seen(inputs.size());
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (!program.reads(k) || inputs[k].array == nullptr) continue;
      seen[k] = seen_through(view, result, *inputs[k].array);
      if (!seen[k].defined()) return {};
    }
    parts += program.parts() + static_cast<size_t>(std::ranges::count(inputs, nullptr, &Argument::array));
    std::array<Expr, kMostInputs> operands;
    for (size_t k = 0; k < inputs.size() && fits(); ++k) {
      if (program.reads(k)) operands[k] = seen[k].defined() ? value_of(seen[k]) : Expr(inputs[k].number.as<double>());
    }
    return substitute(program.formula(), operands);
  }

  bool fits() const { return leaves.size() <= kMostInputs && parts <= Program::kMostParts; }

  std::vector<Array> leaves;
  std::vector<std::shared_ptr<Formula>> formulas;
  size_t parts = 0;

 private:
  Expr value_of(const Array& x) {
    for (const auto& [array, value] : known_) {
      if (same_view(array, x)) return value;
    }
    const auto formula = formula_of(x);
    Expr value = formula ? merge(*formula->program, formula->arguments, x, formula->layout) : Expr();
    if (value.defined()) {
      formulas.push_back(formula);
      // Its readers see what they would if it were stored.
      if (x.dtype == DType::BFloat16) {
        value = Expr(Op::Narrow, value);
        ++parts;
      }
    } else {
      value = Expr::operand(leaves.size());
      leaves.push_back(x);
    }
    return known_.emplace_back(x, value).second;
  }

  std::vector<std::pair<Array, Expr>> known_;
};

Fused::Fused(const Array& x) : Fused(identity(), std::array{Argument(x)}, x.shape) {}

Fused::Fused(const Program& program, std::span<const Argument> inputs, const Shape& shape) : given_(&program) {
  for (Array kept; (kept = first_to_keep(inputs, shape.numel())).defined(); kept = {}) kept.materialize();
  const Survey survey(inputs);
  const auto is_shared_formula = [](const Survey::Entry& entry) { return entry.formula && entry.is_shared(); };
  for (const auto& entry : survey.entries) {
    if (!entry.formula && !entry.is_shared()) unshared_.push_back(entry.array->storage.get());
  }
  if (std::ranges::any_of(survey.entries, is_shared_formula)) unshared_.clear();

  Merger merger;
  const Array whole{.shape = shape, .strides = contiguous_strides(shape)};
  const Expr formula = any_deferred(inputs) ? merger.merge(program, inputs, whole, whole) : Expr();
  if (formula.defined() && merger.fits()) {
    merged_.emplace(formula);
    for (const auto& part : merger.formulas) ++part->repeats;
    leaves_ = std::move(merger.leaves);
    arguments_.assign(leaves_.begin(), leaves_.end());
  } else {
    leaves_.resize(inputs.size());
    arguments_.assign(inputs.begin(), inputs.end());
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (inputs[k].array != nullptr) arguments_[k] = leaves_[k] = *inputs[k].array;
    }
  }
  for (const Array& leaf : leaves_) leaf.materialize();
}

Array Fused::take_over_input(const Array& model) {
  const auto lies_alike = [&](const Array& x) {
    return x.dtype == model.dtype && x.shape == model.shape && x.has_strides(model.strides) && x.covers_storage();
  };
  for (const Storage* storage : unshared_) {
    const auto is_in_it = [&](const Array& x) { return x.storage.get() == storage; };
    const auto first = std::ranges::find_if(leaves_, is_in_it);
    if (first == leaves_.end() || first->storage->pinned()) continue;
    if (std::ranges::any_of(leaves_, [&](const Array& x) { return is_in_it(x) && !lies_alike(x); })) continue;
    // Reading a packed one takes memory, and nothing may fail after the move.
    for (const Array& leaf : leaves_) leaf.read_bytes();
    const auto heir = first->storage->move_values_out();
    for (Array& leaf : leaves_) {
      if (is_in_it(leaf)) leaf.storage = heir;
    }
    return {heir, model.dtype, model.shape, model.strides};
  }
  return {};
}

bool is_worth_deferring(const Shape& shape) {
  return shape.numel() >= 2 * kGrain && fusion_enabled() && get_kernels() == Kernels::Auto;
}

Array defer(const profile::Label& label, const Program& program, std::span<const Argument> inputs, Array result) {
  require_room(result.storage->bytes());
  auto formula = std::make_shared<Formula>(label, program, inputs, result);
  for (const Array& input : formula->arrays) {
    if (!is_deferred(input) || input.numel() != result.numel()) input.materialize();
  }
  // Runs stay short, so working one out never recurses far.
  const auto is_too_long = [&] {
    const Survey survey(formula->arguments);
    return survey.leaves > kMostInputs ||
           survey.parts + program.parts() + (result.dtype == DType::BFloat16 ? 1 : 0) > Program::kMostParts ||
           survey.held > kMostHeld * bytes_of(result);
  };
  for (const Array& input : formula->arrays) {
    if (!is_deferred(input)) continue;
    backlog::hand_over(input, formula);
    if (is_too_long()) input.materialize();
  }
  const Survey behind(inputs);
  const double held = Survey(formula->arguments).held / bytes_of(result);
  result.storage->defer(std::move(formula));
  // It may read these in the place of its own inputs.
  for (const auto& entry : behind.entries) {
    if (std::ranges::count(inputs, entry.array, &Argument::array) == 0)
      entry.array->storage->add_reader(result.storage);
  }
  if (held > kMostHeld) result.materialize();
  if (held > kLittleHeld && is_deferred(result)) backlog::add(result);
  return result;
}

Array before_widening(const Array& x) {
  const auto formula = formula_of(x);
  if (!formula || formula->program != &identity() || formula->arrays[0].dtype != DType::BFloat16) return x;
  const Array source = seen_through(x, formula->layout, formula->arrays[0]);
  return source.defined() ? source : x;
}

Array converted(const char* op, const Array& x, DType dtype) {
  if (x.dtype == dtype || !is_real(x.dtype) || !is_real(dtype) || !x.is_dense() || !is_worth_deferring(x.shape))
    return to_dtype(x, dtype);
  return defer({op, "", "kiln"}, identity(), std::array{Argument(x)}, Array::like(x, dtype));
}

void for_each_piece(const Array& x, int64_t unit, PieceVisitor visit) {
  const int64_t length = unit * ceil_div(kGrain / 4, unit);
  // The result may be taking an input's place, so it is completed even if a visit fails.
  std::vector<std::exception_ptr> failures(available_threads());
  const Buffer wide = x.dtype == DType::BFloat16 ? Buffer::floats(available_threads() * length) : Buffer();
  const auto cover = [&](FunctionRef<ConstReals(int64_t, int64_t)> values_of) {
    Partition(x.numel() / unit, kGrain / unit).run([&](int64_t part, int64_t begin, int64_t end) {
      for (int64_t first = begin * unit; first < end * unit; first += length) {
        const int64_t count = std::min(length, (end * unit) - first);
        const ConstReals values = values_of(first, count);
        float* room = wide ? wide.data<float>() + (part * length) : nullptr;
        if (wide) copy_reals(room, values, count);
        try {
          if (!failures[part]) visit(part, first, count, wide ? room : values.floats());
        } catch (const std::exception&) {
          failures[part] = std::current_exception();
        }
      }
    });
  };
  const auto fill = [&](const Fused& fused, const Array& result) {
    const Sweep sweep(fused.program(), DType::Float32, result, fused.arguments());
    const Reals values = result.write_reals();
    cover([&](int64_t first, int64_t count) {
      sweep.run(first, first + count, values + first);
      return values + first;
    });
  };
  const std::shared_ptr<Pending> formula = formula_of(x);
  const auto run = [&](bool last_use) {
    return static_cast<const Formula&>(*formula).run_with(last_use, fill).storage;
  };
  if (!formula || !x.storage->resolve(formula, run)) {
    const ConstReals values = x.read_reals();
    cover([&](int64_t first, int64_t /*count*/) { return values + first; });
  }
  for (const auto& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

Array evaluated(const Array& x) {
  const auto formula = formula_of(x);
  if (!formula) return x;
  ++formula->repeats;
  return formula->run(false).as_strided(x.shape, x.strides, 0);
}

bool is_deferred(const Array& x) { return formula_of(x) != nullptr; }

bool any_deferred(std::span<const Argument> inputs) {
  return std::ranges::any_of(inputs, [](const Argument& x) { return x.array != nullptr && is_deferred(*x.array); });
}

bool was_repeated(const Array& x) {
  const auto formula = formula_of(x);
  return formula && formula->repeats > 0;
}

bool is_cheap_to_repeat(const Array& x) {
  const auto formula = formula_of(x);
  return formula && may_repeat(x, *formula);
}

}  // namespace kiln::elementwise
