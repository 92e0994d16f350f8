#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>

#include "cache/key.hpp"

namespace attnjit::cache {

// The right to make one entry. It ends with this object's last copy or with its process, and a
// forked child neither inherits nor releases it. Null if the wait was given up, or if there is no
// store to share the entry through.
using KeyLock = std::shared_ptr<void>;

// See Cache::lock(). Throws kStorage if no lock file can be made in `directory`.
KeyLock lock_key(const std::filesystem::path& directory, const Key& key,
                 std::chrono::milliseconds timeout, std::chrono::milliseconds stall_timeout,
                 const std::function<bool()>& cancelled);

}  // namespace attnjit::cache
