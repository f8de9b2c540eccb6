#include <algorithm>
#include <map>

#include "exported/program.h"
#include "require.h"

namespace kiln::nn::exported {
namespace {

constexpr size_t kNever = SIZE_MAX;

template <class Visit>
void for_each_slot(Step& step, const Visit& visit) {
  for (Argument& argument : step.arguments) {
    if (argument.slot != kNoSlot) visit(argument);
    for (Argument& item : argument.items) {
      if (item.slot != kNoSlot) visit(item);
    }
  }
}

/// The values that share their memory in PyTorch.
struct Family {
  size_t last_use;         ///< Of the members so far.
  Result* root = nullptr;  ///< Null for an input or state.
  std::optional<size_t> last_write;
  /// Families that share memory with this one in PyTorch but not here, and the steps that made them.
  std::vector<std::pair<size_t, const Step*>> twins;
};

class Planner {
 public:
  explicit Planner(Program& program)
      : steps_(program.steps), last_use_(program.slots), family_(program.slots), families_(program.slots, {kNever}) {
    for (size_t i = 0; i < steps_.size(); ++i) {
      for_each_slot(steps_[i], [&](const Argument& argument) { last_use_[argument.slot] = i; });
      for (const int32_t slot : {steps_[i].target, steps_[i].stand_in}) {
        if (slot != kNoSlot) last_use_[slot] = i;
      }
    }
    for (const Argument& output : program.outputs) {
      if (output.slot != kNoSlot) last_use_[output.slot] = kNever;
    }
    for (size_t slot = 0; slot < program.slots; ++slot) family_[slot] = slot;
    for (size_t i = 0; i < steps_.size(); ++i) find_families(i);
    for (size_t i = 0; i < steps_.size(); ++i) protect(i), hand_over(i);
    for (size_t slot = 0; slot < program.slots; ++slot) {
      if (const auto last = last_use_[slot]; last && *last != kNever)
        steps_[*last].freed.push_back(static_cast<int32_t>(slot));
    }
  }

 private:
  Family& family_of(int32_t slot) { return families_[family_[slot]]; }

  void find_families(size_t i) {
    Step& step = steps_[i];
    int32_t source = step.is_view ? step.arguments[0].slot : kNoSlot;
    if (step.target != kNoSlot) {
      Family& family = family_of(step.target);
      for (const auto& [twin, maker] : std::exchange(family.twins, {})) {
        require(families_[twin].last_use <= i, "it writes with {} to memory that {} shares; clone that tensor first",
                step.name, maker->name);
      }
      // A write under no_grad keeps the tensor's history, which a new tensor would lack.
      step.writes = family.last_use > i || step.grad_mode == false || step.row->sharing == Sharing::InPlace;
      if (step.writes) {
        source = step.target;
        family.last_write = i;
        if (family.root != nullptr) family.root->is_written = true;
      }
    }
    for (Result& result : step.results) {
      if (result.slot == kNoSlot) continue;
      if (source == kNoSlot) {
        family_of(result.slot) = {i, &result};
      } else {
        family_[result.slot] = family_[source];
      }
      Family& family = family_of(result.slot);
      family.last_use = std::max(family.last_use, last_use_[result.slot].value_or(i));
      if (!last_use_[result.slot]) result.slot = kNoSlot;
    }
    if (step.row != nullptr && step.row->sharing == Sharing::EachView) find_twins(step);
  }

  void find_twins(const Step& step) {
    for (const Argument& list : step.arguments) {
      for (size_t i = 0; list.items.size() == step.results.size() && i < list.items.size(); ++i) {
        const int32_t from = list.items[i].slot;
        const int32_t to = step.results[i].slot;
        if (from == kNoSlot || to == kNoSlot) continue;
        family_of(from).twins.emplace_back(family_[to], &step);
        family_of(to).twins.emplace_back(family_[from], &step);
      }
    }
  }

  /// Kiln's operators may keep, or even return, an argument where PyTorch's do not.
  void protect(size_t i) {
    Step& step = steps_[i];
    const auto is_written_later = [&](int32_t slot) { return slot != kNoSlot && family_of(slot).last_write >= i; };
    if (step.is_view) step.must_share = is_written_later(step.arguments[0].slot);
    if (step.is_view || step.results.empty() || step.results[0].encoding == nullptr) return;
    for_each_slot(step, [&](Argument& argument) {
      const bool is_target = step.row->sharing == Sharing::InPlace && &argument == step.arguments.data();
      // The norms update their running statistics themselves.
      const bool is_statistic = family_of(argument.slot).root == nullptr &&
                                step.row->parameters.find("running_mean") != std::string_view::npos;
      argument.is_copied =
          argument.kind == kKinds<Tensor> && !is_target && !is_statistic && is_written_later(argument.slot);
    });
  }

  void hand_over(size_t i) {
    Step& step = steps_[i];
    std::map<int32_t, int> uses;
    for_each_slot(step, [&](const Argument& argument) { ++uses[argument.slot]; });
    for_each_slot(step, [&](Argument& argument) {
      argument.is_last_use = last_use_[argument.slot] == i && uses[argument.slot] == 1 && !step.must_share &&
                             !(step.writes && argument.slot == step.target);
    });
  }

  std::vector<Step>& steps_;
  std::vector<std::optional<size_t>> last_use_;
  std::vector<size_t> family_;
  std::vector<Family> families_;
};

}  // namespace

void plan_memory(Program& program) { const Planner planner(program); }

}  // namespace kiln::nn::exported
