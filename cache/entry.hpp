#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cache/key.hpp"

namespace attnjit::cache {

enum class Kind {
  kCode = 0,   // follows from its key and can be made again, so it may be evicted
  kValue = 1,  // a small result that a later one replaces; evicted only if long unused
};

// One labelled input of a key, such as {"length", "590"} or {"template", "9f3a61c2"}.
struct Part {
  std::string label;
  std::string value;
  bool operator==(const Part&) const = default;
};

// What an entry is, for people and for filters. The cache finds entries by key alone.
struct Description {
  Kind kind = Kind::kCode;
  std::string name;
  std::string target;       // "gfx942"
  std::string runtime;      // "HIP 6.3.42134"
  std::string compiler;     // the fingerprint of the compiler that made it
  std::vector<Part> parts;  // the key's other inputs, the most telling first
  bool operator==(const Description&) const = default;
};

struct Entry {
  Key key;
  Description description;
  std::string bytes;
  bool imported = false;  // set by the cache: it came from a bundle
};

// The limits of format 1. Longer text is cut; the others are errors.
constexpr std::int64_t kMaxEntryBytes = 64 << 20;
constexpr std::size_t kMaxTextBytes = 4096;

}  // namespace attnjit::cache
