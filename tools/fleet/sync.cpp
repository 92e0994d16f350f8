#include "fleet/sync.hpp"

#include <charconv>
#include <list>
#include <map>
#include <unordered_map>

#include "cache/bundle.hpp"
#include "fleet/spool.hpp"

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

// Notes the objects that the remote has, and what `store`, if any, remembers of their contents.
void take_stock(Shelf& shelf, const std::vector<std::string>& names, cache::Store* store) {
  for (const std::string& name : names) {
    shelf.names.insert(name);
    const auto object = parse_name(name);
    if (object && store != nullptr) recall(*store, object->digest, shelf.contents);
  }
}

std::string folder_of(const Record& record) {
  return fmt::format("{}/{}/", slug(record.description.target), slug(record.description.runtime));
}

enum class Outcome { kDone, kGone, kFailed };

// Lets a push or a pull go on after a fault of one object.
class Transfers {
 public:
  explicit Transfers(const cache::Warn& warn) : warn_(warn) {}

  // Throws once the network has failed for several objects in a row, as each takes its retries.
  Outcome run(const std::function<void()>& transfer) {
    try {
      transfer();
      faults_in_a_row_ = 0;
      return Outcome::kDone;
    } catch (const Refused& refusal) {
      faults_in_a_row_ = 0;
      warn_(refusal.what());
      return refusal.absent ? Outcome::kGone : Outcome::kFailed;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kStorage && ++faults_in_a_row_ == 3) throw;
      warn_(error.what());
      return Outcome::kFailed;
    }
  }

  // A memo only spares later transfers.
  void remember(cache::Store& store, const Key& digest, const std::string& memo) {
    try {
      if (memos_work_) store.set_memo(memo_name(digest), memo);
    } catch (const Error& error) {
      memos_work_ = false;
      warn_(fmt::format("{}; a later push or pull may carry these entries again", error.what()));
    }
  }

 private:
  const cache::Warn& warn_;
  int faults_in_a_row_ = 0;
  bool memos_work_ = true;
};

struct Puller {
  cache::Store& store;
  Remote& remote;
  const Selection& selection;
  const cache::Warn& warn;
  Transfers transfers{warn};
  PullCounts counts;

  // `digest` is that in an object's name. A loose bundle has none.
  void take(const std::string& name, const std::optional<Key>& digest) {
    const TempFile file(store.directory(), 0600);
    const Outcome outcome = transfers.run([&] { remote.get(name, file.path()); });
    if (outcome != Outcome::kDone) {
      ++(outcome == Outcome::kGone ? counts.gone : counts.failed);
      return;
    }
    try {
      cache::Bundle bundle(file.path(), remote.locate(name));
      if (digest && bundle.manifest().digest != digest) {
        fail(ErrorCode::kInvalidArgument, "{} does not hold what its name says",
             remote.locate(name));
      }
      import(bundle, digest);
    } catch (const Error& error) {
      // A fault of this store would only repeat.
      if (error.code() == ErrorCode::kStorage) throw;
      fail_one(error.what());
    }
  }

  void fail_one(const std::string& reason) {
    warn(reason);
    ++counts.failed;
  }

  void pass_over(std::string_view target, std::string_view runtime) {
    counts.unfit.insert(fmt::format("{} under {}", target, runtime));
  }

  void import(cache::Bundle& bundle, const std::optional<Key>& digest) {
    std::string memo;
    const auto source = [&](const cache::Visit& add) {
      memo.clear();
      bundle.for_each_verified([&](const Record& record) {
        const cache::Description& description = record.description;
        if (digest) memo += memo_line(record);
        digest || selection.takes(description) ? add(record)
                                               : pass_over(description.target, description.runtime);
      });
    };
    const cache::ImportCounts entries = store.import(source, bundle.file_bytes());
    if (digest) transfers.remember(store, *digest, memo);
    ++counts.objects;
    counts.entries.added += entries.added;
    counts.entries.present += entries.present;
  }
};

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

PushCounts push(const cache::Stores& stores, Remote& remote, const cache::Filter& wanted,
                const std::filesystem::path& scratch, const cache::Warn& warn) {
  // Listing comes first, so that no read of the store stays open across the network's delays.
  std::map<std::string, Shelf> shelves;
  for_each_sound(
      stores, wanted, [](const std::string&) {},
      [&](const Record& record) { shelves[folder_of(record)]; });
  for (auto& [folder, shelf] : shelves) {
    take_stock(shelf, remote.list(folder, warn), stores.writable.get());
  }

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

  Transfers transfers(warn);
  for (auto& [folder, shelf] : shelves) {
    for (Upload& upload : shelf.uploads) {
      const auto [file, manifest] = upload.writer.finish();
      const std::string name = folder + manifest.digest.hex().append(cache::kBundleExtension);
      if (shelf.names.contains(name)) {
        counts.present += manifest.entries;
      } else if (transfers.run([&] { remote.put(name, file.path()); }) != Outcome::kDone) {
        ++counts.failed;
        continue;
      } else {
        ++counts.objects;
        counts.entries += manifest.entries;
        counts.bytes += file_status(file.path()).value_or(FileStatus{}).size;
      }
      if (stores.writable) transfers.remember(*stores.writable, manifest.digest, upload.memo);
    }
  }
  return counts;
}

PullCounts pull(cache::Store& store, Remote& remote, const Selection& selection,
                const cache::Warn& warn) {
  std::set<std::string> folders;
  for (const std::string& target : selection.targets) folders.insert(slug(target) + "/");
  if (folders.empty()) folders.insert("");

  TempFile::remove_abandoned(store.directory());
  Puller puller{store, remote, selection, warn};
  PullCounts& counts = puller.counts;
  for (const std::string& folder : folders) {
    for (const auto& name : remote.list(folder, [&](const auto& text) { puller.fail_one(text); })) {
      const auto object = parse_name(name);
      if (!object) continue;
      if (!selection.takes_platform(object->target, object->runtime)) {
        puller.pass_over(object->target, object->runtime);
      } else if (has_all_of(store, object->digest)) {
        ++counts.skipped;
      } else {
        puller.take(name, object->digest);
      }
    }
  }

  // Others may keep private files beside a remote, which matter only if nothing else was found.
  std::vector<std::string> closed;
  for (const auto& name : remote.list_loose([&](const auto& text) { closed.push_back(text); })) {
    if (!parse_name(name)) puller.take(name, std::nullopt);
  }
  if (counts.objects + counts.skipped + counts.failed > 0) closed.clear();
  for (const std::string& reason : closed) puller.fail_one(reason);
  return counts;
}

}  // namespace attnjit::fleet
