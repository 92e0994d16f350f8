#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>

#include "cache/key.hpp"

namespace attnjit::cache {

// The right to make one entry. It ends with this object or with its process, and a forked child
// neither inherits nor releases it.
class KeyLock {
 public:
  KeyLock();
  KeyLock(KeyLock&&) noexcept;
  KeyLock& operator=(KeyLock&&) noexcept;
  ~KeyLock();

  // See Cache::lock(). Throws kStorage if no lock file can be made in `directory`.
  static KeyLock acquire(const std::filesystem::path& directory, const Key& key,
                         std::chrono::milliseconds timeout, std::chrono::milliseconds stall_timeout,
                         const std::function<bool()>& cancelled);

  // False if the wait was given up, or if there is no store to share the entry through.
  bool held() const { return holder_ != nullptr; }

 private:
  class Holder;
  std::unique_ptr<Holder> holder_;
};

}  // namespace attnjit::cache
