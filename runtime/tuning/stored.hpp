// Tuned tiles and their searches, as values in the cache. They hold for one model of GPU and a
// range of lengths. No source is in their keys, so a tile outlives an upgrade.
#pragma once

#include "jit/jit.hpp"
#include "runtime/tuning/search.hpp"

namespace attnjit::runtime {

// The last length of the range that holds this one: 256, 384, 512, 768, 1024 and so on.
int32_t end_of_range(int32_t length);

// The variant with its tuned tile, or as it is. `model` is Device::model(). Where none is known, as
// in a prewarm, it takes the tile that any model of the target has stored last.
templates::Variant with_tuned_tile(jit::Jit& jit, const templates::Variant& untuned,
                                   const std::string& model, const std::string& borrowed_version);

// As the store has it now, or else one that has not begun.
Search find_search(jit::Jit& jit, const templates::Variant& untuned, const std::string& model);

// Replaces what is stored.
void store_search(jit::Jit& jit, const templates::Variant& untuned, const std::string& model,
                  const Search& search);

// Merges the stored search into `search`, and stores the result. Processes take turns at this.
void share_search(jit::Jit& jit, const templates::Variant& untuned, const std::string& model,
                  Search& search);

}  // namespace attnjit::runtime
