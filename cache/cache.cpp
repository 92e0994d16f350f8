#include "cache/cache.hpp"

#include <map>
#include <mutex>
#include <set>
#include <unordered_set>

#include "cache/bundle_set.hpp"
#include "cache/location.hpp"
#include "cache/memory.hpp"
#include "support/error.hpp"
#include "support/locks.hpp"

namespace attnjit::cache {
namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

class Cache::Layers {
 public:
  using EntryPtr = std::shared_ptr<const Entry>;

  explicit Layers(Options given) : options(std::move(given)), memory(options.max_memory_bytes) {
    locked([&] {
      stores = open_stores(options, [this](const std::string& text) { warn("damage", text); });
      if (!stores.fallback.empty()) warn("location", stores.fallback);
      bundles = BundleSet(options.bundles, [this](const fs::path& file, const std::string& text) {
        warn(file, text);
      });
    });
  }

  ~Layers() {
    const std::lock_guard guard(mutex_);
    stores = {};
    bundles = {};
  }

  // Everything below runs inside this. Warnings go out once the mutex is free.
  template <typename Work>
  std::invoke_result_t<Work> locked(Work work) {
    struct Section {
      Layers& layers;
      ~Section() {
        const auto warnings = std::exchange(layers.warnings_, {});
        layers.mutex_.unlock();
        try {
          for (const std::string& text : warnings) layers.options.warn(text);
        } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
          // There is nowhere left to report to.
        }
      }
    };
    mutex_.lock();
    const Section section{*this};
    return work();
  }

  void warn(const std::string& topic, std::string text) {
    if (options.warn && warned_.insert(topic).second) warnings_.push_back(std::move(text));
  }

  // A store that fails is left alone for a while, since each try may take a full time-out.
  void read_stores(const std::function<void(Store&)>& work) {
    for (Store* store : stores.all()) read_store(store, work);
  }

  void read_store(Store* store, const std::function<void(Store&)>& work) {
    if (store == nullptr || Clock::now() < resting_until_[store]) return;
    try {
      work(*store);
    } catch (const std::runtime_error& error) {
      resting_until_[store] = Clock::now() + std::chrono::seconds(30);
      warn("store", fmt::format("{}; going on without it", error.what()));
    }
  }

  bool write_store(const std::function<void(Store&)>& work) {
    Store* const store = stores.writable.get();
    if (store == nullptr) return false;
    if (!options.must_store && Clock::now() < resting_until_[store]) return false;
    try {
      work(*store);
      return true;
    } catch (const std::runtime_error& error) {
      if (options.must_store) throw;
      warn("store", fmt::format("{}; new entries stay in memory", error.what()));
      return false;
    }
  }

  EntryPtr find_in_store(Store* store, const Key& key) {
    EntryPtr found;
    read_store(store, [&](Store& source) {
      const auto record = source.find(key);
      if (!record) return;
      if (auto entry = unseal(*record)) {
        found = std::make_shared<const Entry>(std::move(*entry));
        source.note_use(*record);
        return;
      }
      warn("damage", fmt::format("entry {} in {} is damaged, and will be made again", key.hex(),
                                 source.path().string()));
      try {
        if (source.writable()) source.erase_if_damaged(key);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
        // The next put() replaces it anyway.
      }
    });
    return found;
  }

  const Options options;
  Memory memory;
  Stores stores;
  BundleSet bundles;
  std::map<std::string, std::string, std::less<>> memos;
  std::unordered_set<Key> removed;     // not to be taken from what is read-only
  std::unordered_set<Key> unerasable;  // nor from the writable store
  std::set<std::string> fit_checked;

 private:
  std::set<std::string> warned_;
  std::vector<std::string> warnings_;
  std::map<const Store*, Clock::time_point> resting_until_;

  // No connection crosses a fork: parent and child would share its locks, and could corrupt the
  // database. At exit, closing records the uses of a host that never destroys its cache.
  ForkSafeMutex mutex_{[this] {
    if (stores.writable) stores.writable->disconnect();
    if (stores.read_only) stores.read_only->disconnect();
    bundles.disconnect();
  }};
};

Cache::Cache(Options options) : layers_(std::make_unique<Layers>(std::move(options))) {}
Cache::~Cache() = default;

std::optional<Hit> Cache::find(const Key& key, const Accept& accept) {
  Layers& layers = *layers_;
  const auto look = [&](Layer layer, const auto& search) -> std::optional<Hit> {
    Layers::EntryPtr entry = layers.locked(search);
    if (!entry || (accept && !accept(*entry))) return std::nullopt;
    if (layer != Layer::kMemory) layers.locked([&] { layers.memory.put(entry); });
    return Hit{std::move(entry), layer};
  };
  const auto in_store = [&](const std::unique_ptr<Store>& store, const auto& hidden) {
    return look(Layer::kStore, [&] {
      return hidden.contains(key) ? nullptr : layers.find_in_store(store.get(), key);
    });
  };
  if (auto hit = look(Layer::kMemory, [&] { return layers.memory.find(key); })) return hit;
  if (auto hit = in_store(layers.stores.writable, layers.unerasable)) return hit;
  if (auto hit = in_store(layers.stores.read_only, layers.removed)) return hit;
  return look(Layer::kBundle, [&] {
    auto entry = layers.removed.contains(key) ? std::nullopt : layers.bundles.find(key);
    return entry ? std::make_shared<const Entry>(std::move(*entry)) : nullptr;
  });
}

