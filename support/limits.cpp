#include "support/limits.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace attnjit {
namespace fs = std::filesystem;
namespace {

// The thread that waits, the worker, its watchdog, and the linker's thread.
constexpr int kTasksPerCompile = 4;

// Counting the user's tasks reads all of /proc, which a limit this high is not worth.
constexpr rlim_t kAmpleTasks = 16384;

// The folders of this process's groups and of those above, whose limits hold too. In a container
// only the top may exist.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  const fs::path mounts = root / "sys/fs/cgroup";
  std::vector<fs::path> folders{mounts};
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, names, group; std::getline(file, id, ':') &&
                                     std::getline(file, names, ':') && std::getline(file, group);) {
    if (!names.empty() && ("," + names + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    for (fs::path folder : {mounts / names, mounts / controller}) {
      folders.push_back(folder);
      for (const fs::path& step : fs::path(group).relative_path())
        folders.push_back(folder /= step);
      if (names.empty()) break;
    }
  }
  return folders;
}

// Negative for "max", and for a file that is absent.
long long number_in(const fs::path& path, int position = 0) {
  std::ifstream file(path);
  long long number = -1;
  while (position-- >= 0) file >> number;
  return file ? number : -1;
}

void lower(std::optional<long long>& least, long long value) {
  least = std::min(least.value_or(value), value);
}

long long tasks_of_user(const fs::path& root) {
  long long tasks = 0;
  std::error_code error;
  for (fs::directory_iterator entry(root / "proc", error), end; !error && entry != end;
       entry.increment(error)) {
    if (!std::isdigit(entry->path().filename().native()[0])) continue;
    // The folder has two links, and one for each thread.
    struct stat status{};
    if (stat((entry->path() / "task").c_str(), &status) == 0 && status.st_uid == getuid()) {
      tasks += std::max(static_cast<long long>(status.st_nlink) - 2, 1LL);
    }
  }
  return tasks;
}

}  // namespace

std::optional<long long> cpu_quota(const fs::path& root) {
  std::optional<long long> cores;
  const auto take = [&](long long quota, long long period) {
    if (quota > 0 && period > 0) lower(cores, (quota + period - 1) / period);
  };
  for (const fs::path& group : control_groups(root, "cpu")) {
    take(number_in(group / "cpu.max"), number_in(group / "cpu.max", 1));
    take(number_in(group / "cpu.cfs_quota_us"), number_in(group / "cpu.cfs_period_us"));
  }
  return cores;
}

std::optional<long long> spare_tasks(const fs::path& root) {
  std::optional<long long> spare;
  for (const fs::path& group : control_groups(root, "pids")) {
    const long long most = number_in(group / "pids.max");
    if (most >= 0) lower(spare, most - std::max(number_in(group / "pids.current"), 0LL));
  }
  if (rlimit limit{}; getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_cur < kAmpleTasks) {
    lower(spare, static_cast<long long>(limit.rlim_cur) - tasks_of_user(root));
  }
  return spare;
}

int affordable_compiles(int wanted) {
  const std::optional<long long> spare = wanted > 1 ? spare_tasks() : std::nullopt;
  const long long most = spare ? *spare / kTasksPerCompile : wanted;
  return static_cast<int>(std::max(std::min<long long>(most, wanted), 1LL));
}

}  // namespace attnjit
