#include "support/scratch_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "support/env.hpp"
#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kScratchPrefix = "attnjit-scratch-";
constexpr time_t kStaleSeconds = time_t{10} * 24 * 3600;

// ROCm writes its device libraries there for each compile, and other workers do the same.
constexpr uint64_t kAmpleBytes = 32 << 20;
constexpr uint64_t kAmpleFiles = 1000;

// Free bytes, up to the ample amount.
uint64_t room_in(const fs::path& folder) {
  struct statvfs disk{};
  if (statvfs(folder.c_str(), &disk) != 0) return 0;
  if (disk.f_files != 0 && disk.f_favail < kAmpleFiles) return 0;
  // A file system with no limit, such as ramfs, gives no size.
  return disk.f_blocks == 0 ? kAmpleBytes
                            : std::min<uint64_t>(disk.f_bavail * disk.f_frsize, kAmpleBytes);
}

// A full disk still takes an empty folder.
bool takes_a_file(const fs::path& folder) {
  const fs::path probe = folder / "probe";
  const int file = open(probe.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return false;
  const bool written = write(file, "x", 1) == 1;
  close(file);
  unlink(probe.c_str());
  return written;
}

std::vector<fs::path> possible_parents() {
  std::vector<fs::path> names = {"/tmp", "/dev/shm", "/var/tmp"};
  // One that names no place is passed over, as a missing one is.
  suppress<Error>([&] { names.insert(names.begin(), get_env_path("TMPDIR")); });
  std::vector<fs::path> parents;
  for (const fs::path& name : names) {
    std::error_code error;
    const fs::path real = fs::canonical(name, error);
    if (!error && std::ranges::count(parents, real) == 0) parents.push_back(real);
  }
  return parents;
}

// What the names start with that this boot of this node gives. Empty if the system does not tell.
std::string prefix_of_this_boot() try {
  const std::string boot = read_file("/proc/sys/kernel/random/boot_id");
  return fmt::format("{}{}-", kScratchPrefix, boot.substr(0, 8));
} catch (const Error&) {
  return {};
}

int open_folder(const fs::path& folder) {
  const int first = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (first < 0) return first;
  // A host that closed its standard streams may later put others in their place.
  const int descriptor = fcntl(first, F_DUPFD_CLOEXEC, 3);
  close(first);
  return descriptor;
}

void remove_unless_in_use(const fs::path& folder, bool lock_tells) {
  const int descriptor = open_folder(folder);
  if (descriptor < 0) return;
  struct stat status{};
  if (fstat(descriptor, &status) == 0 && status.st_uid == geteuid() &&
      (lock_tells || time(nullptr) - status.st_mtime > kStaleSeconds) &&
      flock(descriptor, LOCK_EX | LOCK_NB) == 0) {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
  close(descriptor);
}

}  // namespace

void ScratchFolder::remove_abandoned() {
  const std::string ours = prefix_of_this_boot();
  for (const fs::path& parent : possible_parents()) {
    std::error_code error;
    for (fs::directory_iterator item(parent, error), end; item != end; item.increment(error)) {
      const std::string name = item->path().filename();
      if (is_one(name)) remove_unless_in_use(*item, !ours.empty() && name.starts_with(ours));
    }
  }
}

bool ScratchFolder::make_in(const fs::path& parent) {
  const std::string ours = prefix_of_this_boot();
  std::string name = parent / fmt::format("{}XXXXXX", ours.empty() ? kScratchPrefix : ours);
  if (mkdtemp(name.data()) == nullptr) return false;
  lock_ = open_folder(name);
  // On a file system without locks, remove_abandoned() gets none either.
  const bool taken = flock(lock_, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (lock_ >= 0 && !taken && takes_a_file(name)) {
    path_ = name;
    return true;
  }
  if (lock_ >= 0) close(lock_);
  std::error_code ignored;
  fs::remove_all(name, ignored);
  return false;
}

ScratchFolder::ScratchFolder() {
  static std::atomic<bool> swept = false;
  if (!swept.exchange(true)) remove_abandoned();

  std::vector<std::pair<uint64_t, fs::path>> parents;
  for (const fs::path& parent : possible_parents()) parents.emplace_back(room_in(parent), parent);
  std::ranges::stable_sort(parents, [](const auto& a, const auto& b) { return a.first > b.first; });
  for (const auto& [room, parent] : parents) {
    // Until a new folder is locked, another process may take it for an abandoned one.
    for (int attempt = 0; attempt < 3; ++attempt) {
      if (make_in(parent)) return;
    }
  }
  fail(ErrorCode::kCompiler,
       "the compiler needs a temporary folder, and none of $TMPDIR, /tmp, /dev/shm and /var/tmp "
       "can be written");
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  close(lock_);
}

bool ScratchFolder::has_room() const {
  return room_in(path_) == kAmpleBytes && takes_a_file(path_);
}

bool ScratchFolder::is_one(const fs::path& folder) {
  return folder.filename().native().starts_with(kScratchPrefix);
}

}  // namespace attnjit