bool Cache::put(Entry entry) {
  Layers& layers = *layers_;
  entry.imported = false;
  const auto shared = std::make_shared<const Entry>(std::move(entry));
  std::optional<Record> record;
  std::exception_ptr fault;
  try {
    record = seal(*shared);
  } catch (const Error&) {
    fault = std::current_exception();
  }
  return layers.locked([&] {
    const bool stored = layers.write_store([&](Store& store) {
      if (fault) std::rethrow_exception(fault);
      store.put(std::move(*record));
      layers.unerasable.erase(shared->key);
    });
    layers.memory.put(shared);
    return stored;
  });
}

void Cache::remove(const Key& key) {
  Layers& layers = *layers_;
  layers.locked([&] {
    layers.memory.erase(key);
    layers.removed.insert(key);
    layers.unerasable.insert(key);
    if (layers.write_store([&](Store& store) { store.erase(key); })) layers.unerasable.erase(key);
  });
}

KeyLock Cache::lock(const Key& key, std::chrono::milliseconds timeout,
                    const std::function<bool()>& cancelled) {
  const fs::path folder = directory();
  if (folder.empty()) return {};
  try {
    return KeyLock::acquire(folder / "locks", key, timeout, layers_->options.stall_timeout,
                            cancelled);
  } catch (const Error& error) {
    layers_->locked(
        [&] { layers_->warn("store", fmt::format("{}; going on without locks", error.what())); });
    return {};
  }
}

std::string Cache::fingerprint(const fs::path& file) {
  const auto status = file_status(file);
  if (!status) return hash_file(file).hex();  // which throws the reason
  const std::string name = "fingerprint " + file.string();
  const std::string stamp = fmt::format("{} {} ", status->size, status->modified_ns);
  if (const auto known = memo(name); known && known->starts_with(stamp)) {
    return known->substr(stamp.size());
  }
  std::string digest = hash_file(file).hex();
  set_memo(name, stamp + digest);
  return digest;
}

std::optional<std::string> Cache::memo(std::string_view name) {
  Layers& layers = *layers_;
  return layers.locked([&] {
    std::optional<std::string> value;
    if (const auto known = layers.memos.find(name); known != layers.memos.end()) {
      value = known->second;
    }
    layers.read_stores([&](Store& store) {
      if (!value) value = store.memo(name);
    });
    return value;
  });
}

void Cache::set_memo(std::string_view name, std::string_view value) {
  Layers& layers = *layers_;
  layers.locked([&] {
    layers.memos[std::string(name)] = value;
    layers.write_store([&](Store& store) { store.set_memo(name, value); });
  });
}

std::optional<Miss> Cache::explain_miss(const Description& wanted) {
  Layers& layers = *layers_;
  NearestEntry nearest(wanted);
  const auto consider_in = [&](const fs::path& place) {
    return [&](const Record& record) { nearest.consider(record.description, place.native()); };
  };
  layers.locked([&] {
    layers.read_stores([&](Store& store) { store.for_each(false, consider_in(store.path())); });
    layers.bundles.for_each_description([&](const fs::path& file, const Record& record) {
      consider_in(file)(record);
      return true;
    });
  });
  return nearest.result();
}

void Cache::check_bundles_fit(std::string_view target, std::string_view runtime) {
  Layers& layers = *layers_;
  const std::string wanted = fmt::format("{} under {}", target, runtime);
  layers.locked([&] {
    if (!layers.fit_checked.insert(wanted).second || layers.bundles.files().empty()) return;
    std::set<std::string> platforms;
    layers.bundles.for_each_description([&](const fs::path&, const Record& record) {
      const Description& description = record.description;
      platforms.insert(fmt::format("{} under {}", description.target, description.runtime));
      return !platforms.contains(wanted);
    });
    if (platforms.contains(wanted)) return;
    std::string offered;
    for (const std::string& platform : platforms) {
      if (offered.size() < 400) offered += (offered.empty() ? "" : ", ") + platform;
    }
    layers.warn(wanted, fmt::format("nothing in ATTNJIT_BUNDLES fits {}: the bundles hold {}; run "
                                    "attnjit prewarm for this target and runtime",
                                    wanted, offered.empty() ? "nothing" : offered));
  });
}

fs::path Cache::directory() {
  // Which stores there are is settled by the constructor.
  return layers_->stores.writable ? layers_->stores.writable->directory() : fs::path();
}

std::vector<fs::path> Cache::bundles() {
  return layers_->locked([&] { return layers_->bundles.files(); });
}

}  // namespace attnjit::cache
