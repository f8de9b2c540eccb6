#pragma once

#include "activation/activation.h"

namespace kiln::reference {

template <class T>
void activate(const Activation& activation, const T* x, T* y, int64_t count);
template <class T>
void activate_backward(const Activation& activation, const T* saved, const T* dy, T* dx, int64_t count);

}  // namespace kiln::reference
