#pragma once

#include "array.h"

/// The pending results of this thread that hold more memory than they are worth. Fusion needs only the newest few.
/// Others were put aside unread, and are computed so that they let go of their inputs.
namespace kiln::backlog {

void add(const Array& result);
/// For one that a newer pending result has taken over.
void remove(const Array& result);

}  // namespace kiln::backlog
