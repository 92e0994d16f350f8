#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cache/options.hpp"
#include "cache/store.hpp"

namespace attnjit::cache {

struct Stores {
  // In the chosen folder, else in a private temporary one. Null if neither can be had.
  std::unique_ptr<Store> writable;
  // The chosen folder's store, if it can be read but not written.
  std::unique_ptr<Store> read_only;
  // Why the chosen folder is not written to, and what is done instead. Empty if it is.
  std::string fallback;
  // Why entries that a store may hold cannot be read. Empty if all can.
  std::string unreadable;

  std::vector<Store*> all() const;
};

// With Options::must_store it throws instead of falling back, except from a network file system.
Stores open_stores(const Options& options, const Warn& on_repair);

}  // namespace attnjit::cache
