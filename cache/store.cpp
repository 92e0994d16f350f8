#include "cache/store.hpp"

#include <algorithm>
#include <limits>
#include <unordered_set>
#include <vector>

#include "cache/format.hpp"

namespace attnjit::cache {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;
constexpr std::int64_t kMinute = 60'000'000;
constexpr std::chrono::seconds kLongestCopy{30};

// Thrown to undo a transaction that met no fault.
struct Undo {};

std::int64_t bytes_in_use(Database& database) {
  return (database.integer("PRAGMA page_count") - database.integer("PRAGMA freelist_count")) *
         kPageBytes;
}

// What a record takes in a store, without SQLite's own bytes.
std::int64_t least_bytes(const Record& record) {
  const Description& description = record.description;
  return static_cast<std::int64_t>(3 * sizeof(Key) + description.name.size() +
                                   encode_parts(description.parts).size() + record.data.size());
}

void erase_row(Database& database, std::int64_t row) {
  database.run("DELETE FROM entries WHERE rowid = ?", row);
}

// Gives the number of entries removed.
std::int64_t erase_where(Database& database, Scan scan, const Filter& unwanted) {
  std::vector<std::int64_t> rows;
  scan_records(database, scan, [&](const Record& record) {
    if (unwanted(record)) rows.push_back(record.row);
  });
  for (const std::int64_t row : rows) erase_row(database, row);
  return std::ssize(rows);
}

// Removes entries last used before `keep_from`, oldest first, until the store fits `max_bytes`.
// A value frees little and cannot simply be compiled again, so it goes only after a month unused.
std::int64_t evict(Database& database, std::int64_t max_bytes, std::int64_t keep_from) {
  const std::int64_t month_ago = now() - 30 * 24 * 60 * kMinute;
  std::vector<std::pair<std::int64_t, std::int64_t>> by_age;
  scan_records(database, Scan::kWithoutData, [&](const Record& record) {
    if (record.description.kind == Kind::kValue && record.used > month_ago) return;
    if (record.used < keep_from) by_age.emplace_back(record.used, record.row);
  });
  std::ranges::sort(by_age);
  std::int64_t count = 0;
  for (const auto& [used, row] : by_age) {
    if (bytes_in_use(database) <= max_bytes) break;
    erase_row(database, row);
    ++count;
  }
  return count;
}

Key memo_checksum(std::string_view name, std::string_view value) {
  return Hasher().add(name).add(value).finish();
}

}  // namespace

// What looks like damage may be a copy that is under way, which a repair would ruin.
template <typename Work>
std::invoke_result_t<Work, Database&> Store::outlast_copies(Work work, bool wait) {
  const auto start = Clock::now();
  for (bool first = true;; first = false) {
    try {
      return work(file_.database());
    } catch (const Damaged&) {
      if (!wait) fail(ErrorCode::kStorage, "{} is damaged or being overwritten", path().string());
      // Other jobs may keep a damaged store changing for ever, but they do not cut it short.
      const bool waited_enough = Clock::now() - start > 2 * settle_time_ && !file_.cut_short();
      if (!first && ((waited_enough && !file_.replaced()) || !file_.wait_for_change())) throw;
    } catch (const Error&) {
      // As when its folder was removed while it was being opened.
      if (!wait || !file_.was_opened() || !file_.replaced()) throw;
    }
    if (Clock::now() - start > kLongestCopy) {
      fail(ErrorCode::kStorage, "{} keeps being overwritten", path().string());
    }
    file_.start_afresh();
  }
}

template <typename Work>
std::invoke_result_t<Work, Database&> Store::read(Work work, bool wait) {
  for (bool may_repair = writable();; may_repair = false) {
    try {
      return outlast_copies(work, wait);
    } catch (const Damaged& damage) {
      if (!may_repair) {
        fail(ErrorCode::kStorage, "{} is damaged: {}", path().string(), damage.what());
      }
      repair(damage.what());
    }
  }
}

Store::Store(const std::filesystem::path& directory, Access access, const Options& options,
             Warn on_repair, std::function<void()> make_directory)
    : timeout_(options.write_timeout * (options.must_store ? 10 : 1)),
      settle_time_(options.settle_time),
      file_(directory, access, timeout_, settle_time_, std::move(make_directory)),
      on_repair_(std::move(on_repair)),
      max_bytes_(options.max_store_bytes),
      must_store_(options.must_store) {
  read([](Database&) {});
}

Store::~Store() { disconnect(); }

void Store::disconnect() noexcept {
  if (uses_overdue_) flush_uses();
  if (log_has_our_writes_) empty_log();
  file_.close();
}

