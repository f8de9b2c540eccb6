#pragma once

#include <kiln/function_ref.h>
#include <kiln/scoped.h>

#include <optional>

#include "node.h"

namespace kiln::autograd {

/// Follows the backward passes that add to some leaves, so that it can start on their gradients before a pass ends.
class BackwardListener : Scoped {
 public:
  /// Whether the pass will give a leaf a gradient.
  using Reaches = FunctionRef<bool(Node*)>;

  virtual ~BackwardListener() = default;

  /// False if the pass does not concern it, and then nothing else is called.
  virtual bool begin(Reaches reaches) = 0;
  /// A factor for the gradient that the pass starts from.
  virtual std::optional<double> weight() const = 0;
  /// The pass has added all that it will to this leaf's gradient.
  virtual void finished_with(Node& leaf) = 0;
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
class Audience : Scoped {
 public:
  Audience() = default;
  ~Audience();

  void begin(BackwardListener::Reaches reaches);
  double weight() const;
  void finished_with(Node& leaf) const;
  void poll() const;
  void end();

 private:
  std::vector<BackwardListener*> listeners_;
};

}  // namespace kiln::autograd
