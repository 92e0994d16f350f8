#pragma once

#include <random>
#include <string>

#include "cache/entry.hpp"

namespace attnjit::cache::test {

// Made-up code that follows from its number. The fixtures hold these, so they must not change.
inline Entry sample(int number, const std::string& target = "gfx942",
                    const std::string& runtime = "HIP 6.3.42134") {
  const std::string length = std::to_string(number);
  Entry entry{hash(target + runtime + length),
              {Kind::kCode,
               "kernel_n" + length,
               target,
               runtime,
               "compiler-a",
               {{"kernel", "forward"}, {"length", length}, {"template", "aaaa"}}}};
  // About half of it compresses away. Most sizes need overflow pages, and some do not.
  std::mt19937 random(number);
  entry.bytes.resize(500 + number * 2741 % 9000);
  for (char& byte : entry.bytes) byte = static_cast<char>(random() % 16);
  return entry;
}

inline Entry sample_value(const std::string& text, const std::string& target = "gfx942",
                          const std::string& runtime = "HIP 6.3.42134") {
  return {hash("tile" + target + runtime), {Kind::kValue, "tile", target, runtime}, text};
}

}  // namespace attnjit::cache::test
