#pragma once

#include <filesystem>
#include <optional>

// What control groups (versions 1 and 2) and `ulimit` leave this process. `root` is for tests.
namespace attnjit {

// The CPU quota in cores, rounded up, if there is one.
std::optional<long long> cpu_quota(const std::filesystem::path& root = "/");

// How many more threads and processes can start, if few enough to matter.
std::optional<long long> spare_tasks(const std::filesystem::path& root = "/");

// `wanted`, or as many compiles at once as those tasks allow. At least 1.
int affordable_compiles(int wanted);

}  // namespace attnjit
