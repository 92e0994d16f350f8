#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>

#include "cache/key.hpp"

namespace attnjit::cache {

// The right to make one entry. It ends with this object's last copy or with its process, and a
// forked child neither inherits nor releases it.
class KeyLock {
 public:
  // See Cache::lock(). Throws kStorage if no lock file can be made in `directory`.
  static KeyLock acquire(const std::filesystem::path& directory, const Key& key,
                         std::chrono::milliseconds timeout, std::chrono::milliseconds stall_timeout,
                         const std::function<bool()>& cancelled);

  // False if the wait was given up, or if there is no store to share the entry through.
  bool held() const { return holder_ != nullptr; }

 private:
  class Holder;
  std::shared_ptr<Holder> holder_;
};

}  // namespace attnjit::cache
