#pragma once

#include <kiln/distributed.h>

#include <memory>

namespace kiln::distributed {

/// An operation that has started. Its memory must stay in place until it is done.
class Request : Scoped {
 public:
  virtual ~Request() = default;
  /// Also moves all operations along.
  virtual bool done() = 0;
};
using RequestPtr = std::unique_ptr<Request>;

/// A sequence of collective operations, which every rank starts in the same order.
class Channel : Scoped {
 public:
  virtual ~Channel() = default;
  /// In place. Takes no ReduceOp::Avg.
  virtual RequestPtr all_reduce(void* values, int64_t count, DType dtype, ReduceOp op) = 0;
  virtual RequestPtr broadcast(void* bytes, int64_t count, int source) = 0;
  /// Collective. The new one's order is independent of this one's.
  virtual std::unique_ptr<Channel> duplicate() = 0;
};

/// What Kiln needs of MPI. It is a library of its own, loaded under a launcher, so other programs pay nothing for it.
class Transport : Scoped {
 public:
  virtual ~Transport() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual Channel& world() = 0;
  /// Whether MPI has granted the process more threads than one, even if those never call it.
  virtual bool allows_threads() const = 0;
  /// False once MPI has been finalized, which a program that also calls it may have done.
  virtual bool is_open() const = 0;
  virtual void close() = 0;
  /// Ends every rank.
  virtual void abort(int status) = 0;
};

}  // namespace kiln::distributed

extern "C" kiln::distributed::Transport* kiln_open_transport();
