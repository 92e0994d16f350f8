#include "support/scratch_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "support/env.hpp"
#include "support/error.hpp"

namespace attnjit {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kScratchPrefix = "attnjit-scratch-";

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
  for (const char* parent : {preferred.c_str(), "/tmp", "/dev/shm", "/var/tmp"}) {
    std::string name = fs::absolute(parent, ignored) / fmt::format("{}XXXXXX", kScratchPrefix);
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

bool ScratchFolder::is_one(const fs::path& folder) {
  return folder.filename().native().starts_with(kScratchPrefix);
}

}  // namespace attnjit
