#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/bundle.hpp"

namespace attnjit::cache {

// The bundles that a job reads in place; for one thread at a time. A fault is told, never thrown.
//
// A folder that a fleet pushes to can hold thousands. The largest few stay open. The keys of the
// others are read once, so that a look-up opens only a bundle that has its key.
class BundleSet {
 public:
  using OnFault = std::function<void(const std::filesystem::path& file, const std::string& text)>;

  BundleSet() = default;
  // Each place is a bundle or a folder of them. For `settle_time`, see Options.
  BundleSet(const std::vector<std::filesystem::path>& places, std::chrono::milliseconds settle_time,
            OnFault on_fault);

  // The first sound copy of code, or the latest of a value. A miss looks at a few of the files, in
  // turn, and reads again those that have changed.
  std::optional<Entry> find(const Key& key);

  // Every record, without its data and unchecked, for as long as `visit` returns true.
  void for_each_description(
      const std::function<bool(const std::filesystem::path& file, const Record&)>& visit);

  // The files that opened as bundles.
  std::vector<std::filesystem::path> files() const;

  void disconnect() noexcept;

 private:
  struct Member {
    std::filesystem::path path;
    bool stays_open = false;
    std::optional<FileStatus> status;  // from before it was read
    std::optional<Bundle> bundle;      // unset if it did not open
    std::chrono::steady_clock::time_point loaded_at;
  };

  struct Copy {
    std::size_t member;
    std::int64_t revision;
  };

  void read_keys(std::size_t number);
  void load(std::size_t number);
  bool reload_if_changed(std::size_t number);
  bool reload_some();
  bool read(std::size_t number, const std::function<void(Bundle&)>& work);
  std::optional<Entry> search(const Key& key);

  std::chrono::milliseconds settle_time_{};
  OnFault on_fault_;
  std::vector<Member> members_;
  std::vector<std::size_t> open_;
  std::unordered_multimap<Key, Copy> copies_;  // in the members that do not stay open
  std::set<std::size_t> faulty_;
  std::size_t next_member_ = 0;
  std::size_t next_faulty_ = 0;
};

}  // namespace attnjit::cache
