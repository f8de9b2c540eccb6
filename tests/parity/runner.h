#pragma once

#include <iosfwd>
#include <string>

namespace kiln::parity {

/// Throws, with the first difference or fault, unless Kiln gives the results in the file.
void run_case(const std::string& path);

/// Reports each failure and then the counts. Returns whether all passed. Throws if the folder has no cases.
bool run_folder(const std::string& folder, std::ostream& report);

}  // namespace kiln::parity
