#include "cpu_count.h"

#include <fmt/format.h>
#include <omp.h>
#include <sched.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "openmp.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

std::optional<CpuQuota> quota_of(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  // Paths would not tell groups apart: each container sees its own as the root.
  struct stat folder{};
  if (quota <= 0 || period <= 0 || stat(group.c_str(), &folder) != 0) return std::nullopt;
  return CpuQuota{(uint64_t{folder.st_dev} << 40) ^ folder.st_ino, static_cast<int>((quota + period - 1) / period)};
}

}  // namespace

int allowed_cores() {
  const cpu_set_t mask = openmp::unpinned_cpus();
  if (CPU_COUNT(&mask) == 0) return omp_get_num_procs();  // The machine has more CPUs than a mask holds.
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >> siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

std::vector<CpuQuota> cgroup_quotas(const std::string& root) {
  std::vector<CpuQuota> quotas;
  std::ifstream groups(fs::path(root) / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    const fs::path mount = fs::path(root) / "sys/fs/cgroup" / controllers;
    // A limit on any ancestor binds too.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = quota_of(mount / group)) quotas.push_back(*quota);
      if (group.empty()) break;
    }
  }
  return quotas;
}

std::optional<int> quota_share(std::span<const CpuQuota> quotas, std::span<const uint64_t> groups) {
  std::optional<int> least;
  for (const auto& [group, cores] : quotas) {
    const int share = cores / std::max(1, static_cast<int>(std::ranges::count(groups, group)));
    least = std::min(share, least.value_or(share));
  }
  return least;
}

}  // namespace kiln
