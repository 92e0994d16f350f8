#include "support/limits.hpp"

#include <catch2/catch_test_macros.hpp>

#include "support/file.hpp"
#include "support/scratch_folder.hpp"

namespace attnjit {
namespace {

struct MachineFiles {
  ScratchFolder root;

  void put(const std::string& name, std::string_view text) const {
    make_private_directories((root.path() / name).parent_path());
    write_file(root.path() / name, text);
  }
};

TEST_CASE_METHOD(MachineFiles, "a CPU quota of cgroup v1 holds, also from a group above") {
  put("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/slurm/job7\n0::/\n");
  const auto set = [&](const std::string& group, const char* quota) {
    put("sys/fs/cgroup/cpu,cpuacct" + group + "/cpu.cfs_quota_us", quota);
    put("sys/fs/cgroup/cpu,cpuacct" + group + "/cpu.cfs_period_us", "100000\n");
  };
  set("/slurm/job7", "-1\n");
  set("/slurm/job8", "100000\n");
  CHECK_FALSE(cpu_quota(root.path()));
  set("", "800000\n");  // all that a container shows
  CHECK(cpu_quota(root.path()) == 8);
  set("/slurm", "250000\n");
  CHECK(cpu_quota(root.path()) == 3);
}

TEST_CASE_METHOD(MachineFiles, "the limits of cgroup v2 hold for a nested group") {
  put("proc/self/cgroup", "0::/pod/app\n");
  put("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  CHECK_FALSE(cpu_quota(root.path()));
  put("sys/fs/cgroup/pod/cpu.max", "200000 100000\n");
  CHECK(cpu_quota(root.path()) == 2);
  put("sys/fs/cgroup/pod/app/pids.max", "max\n");
  put("sys/fs/cgroup/pod/pids.max", "20\n");
  put("sys/fs/cgroup/pod/pids.current", "13\n");
  CHECK(spare_tasks(root.path()) == 7);
}

}  // namespace
}  // namespace attnjit
