#include "support/scratch_folder.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "support/env.hpp"
#include "support/error.hpp"

namespace attnjit {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kScratchPrefix = "attnjit-scratch-";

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

}  // namespace

ScratchFolder::ScratchFolder() {
  std::error_code ignored;
  const std::string preferred = get_env("TMPDIR").value_or("/tmp");
  std::vector<std::pair<uint64_t, fs::path>> parents;
  for (const char* parent : {preferred.c_str(), "/tmp", "/dev/shm", "/var/tmp"}) {
    const fs::path real = fs::canonical(parent, ignored);
    if (!real.empty()) parents.emplace_back(room_in(real), real);
  }
  std::ranges::stable_sort(parents, [](const auto& a, const auto& b) { return a.first > b.first; });
  for (const auto& [room, parent] : parents) {
    std::string name = parent / fmt::format("{}XXXXXX", kScratchPrefix);
    if (mkdtemp(name.data()) == nullptr) continue;
    if (takes_a_file(name)) {
      path_ = name;
      return;
    }
    fs::remove_all(name, ignored);
  }
  fail(ErrorCode::kCompiler,
       "the compiler needs a temporary folder, and none of $TMPDIR, /tmp, /dev/shm and /var/tmp "
       "can be written");
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

bool ScratchFolder::has_room() const {
  return room_in(path_) == kAmpleBytes && takes_a_file(path_);
}

bool ScratchFolder::is_one(const fs::path& folder) {
  return folder.filename().native().starts_with(kScratchPrefix);
}

}  // namespace attnjit