void Store::empty_log() noexcept {
  const auto start = Clock::now();
  file_.empty_log();
  log_has_our_writes_ = false;
  empty_log_after_ = start + 10 * (Clock::now() - start);
}

void Store::repair(std::string_view cause) {
  const auto kept = file_.repair();
  if (!kept || !on_repair_) return;
  on_repair_(fmt::format("{} was damaged ({}); kept its {} sound entries and set it aside as {}",
                         path().string(), cause, *kept,
                         file_.set_aside_path().filename().string()));
}

void Store::write(const std::function<void(Database&)>& work, bool wait, bool more_follow) {
  // A process that was stopped in a write should cost a job one long wait, not one for each entry.
  milliseconds patience = last_write_failed_ && !must_store_ ? timeout_ / 50 : timeout_;
  if (wait) {
    last_write_failed_ = true;
  } else {
    patience = milliseconds(0);
  }
  bool done = false;
  for (int attempt = 0; !done; ++attempt) {
    if (attempt == 3) fail(ErrorCode::kStorage, "{} keeps being replaced", path().string());
    if (file_.replaced()) file_.close();
    const auto transact = [&](Database& database) {
      database.set_timeout(patience);
      const auto restore = [this](Database* used) { used->set_timeout(timeout_); };
      const std::unique_ptr<Database, decltype(restore)> guard(&database, restore);
      database.transaction([&] {
        done = !file_.replaced();
        if (!done) return;
        if (file_.cut_short()) throw Damaged("it was cut short");
        for (const auto& [key, time] : uses_) {
          database.run("UPDATE entries SET used = ?1 WHERE key = ?2 AND used < ?1", time,
                       Blob{key.view()});
        }
        work(database);
      });
    };
    read(transact, wait);
  }
  log_has_our_writes_ = true;
  // Emptying flushes the disk, so in a run of writes it gets a tenth of the time. A command's run
  // ends when it closes the store.
  if (!(more_follow || must_store_) || Clock::now() >= empty_log_after_) empty_log();
  last_write_failed_ = false;
  uses_.clear();
  uses_overdue_ = false;
}

std::optional<Record> Store::find(const Key& key) {
  for (int attempt = 1;; ++attempt) {
    auto record = read([&](Database& database) { return find_record(database, key); });
    // A file that was overwritten during the look may have hidden the record, or torn it.
    if (attempt == 10 || (record && is_sound(*record)) || !file_.changed()) return record;
  }
}

void Store::note_use(const Record& record) {
  if (!writable()) return;
  const std::int64_t time = now();
  uses_[record.key] = time;
  uses_overdue_ |= record.used < time - 10 * kMinute;
  if (uses_overdue_ && uses_written_at_ < time - kMinute) flush_uses();
}

void Store::flush_uses() noexcept {
  uses_written_at_ = now();
  if (file_.replaced()) return;  // a folder that was deleted is not made again for this
  // They only order evictions, so they may be lost.
  suppress<std::exception>([&] { write([](Database&) {}, /*wait=*/false); });
}

void Store::require_within_cap(std::int64_t bytes) const {
  if (bytes <= max_bytes_) return;
  fail(ErrorCode::kStorage,
       "{} cannot hold these entries within its cap of {} bytes; raise ATTNJIT_CACHE_MAX_SIZE",
       path().string(), max_bytes_);
}

void Store::enforce_cap(Database& database, std::int64_t keep_from) const {
  if (bytes_in_use(database) <= max_bytes_) return;
  // Going a tenth below the cap spreads the cost of the scan over many later entries.
  evict(database, max_bytes_ - max_bytes_ / 10, must_store_ ? opened_at_ : keep_from);
  require_within_cap(bytes_in_use(database));
}

void Store::put(Record record, bool more_follow) {
  const auto add = [&](Database& database) {
    if (record.description.kind == Kind::kValue) {
      // The old value may come from a node whose clock runs ahead.
      const auto old = find_record(database, record.key);
      if (old && old->revision >= record.revision && is_sound(*old)) {
        record.revision = old->revision + 1;
        record.checksum = checksum_of(record);
      }
    }
    const std::int64_t time = now();
    write_record(database, record, /*imported=*/false, time);
    enforce_cap(database, time);
  };
  write(add, /*wait=*/true, more_follow);
}

