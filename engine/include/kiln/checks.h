#pragma once

namespace kiln {

/// Slow checks, for finding a fault. Each throws an Error from the operator, forward or backward, that fails it.
struct Checks {
  /// The result holds NaN or an infinity. Negative infinity passes where it came in, since masks are made of it.
  bool nan = false;
  /// The result differs from that of the reference kernel in float64.
  bool reference = false;
};

/// Those of the whole process. They start from KILN_CHECK.
Checks checks();
void set_checks(Checks checks);

}  // namespace kiln
