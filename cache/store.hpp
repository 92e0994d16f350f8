#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "cache/options.hpp"
#include "cache/record.hpp"
#include "cache/store_file.hpp"

namespace attnjit::cache {

struct ImportCounts {
  std::int64_t added = 0;
  std::int64_t present = 0;
};

struct Verdict {
  std::int64_t sound = 0;
  std::int64_t damaged = 0;
  bool database_damaged = false;
};

// One folder's SQLite database of entries, shared with other processes; for one thread at a time.
// Each call is all or nothing. One that meets a damaged database repairs it, tells `on_repair` and
// tries again; other faults throw kStorage.
class Store {
 public:
  using Access = StoreFile::Access;

  // Opens the store. For writing, `make_directory` must create the folder or throw.
  Store(const std::filesystem::path& directory, Access access, const Options& options,
        Warn on_repair, std::function<void()> make_directory = {});
  ~Store();

  const std::filesystem::path& path() const { return file_.path(); }
  std::filesystem::path directory() const { return path().parent_path(); }
  bool writable() const { return file_.writable(); }
  bool misses_log() const { return file_.misses_log(); }

  // Closes the connection. The next call opens a new one.
  void disconnect() noexcept;

  // The record, unchecked.
  std::optional<Record> find(const Key& key);

  // Counts a record as used now. Uses are written with the next change, and otherwise only when a
  // stored time is more than ten minutes behind: at most once a minute, and on closing.
  void note_use(const Record& record);

  // Adds or replaces a record, and evicts the least recently used if the store outgrows its
  // cap. With Options::must_store it throws before it evicts what this object stored or found.
  // For `more_follow`, see Cache::put().
  void put(Record record, bool more_follow = false);

  // Takes in, as imported, all the records that `source` passes on; or none, if it throws.
  // `file_bytes` is the size of the bundles that it reads. If that is past the cap, the records are
  // first measured, so that ones which cannot fit are refused with nothing written.
  ImportCounts import(const std::function<void(const Visit&)>& source, std::int64_t file_bytes = 0);

  void erase(const Key& key);
  void erase_if_damaged(const Key& key);

  // Removes what `unwanted` selects, and then the least recently used until the store fits
  // `max_bytes`. The records that it shows have no data. Gives the number removed.
  std::int64_t prune(const Filter& unwanted, std::optional<std::int64_t> max_bytes, bool dry_run);

  // Removes all entries and memos, and what a repair set aside. Gives the number of entries.
  std::int64_t clear();

  // Checks the database and every entry and, if it may write, gets rid of the damage.
  Verdict verify();

  // Every record, unchecked, as of one moment. After a repair the visits start again, which
  // `restart` announces.
  void for_each(bool with_data, const Visit& visit, const std::function<void()>& restart = {});

  // The size that the cap applies to: that of the database, without its log.
  std::int64_t bytes();

  std::optional<std::string> memo(std::string_view name);
  void set_memo(std::string_view name, std::string_view value);

 private:
  template <typename Work>
  std::invoke_result_t<Work, Database&> outlast_copies(Work work, bool wait);
  template <typename Work>
  std::invoke_result_t<Work, Database&> read(Work work, bool wait = true);
  void write(const std::function<void(Database&)>& work, bool wait = true,
             bool more_follow = false);
  void empty_log() noexcept;
  void repair(std::string_view cause);
  void flush_uses() noexcept;
  void require_within_cap(std::int64_t bytes) const;
  void enforce_cap(Database& database, std::int64_t keep_from) const;

  std::chrono::milliseconds timeout_;
  std::chrono::milliseconds settle_time_;
  StoreFile file_;
  Warn on_repair_;
  std::int64_t max_bytes_;
  bool must_store_;
  std::int64_t opened_at_ = now();
  bool last_write_failed_ = false;
  bool log_has_our_writes_ = false;
  std::chrono::steady_clock::time_point empty_log_after_;

  std::unordered_map<Key, std::int64_t> uses_;
  bool uses_overdue_ = false;
  std::int64_t uses_written_at_ = opened_at_;
};

}  // namespace attnjit::cache
