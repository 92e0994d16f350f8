// The worker defines the C library's functions that take a path, and the dynamic linker binds the
// compilers to these. Landlock and namespaces would be tighter, but many clusters and containers
// have neither, and a source must compile alike on all.

#include "confinement.hpp"

#include <dlfcn.h>
#include <linux/fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdint>
#include <cstring>

#include "support/error.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;

std::atomic<const fs::path*> allowed_folder;

// Folders stay visible, since the compilers look at those above their own.
bool is_hidden(const char* name) {
  const fs::path* folder = allowed_folder;
  if (folder == nullptr || name == nullptr || *name == '\0') return false;
  for (const char* harmless : {"/dev/null", "/dev/urandom", "/proc/cpuinfo", "/proc/self/maps"}) {
    if (std::strcmp(name, harmless) == 0) return false;
  }
  const fs::path path = (*folder / name).lexically_normal();
  if (path.native().starts_with(folder->native() + "/")) return false;
  if (syscall(SYS_faccessat, AT_FDCWD, (std::string(name) + "/").c_str(), F_OK) == 0) return false;
  errno = ENOENT;
  return true;
}

int open_file(int folder, const char* name, int flags, va_list rest) {
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const unsigned mode = creates ? va_arg(rest, unsigned) : 0;
  return is_hidden(name) ? -1 : static_cast<int>(syscall(SYS_openat, folder, name, flags, mode));
}

int status_of(const char* name, void* status) {
  if (is_hidden(name)) return -1;
  return static_cast<int>(syscall(SYS_newfstatat, AT_FDCWD, name, status, 0));
}

}  // namespace

Confinement::Confinement(const fs::path& folder) {
  if (chdir(folder.c_str()) != 0) {
    fail(ErrorCode::kCompiler, "cannot use the temporary folder {}: {}", folder.string(),
         std::generic_category().message(errno));
  }
  // Never freed: a compiler's threads may outlive this object.
  static const fs::path* const kept = new fs::path(folder);
  allowed_folder = kept;
}

Confinement::~Confinement() { allowed_folder = nullptr; }

// Each has a name of its own here, since the C library's headers declare the real ones in ways that
// differ between releases. exports.list exports them.
#define DEFINE(result, name, ...)                                                \
  [[gnu::visibility("default")]] result confined_##name(__VA_ARGS__) asm(#name); \
  result confined_##name(__VA_ARGS__)

#define OPEN(folder)                                         \
  {                                                          \
    va_list rest;                                            \
    va_start(rest, flags);                                   \
    const int result = open_file(folder, name, flags, rest); \
    va_end(rest);                                            \
    return result;                                           \
  }

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
// clang-format off
#define DEFINE_ALL(bits)                                                                        \
  DEFINE(int, open##bits, const char* name, int flags, ...) OPEN(AT_FDCWD)                      \
  DEFINE(int, openat##bits, int folder, const char* name, int flags, ...) OPEN(folder)          \
  DEFINE(int, stat##bits, const char* name, void* to) { return status_of(name, to); }        \
  DEFINE(int, __xstat##bits, int, const char* name, void* to) { return status_of(name, to); } \
  DEFINE(void*, fopen##bits, const char* name, const char* mode) {                              \
    const auto real = reinterpret_cast<void* (*)(const char*, const char*)>(                    \
        dlsym(RTLD_NEXT, "fopen" #bits));                                                       \
    return is_hidden(name) ? nullptr : real(name, mode);                                        \
  }
DEFINE_ALL()
DEFINE_ALL(64)
// clang-format on
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

DEFINE(int, access, const char* name, int mode) {
  return is_hidden(name) ? -1 : static_cast<int>(syscall(SYS_faccessat, AT_FDCWD, name, mode));
}

// LLVM's linker starts a thread for each core that it is told of, and aborts if it cannot. A worker
// stands for one core.
DEFINE(int, sched_getaffinity, int process, size_t size, void* set) {
  std::memset(set, 0, size);
  if (allowed_folder == nullptr)
    return syscall(SYS_sched_getaffinity, process, size, set) < 0 ? -1 : 0;
  *static_cast<uint8_t*>(set) = 1;
  return 0;
}

}  // namespace attnjit::jit
