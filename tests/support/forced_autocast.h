#pragma once

#include <kiln/autocast.h>
#include <kiln/settings.h>

namespace kiln {

/// Rounds every product to bfloat16 until the end of the scope, on any CPU.
class ForcedAutocast : Scoped {
 public:
  ForcedAutocast() { set_bfloat16_forced(true); }
  ~ForcedAutocast() { set_bfloat16_forced(outer_); }

 private:
  bool outer_ = bfloat16_forced();
  AutocastGuard autocast_;
};

}  // namespace kiln
