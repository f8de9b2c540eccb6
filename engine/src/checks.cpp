#include <kiln/checks.h>

#include <atomic>
#include <sstream>

#include "environment.h"
#include "require.h"

namespace kiln {
namespace {

Checks from_environment() {
  const std::string text = environment::text("KILN_CHECK").value_or("0");
  Checks chosen;
  std::istringstream names(text == "0" ? "" : text);
  for (std::string name; std::getline(names, name, ',');) {
    require(name == "nan" || name == "reference",
            "KILN_CHECK must be nan, reference, both with a comma between them, or 0, but is {:?}", text);
    (name == "nan" ? chosen.nan : chosen.reference) = true;
  }
  return chosen;
}

std::atomic<Checks>& current() {
  static std::atomic<Checks> value = from_environment();
  return value;
}

}  // namespace

Checks checks() { return current(); }
void set_checks(Checks checks) { current() = checks; }

}  // namespace kiln
