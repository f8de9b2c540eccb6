#pragma once

#include "array.h"

/// The pending results of this thread that hold more memory than they are worth. Fusion needs only the newest few.
/// Others were put aside unread, and are computed so that they let go of their inputs.
namespace kiln::backlog {

void add(const Array& result);
/// It does not count for as long as `heir`, which reads it, is pending.
void hand_over(const Array& result, const std::shared_ptr<Pending>& heir);

}  // namespace kiln::backlog
