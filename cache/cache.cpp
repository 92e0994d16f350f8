#include "cache/cache.hpp"

#include <mutex>

#include "cache/miss.hpp"
#include "support/error.hpp"

namespace attnjit::cache {
namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

template <typename Work>
std::invoke_result_t<Work> Cache::locked(Work work) {
  struct Section {
    Cache& cache;
    ~Section() {
      const auto warnings = std::exchange(cache.warnings_, {});
      cache.mutex_.unlock();
      suppress<std::exception>([&] {  // there is nowhere left to report to
        for (const std::string& text : warnings) cache.options_.warn(text);
      });
    }
  };
  mutex_.lock();
  const Section section{*this};
  return work();
}

Cache::Cache(Options options) : options_(std::move(options)) {
  locked([&] {
    stores_ = open_stores(options_, [this](const std::string& text) { warn("damage", text); });
    if (!stores_.fallback.empty()) warn("location", stores_.fallback);
    bundles_ =
        BundleSet(options_.bundles, options_.settle_time, std::bind_front(&Cache::warn, this));
  });
}

Cache::~Cache() {
  const std::lock_guard guard(mutex_);
  stores_ = {};
  bundles_ = {};
}

void Cache::warn(const std::string& topic, std::string text) {
  if (options_.warn && warned_.insert(topic).second) warnings_.push_back(std::move(text));
}

// A store that fails is left alone for a while, since each try may take a full time-out.
void Cache::read_store(Store* store, const std::function<void(Store&)>& work) {
  if (store == nullptr || Clock::now() < resting_until_[store]) return;
  try {
    work(*store);
  } catch (const std::runtime_error& error) {
    resting_until_[store] = Clock::now() + std::chrono::seconds(30);
    warn("store", fmt::format("{}; going on without it", error.what()));
  }
}

bool Cache::write_store(const std::function<void(Store&)>& work) {
  Store* const store = stores_.writable.get();
  if (store == nullptr) return false;
  if (!options_.must_store && Clock::now() < resting_until_[store]) return false;
  try {
    work(*store);
    return true;
  } catch (const std::runtime_error& error) {
    if (options_.must_store) throw;
    warn("store", fmt::format("{}; new entries stay in memory", error.what()));
    return false;
  }
}

std::shared_ptr<const Entry> Cache::find_in_store(Store* store, const Key& key) {
  std::shared_ptr<const Entry> found;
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
    // If it stays, the next put() replaces it.
    if (source.writable()) suppress<Error>([&] { source.erase_if_damaged(key); });
  });
  return found;
}

std::optional<Hit> Cache::find(const Key& key, const Accept& accept) {
  const auto look = [&](Tier tier, const auto& search) -> std::optional<Hit> {
    std::shared_ptr<const Entry> entry = locked(search);
    if (!entry || (accept && !accept(*entry))) return std::nullopt;
    if (tier != Tier::kMemory && entry->description.kind == Kind::kCode)
      locked([&] { memory_.put(entry); });
    return Hit{std::move(entry), tier};
  };
  const auto in_store = [&](const std::unique_ptr<Store>& store, const auto& hidden) {
    return look(Tier::kStore,
                [&] { return hidden.contains(key) ? nullptr : find_in_store(store.get(), key); });
  };
  if (auto hit = look(Tier::kMemory, [&] { return memory_.find(key); })) return hit;
  if (auto hit = in_store(stores_.writable, unerasable_)) return hit;
  if (auto hit = in_store(stores_.read_only, removed_)) return hit;
  return look(Tier::kBundle, [&] {
    auto entry = removed_.contains(key) ? std::nullopt : bundles_.find(key);
    return entry ? std::make_shared<const Entry>(std::move(*entry)) : nullptr;
  });
}

bool Cache::put(Entry entry, bool more_follow) {
  entry.imported = false;
  const auto shared = std::make_shared<const Entry>(std::move(entry));
  std::optional<Record> record;
  std::exception_ptr fault;
  try {
    record = seal(*shared);
  } catch (const Error&) {
    fault = std::current_exception();
  }
  return locked([&] {
    const bool stored = write_store([&](Store& store) {
      if (fault) std::rethrow_exception(fault);
      store.put(std::move(*record), more_follow);
      unerasable_.erase(shared->key);
    });
    const bool is_value = shared->description.kind == Kind::kValue;
    is_value&& stored ? memory_.erase(shared->key) : memory_.put(shared);
    return stored;
  });
}

void Cache::remove(const Key& key) {
  locked([&] {
    memory_.erase(key);
    removed_.insert(key);
    unerasable_.insert(key);
    if (write_store([&](Store& store) { store.erase(key); })) unerasable_.erase(key);
  });
}

KeyLock Cache::lock(const Key& key, std::chrono::milliseconds timeout,
                    const std::function<bool()>& cancelled) {
  const fs::path folder = directory();
  if (folder.empty()) return {};
  try {
    return lock_key(folder / "locks", key, timeout, options_.stall_timeout, cancelled);
  } catch (const Error& error) {
    locked([&] { warn("store", fmt::format("{}; going on without locks", error.what())); });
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
  return locked([&] {
    std::optional<std::string> value;
    if (const auto known = memos_.find(name); known != memos_.end()) value = known->second;
    for (Store* store : stores_.all()) {
      if (!value) read_store(store, [&](Store& source) { value = source.memo(name); });
    }
    return value;
  });
}

void Cache::set_memo(std::string_view name, std::string_view value) {
  locked([&] {
    memos_[std::string(name)] = value;
    write_store([&](Store& store) { store.set_memo(name, value); });
  });
}

std::optional<std::string> Cache::explain_miss(const Description& wanted) {
  NearestEntry nearest(wanted);
  const auto consider = [&](const fs::path& place, const Record& record) {
    nearest.consider(record.description, place.native());
    return true;
  };
  locked([&] {
    for (Store* store : stores_.all()) {
      const Visit visit = [&](const Record& record) { consider(store->path(), record); };
      read_store(store, [&](Store& source) { source.for_each(/*with_data=*/false, visit); });
    }
    bundles_.for_each_description(consider);
  });
  return nearest.message();
}

void Cache::check_bundles_fit(std::string_view target, std::string_view runtime) {
  const std::string wanted = fmt::format("{} under {}", target, runtime);
  locked([&] {
    if (!fit_checked_.insert(wanted).second || bundles_.files().empty()) return;
    std::set<std::string> platforms;
    bundles_.for_each_description([&](const fs::path&, const Record& record) {
      const Description& description = record.description;
      platforms.insert(fmt::format("{} under {}", description.target, description.runtime));
      return !platforms.contains(wanted);
    });
    if (platforms.contains(wanted)) return;
    std::string offered;
    for (const std::string& platform : platforms) {
      if (offered.size() < 400) offered += (offered.empty() ? "" : ", ") + platform;
    }
    warn(wanted, fmt::format("nothing in ATTNJIT_BUNDLES fits {}: the bundles hold {}; run "
                             "attnjit prewarm for this target and runtime",
                             wanted, offered.empty() ? "nothing" : offered));
  });
}

fs::path Cache::directory() {
  // Which stores there are is settled by the constructor.
  return stores_.writable ? stores_.writable->directory() : fs::path();
}

std::vector<fs::path> Cache::bundles() {
  return locked([&] { return bundles_.files(); });
}

}  // namespace attnjit::cache
