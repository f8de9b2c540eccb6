#pragma once

#include "encoding.h"
#include "exported/inputs.h"
#include "exported/table.h"

/// An exported graph as a list of steps. It never changes, so modules and threads share it.
namespace kiln::nn::exported {

struct Result {
  int32_t slot = kNoSlot;              ///< None if nothing reads it.
  const Encoding* encoding = nullptr;  ///< PyTorch's type. Null for a number.
  Shape sizes;                         ///< -1 where that depends on the inputs.
  Shape order;                         ///< Of its axes in PyTorch's memory, outermost first.
  /// A later step writes through a view of it. So it needs memory of its own, in which views work as in PyTorch.
  bool is_written = false;
  bool is_rounded = false;  ///< To PyTorch's type, which is narrower than Kiln's.
};

struct Step {
  /// Without one, the step passes over the next `jump` steps, unless it has an argument that is true.
  const Row* row = nullptr;
  size_t jump = 0;
  std::vector<Argument> arguments;
  std::vector<Result> results;

  bool is_view = false;
  bool must_share = false;  ///< It is a view that a later write goes through, or must show.
  /// The tensor that an operator with an underscore changes. Where nothing else sees that, it just gives a new one.
  int32_t target = kNoSlot;
  bool writes = false;

  std::optional<bool> grad_mode;  ///< The caller's, if empty.
  bool forbids_autocast = false;
  bool only_in_training = false;
  bool counts_batches = false;
  int32_t stand_in = kNoSlot;  ///< The result, when the step does not run.
  std::vector<int32_t> freed;

  std::string name;
  size_t part = 0;
  std::vector<size_t> finished_parts;  ///< Those whose result this is.
};

/// A module. The first is the whole model, and each other comes after its parent.
struct Part {
  size_t parent = 0;
  std::string path;
  std::string python_type = "Module";
};

/// A parameter, buffer or constant.
struct State {
  enum class Kind : uint8_t { Parameter, Buffer, UnsavedBuffer, Constant };

  Kind kind;
  size_t part;
  std::string name;  ///< Within its part.
  int32_t slot;
};

struct Program {
  std::vector<Part> parts;
  std::vector<State> state;
  Inputs inputs;
  std::vector<int32_t> input_slots;
  std::vector<Step> steps;
  std::vector<Argument> outputs;
  size_t slots = 0;
  int32_t real_slot = kNoSlot;  ///< Holds Context::real, for each argument that said float32.
  int32_t witness = kNoSlot;    ///< The first parameter, or else input, that was float32. Its type is that one.
};

/// Also gives the first value of each piece of state. Tied ones are the same tensor.
std::pair<Program, Tensors> read_program(const std::string& path);

/// Works out when each value is last used, and which writes in place something else can see.
void plan_memory(Program& program);

/// Puts its results into the frame.
void run_step(const Step& step, const Context& context, Frame& frame);

}  // namespace kiln::nn::exported
