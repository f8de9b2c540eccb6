#pragma once

namespace kiln {

/// The base of guards and other objects that stay where they were made.
class Scoped {
 public:
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;

 protected:
  Scoped() = default;
  ~Scoped() = default;
};

}  // namespace kiln
