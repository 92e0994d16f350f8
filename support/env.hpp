#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit {

// The variable's value. An empty one counts as unset.
std::optional<std::string> get_env(const char* name);

// The variable as a whole number in [low, high], or `fallback` if it is unset. Throws otherwise.
long long get_env_integer(const char* name, long long fallback, long long low, long long high);

// The non-empty parts of a ':' list.
std::vector<std::filesystem::path> split_path_list(std::string_view list);

// A variable that names a path, or a ':' list of them, as user_path() gives each. If the variable
// had this value when attnjit was loaded, a relative path starts at the folder of that moment,
// wherever the program has gone since. Empty if it is unset.
std::filesystem::path get_env_path(const char* name);
std::vector<std::filesystem::path> get_env_paths(const char* name);

// Every "NAME=value" of this process.
std::vector<std::string> environment();

// The cores that this process may use, by its affinity mask and its cgroup's quota.
int usable_cores();

}  // namespace attnjit
