#pragma once

#include <kiln/ops/indexing.h>

#include "pooling/geometry.h"

namespace kiln::pooling {

/// For a geometry that `gives_indices`.
ValuesAndIndices maximum_with_indices(const char* op, const PoolGeometry& g, Tensor input);

}  // namespace kiln::pooling
