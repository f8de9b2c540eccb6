#include <kiln/nn/exported.h>
#include <kiln/recompute.h>

#include "exported/program.h"
#include "inspection.h"

namespace kiln::nn {

using namespace exported;

ExportedModule::ExportedModule(std::shared_ptr<const Program> program, const Tensors& values)
    : ExportedPart(program->parts[0].python_type), program_(std::move(program)), parts_{nullptr} {
  for (const Part& one : std::span(program_->parts).subspan(1)) {
    parts_.push_back(&part(one.parent).add(one.path.substr(one.path.rfind('.') + 1), ExportedPart(one.python_type)));
  }
  // A clone needs tensors of its own, whose values it then takes from the original.
  std::vector<std::pair<Shape, DType>> forms;
  for (size_t i = 0; i < values.size(); ++i) {
    const State& state = program_->state[i];
    forms.emplace_back(values[i].shape(), values[i].dtype());
    if (state.kind == State::Kind::Constant) {
      constants_.push_back(values[i]);
    } else if (state.kind == State::Kind::Parameter) {
      part(state.part).add_parameter(state.name, {}) = values[i];
    } else {
      part(state.part).add_buffer(state.name, values[i], {.persistent = state.kind == State::Kind::Buffer});
    }
  }
  find_state();
  cloneable_by([program = program_, constants = constants_, forms] {
    Tensors blanks;
    for (size_t next = 0; const auto& [shape, dtype] : forms) {
      const bool is_constant = program->state[blanks.size()].kind == State::Kind::Constant;
      blanks.push_back(is_constant ? constants[next++].clone() : empty(shape, {dtype}));
    }
    return ExportedModule(program, blanks);
  });
}

ExportedModule& ExportedModule::operator=(ExportedModule&& other) noexcept {
  if (this == &other) return *this;
  program_ = std::move(other.program_);
  parts_ = std::move(other.parts_);
  constants_ = std::move(other.constants_);
  ExportedPart::operator=(std::move(other));
  find_state();
  return *this;
}

void ExportedModule::find_state() {
  state_.clear();
  for (size_t next = 0; const State& state : program_->state) {
    state_.push_back(state.kind == State::Kind::Constant ? &constants_[next++]
                                                         : &part(state.part).own_tensor(state.name));
  }
}

Tensors ExportedModule::call(Tensors inputs) {
  std::vector<const Tensor*> all;
  for (const Tensor& input : inputs) all.push_back(&input);
  const CallScope scope(*this, all);
  if (!has_hooks() || inputs.empty()) return run(std::move(inputs));
  Tensors outputs;
  const Tensor first = with_hooks(inputs[0], [&](Tensor input) {
    inputs[0] = std::move(input);
    outputs = run(std::move(inputs));
    return outputs.empty() ? Tensor() : outputs[0];
  });
  if (!outputs.empty()) outputs[0] = first;
  return outputs;
}

Tensor ExportedModule::forward(Tensor input) {
  require(program_->input_slots.size() == 1 && program_->outputs.size() == 1,
          "the model has {} inputs and {} results, so use call({{...}})", program_->input_slots.size(),
          program_->outputs.size());
  Tensors inputs;
  inputs.push_back(std::move(input));
  return std::move(run(std::move(inputs))[0]);
}

Tensors ExportedModule::run(Tensors inputs) {
  const Program& program = *program_;
  program.inputs.check(inputs);
  for (size_t i = 1; i < parts_.size(); ++i) {
    require(!parts_[i]->has_hooks(), "\"{}\" is inside an exported model, where no hook or weight norm can be added",
            program.parts[i].path);
  }
  Frame frame(program.slots);
  for (size_t i = 0; i < state_.size(); ++i) frame[program.state[i].slot] = *state_[i];
  for (size_t i = 0; i < inputs.size(); ++i) frame[program.input_slots[i]] = std::move(inputs[i]);
  const bool is_double =
      program.witness != kNoSlot && std::get<Tensor>(frame[program.witness]).dtype() == DType::Float64;
  const DType real = is_double ? DType::Float64 : DType::Float32;
  frame[program.real_slot] = real;
  for (size_t i = 0; is_double && i < state_.size(); ++i) {
    if (program.state[i].kind == State::Kind::Constant && state_[i]->dtype() == DType::Float32)
      frame[program.state[i].slot] = state_[i]->to(real);
  }

  for (size_t i = 0; i < program.steps.size(); ++i) {
    const Step& step = program.steps[i];
    const ExportedPart& owner = part(step.part);
    try {
      if (step.row == nullptr) {
        if (step.arguments.empty() || !convert<bool>(step.arguments[0].read(frame))) i += step.jump;
      } else if (!step.only_in_training ||
                 (owner.is_training() && !(step.counts_batches && autograd::is_recomputing()))) {
        run_step(step, {owner.is_training(), owner.sum_over_ranks_, real}, frame);
      } else if (step.stand_in != kNoSlot && !step.results.empty() && step.results[0].slot != kNoSlot) {
        frame[step.results[0].slot] = frame[step.stand_in];
      }
    } catch (const Error& error) {
      const std::string& path = program.parts[step.part].path;
      fail("{} in {}: {}", step.name, path.empty() ? "the model" : path, error.what());
    }
    for (const int32_t slot : step.freed) frame[slot] = {};
    if (step.results.empty() || step.results[0].slot == kNoSlot) continue;
    if (const auto* result = std::get_if<Tensor>(&frame[step.results[0].slot])) {
      for (const size_t index : step.finished_parts) {
        if (index > 0) CallObserver::notify(*parts_[index], *result);
      }
    }
  }
  Tensors outputs;
  for (const Argument& output : program.outputs) {
    outputs.push_back(convert<Tensor>(output.read(frame)));
    // A pending result holds the last layer's input.
    if (outputs.back().defined() && !outputs.back().requires_grad()) outputs.back().materialize();
  }
  return outputs;
}

ExportedModule load_exported(const std::string& path) {
  auto [program, values] = read_program(path);
  return {std::make_shared<const Program>(std::move(program)), values};
}

}  // namespace kiln::nn
