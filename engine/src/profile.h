#pragma once

#include <kiln/profiler.h>
#include <kiln/scoped.h>
#include <kiln/shape.h>

#include <compare>

namespace kiln::profile {

/// A row of the table. The strings live as long as the process.
struct Label {
  const char* op;
  const char* direction;
  const char* kernel;
};

/// Times one kernel while the profiler is on. Spans inside it are subtracted; those inside parallel loops are not kept.
class Span : Scoped {
 public:
  explicit Span(const Label& label, const Shape& shape = {}, double flops = 0);
  ~Span();

  void set_shape(const Shape& shape) {
    if (active_) shape_ = shape;
  }
  /// Gives it no row.
  void dismiss() { is_dismissed_ = true; }

 private:
  bool active_;
  bool is_dismissed_ = false;
  Label label_;
  Shape shape_;
  double flops_;
  double start_ = 0;
  double inside_ = 0;
  Span* outer_ = nullptr;
};

}  // namespace kiln::profile
