#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit::cache {

using Warn = std::function<void(const std::string& message)>;

struct Options {
  // The folder of the local store. Empty means that there is none, as when HOME is unset.
  std::filesystem::path directory;
  // Local folders to fall back on, in order. After them comes memory.
  std::vector<std::filesystem::path> temp_directories;
  // Read-only bundles: files, or folders of them.
  std::vector<std::filesystem::path> bundles;

  std::int64_t max_store_bytes = std::int64_t{2} << 30;
  std::int64_t max_memory_bytes = 32 << 20;

  // For callers whose job is to store: the constructor and put() throw where they would warn.
  bool must_store = false;

  // The longest wait for another process's write. It is ten times as long with must_store.
  std::chrono::milliseconds write_timeout{3000};
  // The holder of a key lock counts as stopped after this long with no sign of life.
  std::chrono::milliseconds stall_timeout{5000};

  // A store or bundle that seems damaged may be in the middle of being copied. It is waited for
  // until it has not changed for this long.
  std::chrono::milliseconds settle_time{2000};

  // Told of each kind of fault once. It is called with no lock held, on the thread that met it.
  Warn warn;

  // Reads ATTNJIT_CACHE_DIR, XDG_CACHE_HOME, HOME, TMPDIR, ATTNJIT_BUNDLES and
  // ATTNJIT_CACHE_MAX_SIZE. A value that makes no sense is reported to `warn` and ignored.
  static Options from_environment(Warn warn = {});
};

// Reads "500M", "1.5GiB" or "4096" as bytes, in powers of 1024. Throws kInvalidArgument.
std::int64_t parse_size(std::string_view text);

// Reads "90s", "30m", "12h", "7d" or "2w". Throws kInvalidArgument.
std::chrono::seconds parse_age(std::string_view text);

}  // namespace attnjit::cache
