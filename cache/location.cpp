#include "cache/location.hpp"

#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::cache {
namespace fs = std::filesystem;
namespace {

void open_for_reading(Stores& stores, const fs::path& directory, Store::Access access,
                      const Options& options) try {
  if (directory.empty() || is_absent(StoreFile::database_in(directory))) return;
  stores.read_only = std::make_unique<Store>(directory, access, options, Warn{});
  if (!stores.read_only->misses_log()) return;
  stores.unreadable = fmt::format(
      "the latest entries of {0} are in {0}-wal, which cannot be read from here; copy the folder "
      "to a local disk, and name the copy with --cache-dir",
      stores.read_only->path().string());
} catch (const Error& error) {
  stores.unreadable = error.what();
}

// Each user has a private folder in `temp`, and in it one store for each folder they asked for.
void open_in_temp(Stores& stores, const fs::path& temp, const fs::path& chosen,
                  const Options& options, const Warn& on_repair) {
  fs::path directory;
  try {
    if (shared_file_system(temp)) return;
    const fs::path parent = fs::absolute(temp);
    directory = make_user_directory(parent, "attnjit") / hash(chosen.string()).hex().substr(0, 12);
    stores.writable =
        std::make_unique<Store>(directory, Store::Access::kReadWrite, options, on_repair, [=] {
          make_user_directory(parent, "attnjit");
          make_private_directories(directory);
        });
  } catch (const std::runtime_error& error) {
    const bool has_store = !directory.empty() && file_status(StoreFile::database_in(directory));
    if (has_store && stores.unreadable.empty()) stores.unreadable = error.what();
  }
}

}  // namespace

std::vector<Store*> Stores::all() const {
  std::vector<Store*> stores;
  if (writable) stores.push_back(writable.get());
  if (read_only) stores.push_back(read_only.get());
  return stores;
}

Stores open_stores(const Options& options, const Warn& on_repair) {
  Stores stores;
  fs::path chosen;
  std::string problem;
  auto access = Store::Access::kReadOnly;
  try {
    if (options.directory.empty()) {
      fail(ErrorCode::kStorage, "there is no cache folder: set ATTNJIT_CACHE_DIR or HOME");
    }
    // The host may change its working folder later.
    chosen = (fs::absolute(options.directory) / "store.db").parent_path();
    if (const auto type = shared_file_system(chosen)) {
      problem = fmt::format("{} is on a file system ({}) that is not known to be local",
                            chosen.string(), *type);
      access = Store::Access::kReadWithoutLocks;
    } else {
      stores.writable =
          std::make_unique<Store>(chosen, Store::Access::kReadWrite, options, on_repair,
                                  [=] { make_private_directories(chosen); });
      return stores;
    }
  } catch (const std::runtime_error& error) {
    if (options.must_store) fail(ErrorCode::kStorage, "{}", error.what());
    problem = error.what();
  }

  open_for_reading(stores, chosen, access, options);
  for (const fs::path& temp : options.temp_directories) {
    open_in_temp(stores, temp, chosen, options, on_repair);
    if (!stores.writable) continue;
    stores.fallback = fmt::format("{}; keeping new entries in {}", problem,
                                  stores.writable->directory().string());
    return stores;
  }
  if (options.must_store) {
    fail(ErrorCode::kStorage, "{}, and no temporary folder will do; set ATTNJIT_CACHE_DIR",
         problem);
  }
  stores.fallback = problem + "; no temporary folder will do either, so new entries stay in memory";
  return stores;
}

}  // namespace attnjit::cache
