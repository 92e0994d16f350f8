#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "templates/variant.hpp"

namespace attnjit::prewarm {

// Deals kernels out to threads, so that those which share bitcode go to one worker while there is
// other work for the rest. Groups start in the order of their first kernels. Thread-safe.
class Queue {
 public:
  using Group = std::deque<const templates::Variant*>;

  // `kernels` must outlive the queue.
  explicit Queue(const std::vector<templates::Variant>& kernels);

  // The next kernel, or null if none is left. Each thread has its own `group`, null at first.
  const templates::Variant* take(Group*& group);

 private:
  std::mutex mutex_;
  std::vector<Group> groups_;
  size_t started_ = 0;
};

}  // namespace attnjit::prewarm
