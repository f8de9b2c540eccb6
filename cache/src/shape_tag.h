#pragma once

#include <kiln/cache.h>

#include <atomic>

namespace kiln::cache {

/// One input shape of one ShapeLimit. The entries that its calls use carry its claim until it retires.
class ShapeTag : public std::enable_shared_from_this<ShapeTag> {
 public:
  explicit ShapeTag(std::span<const int64_t> shape) : shape_(shape.begin(), shape.end()) {}

  /// The tag of this thread's innermost scope, if any.
  static ShapeTag* current();
  /// The same, for work that runs after the scope has ended: backward and pending passes.
  static std::shared_ptr<ShapeTag> capture();

  std::span<const int64_t> shape() const { return shape_; }
  bool retired() const { return retired_; }
  void retire();

 private:
  std::vector<int64_t> shape_;
  std::atomic<bool> retired_ = false;
};

/// Goes back into the scope, or the lack of one, where a tag was captured.
class ResumedScope : Scoped {
 public:
  explicit ResumedScope(ShapeTag* tag);
  ~ResumedScope();

 private:
  ShapeTag* outer_;
};

}  // namespace kiln::cache
