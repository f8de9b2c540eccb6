#include "fusion/residual.h"

namespace kiln::fusion {

Array defer_add(const Array& /*a*/, const Array& /*b*/) { return {}; }
bool defer_add_in_place(const Array& /*self*/, const Array& /*other*/) { return false; }

}  // namespace kiln::fusion
