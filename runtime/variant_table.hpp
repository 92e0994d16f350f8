#pragma once

#include <array>
#include <atomic>
#include <utility>

#include "templates/variant.hpp"

namespace attnjit::runtime {

// A hash table that only grows, so that reading it takes no lock and writes to no memory. Values
// never move.
template <typename Value>
class VariantTable {
 public:
  ~VariantTable() {
    for (std::atomic<Node*>& bucket : buckets_) {
      for (Node* node = bucket.load(); node != nullptr;) delete std::exchange(node, node->next);
    }
  }

  Value* find(const templates::Variant& key) {
    return search(bucket_of(key).load(std::memory_order_acquire), key);
  }

  // The key's value, and whether this call made it.
  std::pair<Value&, bool> insert(const templates::Variant& key) {
    std::atomic<Node*>& bucket = bucket_of(key);
    Node* node = new Node{key, bucket.load()};
    do {
      if (Value* existing = search(node->next, key)) {
        delete node;
        return {*existing, false};
      }
    } while (!bucket.compare_exchange_weak(node->next, node));
    ++size_;
    return {node->value, true};
  }

  size_t size() const { return size_.load(std::memory_order_relaxed); }

 private:
  struct Node {
    const templates::Variant key;
    Node* next;
    Value value{};
  };

  static Value* search(Node* node, const templates::Variant& key) {
    while (node != nullptr && !(node->key == key)) node = node->next;
    return node != nullptr ? &node->value : nullptr;
  }

  std::atomic<Node*>& bucket_of(const templates::Variant& key) {
    return buckets_[templates::VariantHash()(key) % buckets_.size()];
  }

  std::array<std::atomic<Node*>, 4093> buckets_{};  // a prime
  std::atomic<size_t> size_ = 0;
};

}  // namespace attnjit::runtime
