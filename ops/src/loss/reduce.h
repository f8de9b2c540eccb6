#pragma once

#include <kiln/ops/reduction.h>

#include <string>

#include "require.h"

namespace kiln {

inline void check_reduction(const char* op, const std::string& reduction) {
  require(reduction == "mean" || reduction == "sum" || reduction == "none",
          R"({}: reduction must be "mean", "sum" or "none", but is "{}")", op, reduction);
}

inline Tensor reduce(Tensor losses, const std::string& reduction) {
  if (reduction == "none") return losses;
  return reduction == "sum" ? sum(losses) : mean(losses);
}

}  // namespace kiln
