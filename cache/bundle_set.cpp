#include "cache/bundle_set.hpp"

#include <algorithm>
#include <numeric>
#include <thread>

namespace attnjit::cache {
namespace fs = std::filesystem;
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kMaxOpen = 32;  // the descriptors are the host's
constexpr std::size_t kChecksPerMiss = 16;
constexpr int kMaxReads = 10;  // of a file that changes during each
// A file that has not changed may still have met a passing fault, as of a network file system.
constexpr std::chrono::seconds kRetryAfter{30};

}  // namespace

BundleSet::BundleSet(const std::vector<fs::path>& places, std::chrono::milliseconds settle_time,
                     OnFault on_fault)
    : settle_time_(settle_time), on_fault_(std::move(on_fault)) {
  for (const fs::path& place : places) {
    const auto skip = [&](const std::string& text) {
      on_fault_(place, fmt::format("ATTNJIT_BUNDLES: {}; going on without it", text));
    };
    try {
      const auto files = bundle_files(place, skip);
      if (files.empty()) skip(place.string() + " holds no bundle");
      // The host may change its working folder later.
      for (const fs::path& file : files) {
        members_.push_back({.path = fs::absolute(file), .status = file_status(file)});
      }
    } catch (const std::runtime_error& error) {
      skip(error.what());
    }
  }
  open_.resize(members_.size());
  std::iota(open_.begin(), open_.end(), 0);
  std::ranges::stable_sort(open_, std::greater(), [&](std::size_t number) {
    return members_[number].status.value_or(FileStatus{}).size;
  });
  open_.resize(std::min(open_.size(), kMaxOpen));
  for (const std::size_t number : open_) members_[number].stays_open = true;
  for (std::size_t number = 0; number < members_.size(); ++number) load(number);
}

void BundleSet::read_keys(std::size_t number) {
  Member& member = members_[number];
  if (member.bundle && !member.stays_open) {
    std::erase_if(copies_, [&](const auto& item) { return item.second.member == number; });
  }
  member.status = file_status(member.path);
  member.loaded_at = Clock::now();
  Bundle& bundle = member.bundle.emplace(member.path);
  if (member.stays_open) return;
  bundle.for_each_description(
      [&](const Record& record) { copies_.emplace(record.key, Copy{number, record.revision}); });
  bundle.disconnect();
}

// A file that has just changed may be a copy that is under way. That is waited for, but only once.
void BundleSet::load(std::size_t number) {
  Member& member = members_[number];
  const bool was_faulty = faulty_.erase(number) != 0;
  const auto deadline = Clock::now() + settle_time_;
  while (true) {
    try {
      return read_keys(number);
    } catch (const std::runtime_error& error) {
      if (member.bundle) member.bundle->disconnect();
      const bool unsettled = member.status && member.status->changed_within(settle_time_);
      if (was_faulty || !unsettled || Clock::now() >= deadline) {
        faulty_.insert(number);
        return on_fault_(member.path,
                         fmt::format("ATTNJIT_BUNDLES: {}; going on without it", error.what()));
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

// A bundle that was deleted goes on serving for as long as it is open.
bool BundleSet::reload_if_changed(std::size_t number) {
  const Member& member = members_[number];
  const auto status = file_status(member.path);
  const bool due = faulty_.contains(number) && Clock::now() > member.loaded_at + kRetryAfter;
  if (!status || (status == member.status && !due)) return false;
  load(number);
  return true;
}

bool BundleSet::reload_some() {
  std::set<std::size_t> numbers;
  for (std::size_t i = 0; i < std::min(members_.size(), kChecksPerMiss); ++i) {
    numbers.insert(next_member_++ % members_.size());
  }
  // One that was met in the middle of a copy does not wait for its turn among thousands.
  if (!faulty_.empty()) {
    const auto next = faulty_.lower_bound(next_faulty_);
    const std::size_t number = next == faulty_.end() ? *faulty_.begin() : *next;
    numbers.insert(number);
    next_faulty_ = number + 1;
  }
  bool changed = false;
  for (const std::size_t number : numbers) changed |= reload_if_changed(number);
  return changed;
}

// A connection remembers pages, so a fault in a file that has changed may be of the old content.
bool BundleSet::read(std::size_t number, const std::function<void(Bundle&)>& work) {
  Member& member = members_[number];
  bool done = false;
  for (int attempt = 1; member.bundle && !done; ++attempt) {
    try {
      work(*member.bundle);
      done = true;
    } catch (const std::runtime_error& error) {
      if (attempt < kMaxReads && reload_if_changed(number)) continue;
      faulty_.insert(number);
      on_fault_(member.path, error.what());
      break;
    }
  }
  if (member.bundle && !member.stays_open) member.bundle->disconnect();
  return done;
}

std::optional<Entry> BundleSet::search(const Key& key) {
  std::optional<Record> record;
  std::vector<Copy> copies;
  for (auto [item, end] = copies_.equal_range(key); item != end; ++item) {
    copies.push_back(item->second);
  }
  for (const std::size_t number : open_) {
    if (read(number, [&](Bundle& bundle) { record = bundle.find(key); }) && record) {
      copies.push_back({number, record->revision});
    }
  }
  std::ranges::sort(copies, [](const Copy& a, const Copy& b) {
    return std::tie(b.revision, a.member) < std::tie(a.revision, b.member);
  });

  std::optional<Entry> entry;
  for (const Copy& copy : copies) {
    read(copy.member, [&](Bundle& bundle) {
      record = bundle.find(key);
      if (!record) return;
      entry = unseal(*record);
      if (entry) return;
      fail(ErrorCode::kStorage, "entry {} in {} is damaged; copy or export the bundle again",
           key.hex(), bundle.path().string());
    });
    if (entry) break;
  }
  return entry;
}

std::optional<Entry> BundleSet::find(const Key& key) {
  if (auto entry = search(key)) return entry;
  return reload_some() ? search(key) : std::nullopt;
}

void BundleSet::for_each_description(
    const std::function<bool(const fs::path&, const Record&)>& visit) {
  bool go_on = true;
  for (std::size_t number = 0; number < members_.size() && go_on; ++number) {
    read(number, [&](Bundle& bundle) {
      bundle.for_each_description(
          [&](const Record& record) { go_on = go_on && visit(bundle.path(), record); });
    });
  }
}

std::vector<fs::path> BundleSet::files() const {
  std::vector<fs::path> paths;
  for (const Member& member : members_) {
    if (member.bundle) paths.push_back(member.path);
  }
  return paths;
}

void BundleSet::disconnect() noexcept {
  for (const std::size_t number : open_) {
    if (auto& bundle = members_[number].bundle) bundle->disconnect();
  }
}

}  // namespace attnjit::cache
