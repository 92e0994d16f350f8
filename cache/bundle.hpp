#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/options.hpp"
#include "cache/record.hpp"
#include "cache/sqlite.hpp"
#include "support/file.hpp"

namespace attnjit::cache {

constexpr std::string_view kBundleExtension = ".bundle";

// The limits of a bundle, beside kMaxEntryBytes.
constexpr std::int64_t kMaxBundleEntries = 1'000'000;
constexpr std::int64_t kMaxBundleFileBytes = std::int64_t{16} << 30;
// Its entries may expand to this many times the file's size, or to kFreeExpansionBytes.
constexpr std::int64_t kMaxExpansion = 100;
constexpr std::int64_t kFreeExpansionBytes = std::int64_t{1} << 30;

struct Manifest {
  std::int64_t entries = 0;
  std::int64_t bytes = 0;  // before compression
  Key digest;              // of the entries' checksums: it names the content
  bool operator==(const Manifest&) const = default;
};

// Reads a bundle in place, with no locks and no other files; for one thread at a time.
// A file that is not a sound bundle throws kInvalidArgument, and one past the limits or of a newer
// format kUnsupported.
class Bundle {
 public:
  // Checks the header and the manifest. Messages call the file `name`, if that is given.
  explicit Bundle(const std::filesystem::path& path, std::string name = {});

  const std::filesystem::path& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }
  std::int64_t file_bytes() const { return file_bytes_; }

  // Closes the file. The next call opens it again.
  void disconnect() noexcept { database_.reset(); }

  // The record, unchecked.
  std::optional<Record> find(const Key& key);

  // Every record, without its data and unchecked.
  void for_each_description(const Visit& visit);

  // Checks all of the file, visiting the records in key order. It may throw after the last visit,
  // so make nothing final until it returns.
  void for_each_verified(const Visit& visit);

 private:
  void read(const std::function<void(Database&)>& work);
  void open();

  std::filesystem::path path_;
  std::string name_;
  Manifest manifest_;
  std::int64_t file_bytes_ = 0;
  std::unique_ptr<Database> database_;
};

// Builds a bundle whose bytes depend on the set of records alone.
class BundleWriter {
 public:
  // Temporary files go to `directory`.
  explicit BundleWriter(const std::filesystem::path& directory);

  // Takes sound records in any order. Of several under one key, see supersedes().
  void add(const Record& record);

  struct Result {
    TempFile file;  // in `directory`, ready to publish
    Manifest manifest;
  };
  Result finish();

 private:
  TempFile staging_file_;
  Database staging_;
};

// Throws as soon as a stream, whose bytes from `offset` on are `chunk`, cannot be a bundle.
void check_bundle_stream(std::string_view chunk, std::int64_t offset, std::string_view name);

// Whether the file is a cache's store, which no bundle should replace.
bool is_store(const std::filesystem::path& path);

enum class Naming { kAny, kExtensionOnly };

// `path` if it is not a folder. Otherwise, in order, the bundles of any name in it, and the files
// named *.bundle in it and up to two folders down. What cannot be read, and so may hide
// bundles, is told to `unreadable`; without that, it throws kStorage.
std::vector<std::filesystem::path> bundle_files(const std::filesystem::path& path,
                                                const Warn& unreadable = {},
                                                Naming naming = Naming::kAny);

}  // namespace attnjit::cache
