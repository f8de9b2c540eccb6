#pragma once

#include <optional>

#include "elementwise/program.h"
#include "profile.h"

/// Element-wise fusion. A large float32 or bfloat16 result is left pending as its formula and operands. Whatever reads
/// it in the end, be it a copy, a reduction or a kernel, works the whole run of formulas out block by block, in one
/// pass.
namespace kiln::elementwise {

/// Whether a result of this shape is large enough for a pass over it to cost more than planning does.
bool is_worth_deferring(const Shape& shape);
/// Makes `result`, which is dense, new and float32 or bfloat16, wait as `program` of the inputs. The program outlives
/// it.
Array defer(const profile::Label& label, const Program& program, std::span<const Argument> inputs, Array result);

/// `x` in another type: deferred if it can be, else a copy.
Array converted(const char* op, const Array& x, DType dtype);

/// The same values as bfloat16, if `x` is still to be converted from that. Else `x`.
Array before_widening(const Array& x);

bool is_deferred(const Array& x);
bool any_deferred(std::span<const Argument> inputs);
/// Whether a deferred `x` is better worked out again for each reader than stored: it keeps no more memory alive than
/// it would take, and the repeats so far have not cost much.
bool is_cheap_to_repeat(const Array& x);
/// Whether it has been worked out for some reader.
bool was_repeated(const Array& x);

using PieceVisitor = FunctionRef<void(int64_t part, int64_t first, int64_t count, const float* values)>;
/// Shows all of a dense float32 or bfloat16 `x` to the parts of a Partition, in pieces of whole `unit`s of elements,
/// which it counts in their order in memory. A deferred one is computed and kept on the way, so each piece is still in
/// the cache.
void for_each_piece(const Array& x, int64_t unit, PieceVisitor visit);
/// The values of a deferred `x` in a new array. It stays deferred.
Array evaluated(const Array& x);

/// One program in place of another and of the deferred formulas behind its inputs. Those that others will read too are
/// computed and kept, unless they are cheap to repeat.
class Fused : Scoped {
 public:
  /// The inputs broadcast to `shape`.
  Fused(const Program& program, std::span<const Argument> inputs, const Shape& shape);
  /// The values of `x`.
  explicit Fused(const Array& x);

  const Program& program() const { return merged_ ? *merged_ : *given_; }
  std::span<const Argument> arguments() const { return arguments_; }
  /// Moves an input into a new array like `model`, if it lies like that and only these formulas hold it. They cannot
  /// run again after that.
  Array take_over_input(const Array& model);

 private:
  class Merger;

  const Program* given_;
  std::optional<Program> merged_;
  std::vector<Array> leaves_;
  std::vector<Argument> arguments_;
  std::vector<const Storage*> unshared_;
};

}  // namespace kiln::elementwise
