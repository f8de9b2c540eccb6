#pragma once

#include <oneapi/dnnl/dnnl_types.h>

#include <span>

#include "array.h"

/// Arithmetic on oneDNN's binary and eltwise primitives, for KILN_KERNELS=onednn.
namespace kiln {

/// Whether those are asked for, there is an `algorithm`, and the inputs are dense float32 arrays that lie alike.
bool suits_onednn(dnnl_alg_kind_t algorithm, std::span<const Array> inputs);
/// `out` lies as the one or two inputs do, and may be the first.
void arithmetic_on_onednn(dnnl_alg_kind_t algorithm, const Array& out, std::span<const Array> inputs);

}  // namespace kiln
