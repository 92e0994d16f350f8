#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>

#include "cache/location.hpp"
#include "fleet/remote.hpp"
#include "fleet/selection.hpp"

// A remote holds one bundle for each push, target and runtime, named by its content. Nothing is
// ever changed or indexed there, so nodes need not agree on anything.
namespace attnjit::fleet {

struct PushCounts {
  std::int64_t objects = 0;
  std::int64_t entries = 0;
  std::int64_t bytes = 0;
  std::int64_t present = 0;  // entries that the remote had
  std::int64_t failed = 0;   // objects
};

// Uploads the wanted entries, less those in objects that this store has pulled or pushed and the
// remote still has. An object that fails is told to `warn`, and the others go on.
PushCounts push(const cache::Stores& stores, Remote& remote, const cache::Filter& wanted,
                const std::filesystem::path& scratch, const cache::Warn& warn);

struct PullCounts {
  std::int64_t objects = 0;  // downloaded and imported
  std::int64_t skipped = 0;  // not downloaded, since the store has all their entries
  std::int64_t gone = 0;     // deleted after the listing
  std::int64_t failed = 0;
  cache::ImportCounts entries;
  std::set<std::string> unfit;  // the targets and runtimes that were passed over
};

// Imports each object that fits, and what fits of any other bundle there. One that is damaged,
// unreadable or gone is told to `warn`, and the others go on.
PullCounts pull(cache::Store& store, Remote& remote, const Selection& selection,
                const cache::Warn& warn);

// Visits the sound records that `wanted` takes, and warns of damaged ones.
void for_each_sound(const cache::Stores& stores, const cache::Filter& wanted,
                    const cache::Warn& warn, const cache::Visit& visit);

}  // namespace attnjit::fleet
