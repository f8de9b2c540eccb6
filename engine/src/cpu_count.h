#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kiln {

/// The physical cores in this thread's affinity mask.
int allowed_cores();

struct CpuQuota {
  uint64_t group;  ///< The same for all processes of this machine that are in the cgroup, in any container.
  int cores;       ///< The time that they get together, rounded up.
};

/// Those of this process's cgroup, v1 or v2, and of its ancestors. `root` stands for "/".
std::vector<CpuQuota> cgroup_quotas(const std::string& root = "/");
/// The cores that keep this process within its share of each of `quotas`, if there are any. `groups` lists the groups
/// of the quotas of all processes that share the machine.
std::optional<int> quota_share(std::span<const CpuQuota> quotas, std::span<const uint64_t> groups = {});

}  // namespace kiln
