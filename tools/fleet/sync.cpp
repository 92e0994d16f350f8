#include "fleet/sync.hpp"

#include <charconv>
#include <list>
#include <map>
#include <unordered_map>

#include "cache/bundle.hpp"

namespace attnjit::fleet {
using cache::Key;
using cache::Record;

namespace {

// An upload is held in memory to be signed.
constexpr std::int64_t kMaxObjectBytes = 128 << 20;

struct Object {
  std::string target;
  std::string runtime;
  Key digest;
};

// Other files may share the folder or prefix.
std::optional<Object> parse_name(const std::string& name) {
  const std::filesystem::path path = name;
  const auto digest = Key::from_hex(path.stem().string());
  if (!digest || path.extension() != cache::kBundleExtension ||
      std::distance(path.begin(), path.end()) != 3) {
    return std::nullopt;
  }
  return Object{*path.begin(), path.parent_path().filename(), *digest};
}

// The store keeps a memo of what each object that it has met holds: lines of "KEY REVISION".
using Contents = std::unordered_map<Key, std::int64_t>;

std::string memo_name(const Key& digest) { return "object " + digest.hex(); }

std::string memo_line(const Record& record) {
  return fmt::format("{} {}\n", record.key.hex(), record.revision);
}

bool recall(cache::Store& store, const Key& digest, Contents& contents) {
  const auto memo = store.memo(memo_name(digest));
  if (!memo) return false;
  std::string_view rest = *memo;
  for (std::size_t end = 0; (end = rest.find('\n')) != rest.npos; rest.remove_prefix(end + 1)) {
    const auto key = Key::from_hex(rest.substr(0, 32));
    std::int64_t revision = 0;
    if (!key || end < 33) return false;
    std::from_chars(&rest[33], &rest[end], revision);
    contents[*key] = std::max(contents[*key], revision);
  }
  return true;
}

bool has_all_of(cache::Store& store, const Key& digest) {
  Contents contents;
  if (!recall(store, digest, contents)) return false;
  for (const auto& [key, revision] : contents) {
    const auto record = store.find(key);
    if (!record || record->revision < revision || !cache::is_sound(*record)) return false;
    store.note_use(*record);
  }
  return true;
}

struct Upload {
  explicit Upload(const std::filesystem::path& scratch) : writer(scratch) {}
  cache::BundleWriter writer;
  std::string memo;
  std::int64_t bytes = 0;
};

// What a push knows and plans for one target and runtime.
struct Shelf {
  std::set<std::string> names;
  Contents contents;
  std::list<Upload> uploads;
};

void take_stock(Shelf& shelf, const std::string& folder, Remote& remote, cache::Store* store) {
  for (const std::string& name : remote.list(folder)) {
    shelf.names.insert(name);
    const auto object = parse_name(name);
    if (object && store != nullptr) recall(*store, object->digest, shelf.contents);
  }
}

std::string folder_of(const Record& record) {
  return fmt::format("{}/{}/", slug(record.description.target), slug(record.description.runtime));
}

void pull_object(cache::Store& store, Remote& remote, const std::string& name, const Key& digest,
                 PullCounts& counts) {
  const TempFile file(store.directory(), 0600);
  remote.get(name, file.path());
  cache::Bundle bundle(file.path(), remote.locate(name));
  if (bundle.manifest().digest != digest) {
    fail(ErrorCode::kInvalidArgument, "{} does not hold what its name says", remote.locate(name));
  }
  std::string memo;
  const cache::ImportCounts entries = store.import([&](const cache::Visit& add) {
    bundle.for_each_verified([&](const Record& record) {
      add(record);
      memo += memo_line(record);
    });
  });
  store.set_memo(memo_name(digest), memo);
  ++counts.objects;
  counts.entries.added += entries.added;
  counts.entries.present += entries.present;
}

}  // namespace

void for_each_sound(const cache::Stores& stores, const cache::Filter& wanted,
                    const cache::Warn& warn, const cache::Visit& visit) {
  for (cache::Store* store : stores.all()) {
    std::int64_t damaged = 0;
    store->for_each(/*with_data=*/true, [&](const Record& record) {
      if (!wanted(record)) return;
      cache::is_sound(record) ? visit(record) : void(++damaged);
    });
    if (damaged == 0) continue;
    warn(fmt::format("left out {} damaged {} of {}; run attnjit cache verify", damaged,
                     damaged == 1 ? "entry" : "entries", store->path().string()));
  }
}

PushCounts push(const cache::Stores& stores, Remote& remote, const Selection& selection,
                const std::filesystem::path& scratch, const cache::Warn& warn) {
  const auto wanted = [&](const Record& record) { return selection.takes(record.description); };
  // Listing comes first, so that no read of the store stays open across the network's delays.
  std::map<std::string, Shelf> shelves;
  for_each_sound(
      stores, wanted, [](const std::string&) {},
      [&](const Record& record) { shelves[folder_of(record)]; });
  for (auto& [folder, shelf] : shelves) take_stock(shelf, folder, remote, stores.writable.get());

  PushCounts counts;
  for_each_sound(stores, wanted, warn, [&](const Record& record) {
    Shelf& shelf = shelves[folder_of(record)];
    const auto known = shelf.contents.find(record.key);
    if (known != shelf.contents.end() && known->second >= record.revision) {
      ++counts.present;
      return;
    }
    if (shelf.uploads.empty() || shelf.uploads.back().bytes > kMaxObjectBytes) {
      shelf.uploads.emplace_back(scratch);
    }
    Upload& upload = shelf.uploads.back();
    upload.writer.add(record);
    upload.memo += memo_line(record);
    upload.bytes += record.size + 1024;
  });

  for (auto& [folder, shelf] : shelves) {
    for (Upload& upload : shelf.uploads) {
      const auto [file, manifest] = upload.writer.finish();
      const std::string name = folder + manifest.digest.hex().append(cache::kBundleExtension);
      if (shelf.names.contains(name)) {
        counts.present += manifest.entries;
      } else {
        remote.put(name, file.path());
        ++counts.objects;
        counts.entries += manifest.entries;
        counts.bytes += file_status(file.path()).value_or(FileStatus{}).size;
      }
      if (stores.writable) stores.writable->set_memo(memo_name(manifest.digest), upload.memo);
    }
  }
  return counts;
}

PullCounts pull(cache::Store& store, Remote& remote, const Selection& selection,
                const cache::Warn& warn) {
  std::set<std::string> folders;
  for (const std::string& target : selection.targets) folders.insert(slug(target) + "/");
  if (folders.empty()) folders.insert("");

  PullCounts counts;
  for (const std::string& folder : folders) {
    for (const std::string& name : remote.list(folder)) {
      const auto object = parse_name(name);
      if (!object) continue;
      if (!selection.takes_platform(object->target, object->runtime)) {
        counts.unfit.insert(fmt::format("{} under {}", object->target, object->runtime));
      } else if (has_all_of(store, object->digest)) {
        ++counts.skipped;
      } else {
        try {
          pull_object(store, remote, name, object->digest, counts);
        } catch (const Error& error) {
          // A fault of the network or of this disk would only repeat.
          if (error.code() == ErrorCode::kStorage) throw;
          warn(error.what());
          ++counts.failed;
        }
      }
    }
  }
  return counts;
}

}  // namespace attnjit::fleet
