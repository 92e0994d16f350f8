#include "cache/bundle.hpp"

#include <algorithm>

#include "cache/format.hpp"

namespace attnjit::cache {
namespace fs = std::filesystem;
namespace {

class Tally {
 public:
  void add(const Record& record) {
    ++entries_;
    bytes_ += record.size;
    digest_.add(record.checksum);
  }
  bool exceeds(const Manifest& manifest) const {
    return entries_ > manifest.entries || bytes_ > manifest.bytes;
  }
  Manifest manifest() const { return {entries_, bytes_, digest_.finish()}; }

 private:
  std::int64_t entries_ = 0;
  std::int64_t bytes_ = 0;
  Hasher digest_;
};

void check_limits(const Manifest& manifest, std::int64_t file_bytes, std::string_view name) {
  if (file_bytes > kMaxBundleFileBytes) {
    fail(ErrorCode::kUnsupported, "{} has {} bytes, and a bundle may have {} GiB", name, file_bytes,
         kMaxBundleFileBytes >> 30);
  }
  if (manifest.entries > kMaxBundleEntries) {
    fail(ErrorCode::kUnsupported, "{} has {} entries, and a bundle may have {}", name,
         manifest.entries, kMaxBundleEntries);
  }
  if (manifest.bytes > std::max(kFreeExpansionBytes, kMaxExpansion * file_bytes)) {
    fail(ErrorCode::kUnsupported,
         "{} expands to {} bytes, and a bundle may expand to {} GiB or {} times its size", name,
         manifest.bytes, kFreeExpansionBytes >> 30, kMaxExpansion);
  }
}

// Throws if the file cannot be read, since it may then be of any kind.
bool has_layout(const fs::path& path, const Layout& layout) try {
  if (!file_status(path).value_or(FileStatus{}).regular) return false;
  Database database(path, Database::Mode::kImmutable);
  return format_of(database, layout).has_value();
} catch (const Damaged&) {
  return false;
}

void collect_bundles(const fs::path& folder, int depth, Naming naming, const Warn& unreadable,
                     std::vector<fs::path>& files) {
  std::error_code error;
  for (fs::directory_iterator item(folder, error), end; item != end; item.increment(error)) {
    const fs::path& path = item->path();
    // A file system's own folder, which only root may read.
    if (path.filename().native().starts_with('.') || path.filename() == "lost+found") continue;
    std::error_code ignored;
    if (item->is_directory(ignored)) {
      if (depth < 2) collect_bundles(path, depth + 1, naming, unreadable, files);
    } else if (path.extension() == kBundleExtension) {
      if (item->is_regular_file(ignored)) files.push_back(path);
    } else if (depth == 0 && naming == Naming::kAny) {
      try {
        if (has_layout(path, kBundleLayout)) files.push_back(path);
      } catch (const Error& fault) {
        unreadable(fault.what());
      }
    }
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    unreadable(fmt::format("cannot list {}: {}", folder.string(), error.message()));
  }
}

}  // namespace

Bundle::Bundle(const fs::path& path, std::string name)
    : path_(fs::absolute(path)), name_(name.empty() ? path.string() : std::move(name)) {
  read([](Database&) {});
}

void Bundle::read(const std::function<void(Database&)>& work) try {
  if (!database_) open();
  work(*database_);
} catch (const Damaged& damage) {
  fail(ErrorCode::kInvalidArgument, "{} is damaged or is not a bundle: {}", name_, damage.what());
}

void Bundle::open() {
  const auto status = is_absent(path_) ? std::nullopt : file_status(path_);
  if (!status) fail(ErrorCode::kInvalidArgument, "there is no bundle {}", name_);
  if (!status->regular) fail(ErrorCode::kInvalidArgument, "{} is not a regular file", name_);
  if (status->size == 0) throw Damaged("it is empty");
  check_limits({}, status->size, name_);

  auto database = std::make_unique<Database>(path_, Database::Mode::kImmutable);
  if (format_of(*database, kStoreLayout)) {
    fail(ErrorCode::kInvalidArgument,
         "{} is a cache's store, not a bundle; make one with attnjit bundle export", name_);
  }
  if (const auto format = format_of(*database, kBundleLayout).value_or(0); format > kFormat) {
    fail(ErrorCode::kUnsupported, "{} has format {}, and this attnjit knows format {}; upgrade it",
         name_, format, kFormat);
  }
  check_tables(*database, kBundleLayout);
  if (database->integer("PRAGMA page_count") * kPageBytes != status->size) {
    throw Damaged("its length is not the one in its header");
  }
  {
    Query row = database->query("SELECT entries, bytes, digest FROM manifest");
    if (!row.next()) throw Damaged("it has no manifest");
    manifest_ = {row.integer(0), row.integer(1), Key::from_bytes(row.bytes(2)).value_or(Key{})};
  }
  check_limits(manifest_, status->size, name_);
  file_bytes_ = status->size;
  database_ = std::move(database);
}

std::optional<Record> Bundle::find(const Key& key) {
  std::optional<Record> record;
  read([&](Database& database) { record = find_record(database, key); });
  if (record) record->imported = true;
  return record;
}

void Bundle::for_each_description(const Visit& visit) {
  read([&](Database& database) { scan_records(database, Scan::kWithoutData, visit); });
}

void Bundle::for_each_verified(const Visit& visit) {
  // What `visit` throws is about some other file, and must not be blamed on this one.
  struct Passed {
    std::exception_ptr error;
  };
  Tally tally;
  std::optional<Key> previous;
  const auto check = [&](const Record& record) {
    if (record.size > kMaxEntryBytes) {
      fail(ErrorCode::kUnsupported, "{} has an entry of {} bytes, and an entry may have {} MiB",
           name_, record.size, kMaxEntryBytes >> 20);
    }
    if (previous >= record.key) throw Damaged("its entries are out of order");
    previous = record.key;
    if (!unseal(record)) throw Damaged(fmt::format("entry {} fails its check", record.key.hex()));
    tally.add(record);
    if (tally.exceeds(manifest_)) throw Damaged("it holds more than its manifest says");
    // A bundle that is used in place is read through its index.
    const auto indexed = find_record(*database_, record.key);
    if (!indexed || indexed->checksum != record.checksum) throw Damaged("its index is wrong");
    try {
      visit(record);
    } catch (const Damaged&) {
      throw Passed{std::current_exception()};
    }
  };
  try {
    read([&](Database& database) {
      scan_records(database, Scan::kWhole, check);
      if (tally.manifest() != manifest_) throw Damaged("its entries do not match its manifest");
    });
  } catch (const Passed& passed) {
    std::rethrow_exception(passed.error);
  }
}

BundleWriter::BundleWriter(const fs::path& directory)
    : staging_file_(directory, 0600), staging_(staging_file_.path(), Database::Mode::kScratch) {
  create_tables(staging_, kBundleLayout);
  staging_.run("BEGIN");
}

void BundleWriter::add(const Record& record) { merge_record(staging_, record, true, 0); }

BundleWriter::Result BundleWriter::finish() {
  // Copying into a new file in key order leaves no trace of the order of add().
  Result result{TempFile(staging_file_.path().parent_path())};
  {
    Database database(result.file.path(), Database::Mode::kScratch);
    create_tables(database, kBundleLayout);
    database.transaction([&] {
      Tally tally;
      scan_records(staging_, Scan::kWholeByKey, [&](const Record& record) {
        write_record(database, record, true, 0);
        tally.add(record);
      });
      result.manifest = tally.manifest();
      database.run("INSERT INTO manifest VALUES(?, ?, ?)", result.manifest.entries,
                   result.manifest.bytes, Blob{result.manifest.digest.view()});
    });
  }
  check_limits(result.manifest, file_status(result.file.path()).value_or(FileStatus{}).size,
               "the new bundle");
  return result;
}

void check_bundle_stream(std::string_view chunk, std::int64_t offset, std::string_view name) {
  constexpr std::string_view kMagic = "SQLite format 3";
  if (offset == 0 && !kMagic.starts_with(chunk.substr(0, kMagic.size()))) {
    fail(ErrorCode::kInvalidArgument, "{} is not a bundle", name);
  }
  check_limits({}, offset + std::ssize(chunk), name);
}

bool is_store(const fs::path& path) try {
  return has_layout(path, kStoreLayout);
} catch (const Error&) {
  return path.filename() == "store.db";
}

std::vector<fs::path> bundle_files(const fs::path& path, const Warn& unreadable, Naming naming) {
  if (!is_folder(path)) return {path};
  std::vector<fs::path> files;
  const Warn refuse = [](const std::string& text) { throw Error(ErrorCode::kStorage, text); };
  collect_bundles(path, 0, naming, unreadable ? unreadable : refuse, files);
  std::ranges::sort(files);
  return files;
}

}  // namespace attnjit::cache