ImportCounts Store::import(const std::function<void(const Visit&)>& source,
                           std::int64_t file_bytes) {
  if (file_bytes > max_bytes_) {
    std::unordered_set<Key> keys;
    std::int64_t least = 0;
    source([&](const Record& record) {
      if (keys.insert(record.key).second) require_within_cap(least += least_bytes(record));
    });
  }
  ImportCounts counts;
  write([&](Database& database) {
    counts = {};
    const std::int64_t time = now();
    const std::int64_t bytes_before = bytes_in_use(database);
    source([&](const Record& record) {
      const auto old = find_record(database, record.key);
      const bool usable = old && is_sound(*old);
      // Code compiled here gives way to the bundle's, which outlasts a change of compiler.
      const bool local_code = usable && !old->imported && old->description.kind == Kind::kCode;
      if (!usable || supersedes(record, *old) || local_code) {
        write_record(database, record, /*imported=*/true, time);
      } else {
        database.run("UPDATE entries SET used = ? WHERE key = ?", time, Blob{record.key.view()});
      }
      ++(usable && record.revision <= old->revision ? counts.present : counts.added);
      // Pages have slack, so records that passed the measure may still outgrow the cap.
      if (counts.added % 64 == 63) require_within_cap(bytes_in_use(database) - bytes_before);
    });
    enforce_cap(database, time);
  });
  return counts;
}

void Store::erase(const Key& key) {
  write([&](Database& database) {
    database.run("DELETE FROM entries WHERE key = ?", Blob{key.view()});
  });
}

void Store::erase_if_damaged(const Key& key) {
  const auto erase = [&](Database& database) {
    // Another process may have replaced it by now.
    if (const auto record = find_record(database, key); record && !unseal(*record)) {
      database.run("DELETE FROM entries WHERE key = ?", Blob{key.view()});
    }
  };
  write(erase, /*wait=*/false);
}

std::int64_t Store::prune(const Filter& unwanted, std::optional<std::int64_t> max_bytes,
                          bool dry_run) {
  std::int64_t count = 0;
  try {
    write([&](Database& database) {
      count = erase_where(database, Scan::kWithoutData, unwanted);
      if (max_bytes) count += evict(database, *max_bytes, std::numeric_limits<std::int64_t>::max());
      if (dry_run) throw Undo{};
    });
  } catch (const Undo&) {
    last_write_failed_ = false;
  }
  return count;
}

std::int64_t Store::clear() {
  std::int64_t count = 0;
  write([&](Database& database) {
    count = database.integer("SELECT count(*) FROM entries");
    database.script("DELETE FROM entries; DELETE FROM memos");
  });
  file_.remove_set_aside();
  return count;
}

Verdict Store::verify() {
  Verdict verdict;
  try {
    const auto check_all = [&](Database& database) {
      if (Query check = database.query("PRAGMA integrity_check(1)");
          !check.next() || check.bytes(0) != "ok") {
        throw Damaged("it fails SQLite's integrity check");
      }
      Verdict counts;
      scan_records(database, Scan::kWhole, [&](const Record& record) {
        ++(unseal(record) ? counts.sound : counts.damaged);
      });
      return counts;
    };
    verdict = outlast_copies(check_all, /*wait=*/true);
  } catch (const Damaged& damage) {
    verdict.database_damaged = true;
    if (!writable()) return verdict;
    repair(damage.what());
    verdict.sound = file_.database().integer("SELECT count(*) FROM entries");
    return verdict;
  }
  if (!writable() || verdict.damaged == 0) return verdict;
  write([&](Database& database) {
    erase_where(database, Scan::kWhole, [](const Record& record) { return !unseal(record); });
  });
  return verdict;
}

void Store::for_each(bool with_data, const Visit& visit, const std::function<void()>& restart) {
  bool started = false;
  read([&](Database& database) {
    if (std::exchange(started, true) && restart) restart();
    scan_records(database, with_data ? Scan::kWhole : Scan::kWithoutData, visit);
  });
}

std::int64_t Store::bytes() { return read(bytes_in_use); }

std::optional<std::string> Store::memo(std::string_view name) {
  return read([&](Database& database) {
    Query rows = database.query("SELECT value, checksum FROM memos WHERE name = ?", name);
    const bool sound = rows.next() && rows.bytes(1) == memo_checksum(name, rows.bytes(0)).view();
    return sound ? std::optional<std::string>(rows.bytes(0)) : std::nullopt;
  });
}

void Store::set_memo(std::string_view name, std::string_view value) {
  write([&](Database& database) {
    database.run("INSERT OR REPLACE INTO memos VALUES(?, ?, ?)", name, Blob{value},
                 Blob{memo_checksum(name, value).view()});
  });
}

}  // namespace attnjit::cache
