#pragma once

#include <optional>
#include <string>

namespace kiln {

/// The physical cores in this thread's affinity mask.
int allowed_cores();

/// The cores' worth of time that cgroup v1 or v2 grants, rounded up. `root` stands for "/".
std::optional<int> cgroup_quota(const std::string& root = "/");

}  // namespace kiln
