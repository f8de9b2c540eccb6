#include <map>

#include "cpu_count.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

/// The cores of the first of some ranks, each in one of these cgroups.
int share_of(const std::vector<std::string>& ranks, const std::map<std::string, int>& cores_by_group) {
  const ScratchFolder root;
  for (const auto& [group, cores] : cores_by_group) {
    root.write("sys/fs/cgroup/" + group + "/cpu.max", std::to_string(cores * 1000) + " 1000\n");
  }
  std::vector<uint64_t> groups;
  for (const std::string& rank : ranks) {
    root.write("proc/self/cgroup", "0::/" + rank + "\n");
    for (const CpuQuota& quota : cgroup_quotas(root.path())) groups.push_back(quota.group);
  }
  root.write("proc/self/cgroup", "0::/" + ranks[0] + "\n");
  return *quota_share(cgroup_quotas(root.path()), groups);
}

TEST(CpuQuota, IsDividedOnlyAmongTheRanksThatShareIt) {
  EXPECT_EQ(share_of({"a", "b"}, {{"a", 8}, {"b", 8}}), 8);
  EXPECT_EQ(share_of({"a", "a", "b", "c"}, {{"a", 8}, {"b", 8}}), 4);
  EXPECT_EQ(share_of({"job/a", "job/b", "job/c"}, {{"job", 9}}), 3);
  EXPECT_EQ(share_of({"job/a", "job/b"}, {{"job", 32}, {"job/a", 4}, {"job/b", 4}}), 4);
  EXPECT_EQ(share_of({"job/a", "job/b"}, {{"job", 8}, {"job/a", 8}, {"job/b", 8}}), 4);
  EXPECT_EQ(share_of({"job/a", "job/b"}, {{"job", 6}, {"job/a", 4}}), 3);
  EXPECT_EQ(quota_share({}), std::nullopt);
}

TEST(CpuQuota, ContainersThatEachSeeTheirOwnAsTheRootDoNotShareIt) {
  const ScratchFolder containers[2];
  std::vector<uint64_t> groups;
  for (const ScratchFolder& root : containers) {
    root.write("proc/self/cgroup", "0::/\n");
    root.write("sys/fs/cgroup/cpu.max", "4000 1000\n");
    groups.push_back(cgroup_quotas(root.path()).at(0).group);
  }
  EXPECT_EQ(quota_share(cgroup_quotas(containers[0].path()), groups), 4);
}

}  // namespace
}  // namespace kiln
