#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "cache/bundle_set.hpp"
#include "cache/key_lock.hpp"
#include "cache/location.hpp"
#include "cache/memory.hpp"
#include "support/locks.hpp"

namespace attnjit::cache {

enum class Tier { kMemory, kStore, kBundle };

struct Hit {
  std::shared_ptr<const Entry> entry;
  Tier tier;
};

// Bytes under a key, in three tiers: memory, the local store, and read-only bundles. Other
// processes replace values, so memory has only those that the store could not take.
//
// A fault of the storage is a miss plus one warning: nothing here throws for it, unless
// Options::must_store is set. Any thread may call any method. The process may fork at any time, and
// parent and child can both go on using the object.
//
// To make an entry once across processes: find(), lock(), find() again, make it, put().
class Cache {
 public:
  using Accept = std::function<bool(const Entry&)>;

  explicit Cache(Options options);
  ~Cache();

  // The first entry under `key` whose checksum holds and which `accept`, if given, takes. `accept`
  // may call back into the cache.
  std::optional<Hit> find(const Key& key, const Accept& accept = {});

  // Adds or replaces an entry. When it returns true, the entry outlives this process. With
  // `more_follow`, the slow part of storing may be left to a later call.
  bool put(Entry entry, bool more_follow = false);

  // Drops an entry that proved unusable. Bundles' copies are hidden from this object.
  void remove(const Key& key);

  // Waits until no other thread or process holds `key`. It gives up after `timeout`, and sooner if
  // the holder is stopped or `cancelled` returns true. The caller goes on either way.
  KeyLock lock(const Key& key, std::chrono::milliseconds timeout,
               const std::function<bool()>& cancelled = {});

  // The hex digest of a file's content, remembered by path, size and modification time. Throws
  // kStorage if the file cannot be read.
  std::string fingerprint(const std::filesystem::path& file);

  // Small facts about this machine that are slow to find out. Bundles never carry them.
  std::optional<std::string> memo(std::string_view name);
  void set_memo(std::string_view name, std::string_view value);

  // The entry most like `wanted`, and how it differs; nothing if there are no entries of its kind.
  // It reads every description in the store and the bundles, so keep it off fast paths.
  std::optional<std::string> explain_miss(const Description& wanted);

  // Warns, once, if there are bundles and none holds anything for this target and runtime.
  void check_bundles_fit(std::string_view target, std::string_view runtime);

  // The folder of the writable store, after any fallback. Empty if entries stay in memory.
  std::filesystem::path directory();

  // The bundle files in use.
  std::vector<std::filesystem::path> bundles();

 private:
  // Every use of the tiers runs inside this. Warnings go out once the mutex is free.
  template <typename Work>
  std::invoke_result_t<Work> locked(Work work);

  void warn(const std::string& topic, std::string text);
  void read_store(Store* store, const std::function<void(Store&)>& work);
  bool write_store(const std::function<void(Store&)>& work);
  std::shared_ptr<const Entry> find_in_store(Store* store, const Key& key);

  const Options options_;
  Memory memory_{options_.max_memory_bytes};
  Stores stores_;
  BundleSet bundles_;
  std::map<std::string, std::string, std::less<>> memos_;
  std::unordered_set<Key> removed_;     // not to be taken from what is read-only
  std::unordered_set<Key> unerasable_;  // nor from the writable store
  std::set<std::string> fit_checked_;
  std::set<std::string> warned_;
  std::vector<std::string> warnings_;
  std::map<const Store*, std::chrono::steady_clock::time_point> resting_until_;

  // No connection crosses a fork: parent and child would share its locks, and could corrupt the
  // database. At exit, closing records the uses of a host that never destroys its cache.
  ForkSafeMutex mutex_{[this] {
    if (stores_.writable) stores_.writable->disconnect();
    if (stores_.read_only) stores_.read_only->disconnect();
    bundles_.disconnect();
  }};
};

}  // namespace attnjit::cache
