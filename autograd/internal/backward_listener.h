#pragma once

#include <kiln/function_ref.h>
#include <kiln/scoped.h>

#include <kiln/tensor.h>
#include <optional>

#include "array.h"

namespace kiln::autograd {

/// Follows the backward passes that add to some leaves, so that it can start on their gradients before a pass ends.
class BackwardListener : Scoped {
 public:
  /// Stands for a leaf during one pass.
  using Leaf = const void*;
  /// Null unless the pass will give this leaf a gradient.
  using Reached = FunctionRef<Leaf(const Tensor&)>;

  virtual ~BackwardListener() = default;

  /// False if the pass does not concern it, and then nothing else is called.
  virtual bool begin(Reached reached) = 0;
  /// A factor for the gradients of the pass. With 0, it adds nothing to any.
  virtual std::optional<double> weight() const = 0;
  /// The pass has added all that it will to this leaf's gradient.
  virtual void finished_with(Leaf leaf) = 0;
  /// Between two operators.
  virtual void poll() = 0;
  virtual void end() = 0;
  /// In place of `end`, or after it, when an exception ends the pass.
  virtual void abandon() noexcept = 0;
};

/// A listener hears the passes of every thread, in the order in which it was added.
void add_listener(BackwardListener& listener);
void remove_listener(BackwardListener& listener);

/// The listeners that one pass concerns.
class ActiveListeners : Scoped {
 public:
  ActiveListeners() = default;
  ~ActiveListeners();

  /// Applies their weight to `start`, the gradient that the pass starts from.
  void begin(BackwardListener::Reached reached, Array& start);
  bool empty() const { return listeners_.empty(); }
  bool wants_gradients() const { return weight_ != 0; }
  void finished_with(BackwardListener::Leaf leaf) const;
  void poll() const;
  void end();

 private:
  std::vector<BackwardListener*> listeners_;
  double weight_ = 1;
};

}  // namespace kiln::autograd
