#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <unordered_map>

#include "cache/entry.hpp"

namespace attnjit::cache {

// The most recently used entries, up to a number of bytes; always at least the latest one.
class Memory {
 public:
  explicit Memory(std::int64_t max_bytes) : max_bytes_(max_bytes) {}

  std::shared_ptr<const Entry> find(const Key& key) {
    const auto place = places_.find(key);
    if (place == places_.end()) return nullptr;
    recent_.splice(recent_.begin(), recent_, place->second);
    return recent_.front();
  }

  void put(std::shared_ptr<const Entry> entry) {
    erase(entry->key);
    bytes_ += cost(*entry);
    recent_.push_front(std::move(entry));
    places_[recent_.front()->key] = recent_.begin();
    while (bytes_ > max_bytes_ && recent_.size() > 1) erase(recent_.back()->key);
  }

  void erase(Key key) {
    const auto place = places_.find(key);
    if (place == places_.end()) return;
    bytes_ -= cost(**place->second);
    recent_.erase(place->second);
    places_.erase(place);
  }

 private:
  using List = std::list<std::shared_ptr<const Entry>>;
  static std::int64_t cost(const Entry& entry) { return std::ssize(entry.bytes) + 512; }

  std::int64_t max_bytes_;
  std::int64_t bytes_ = 0;
  List recent_;
  std::unordered_map<Key, List::iterator> places_;
};

}  // namespace attnjit::cache
