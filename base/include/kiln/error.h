#pragma once

#include <stdexcept>

namespace kiln {

/// What Kiln throws for a wrong argument, a bad file or a bad setting. The message gives the operator, the rule and
/// the actual values.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace kiln
