// Uses the cache as a job does, for the tests that are written in Python. It is set up by the usual
// variables, and needs no compiler.
//
//   cache_actor put|find TARGET RUNTIME FIRST COUNT   find prints the tier of each, or "miss"
//   cache_actor set TARGET RUNTIME TEXT               stores a value
//   cache_actor get TARGET RUNTIME                    prints it
#include <cstdio>
#include <string>
#include <vector>

#include "cache/cache.hpp"
#include "samples.hpp"

int main(int argc, char** argv) {
  using namespace attnjit::cache;
  const std::vector<std::string> args(argv + 1, argv + argc);
  Cache cache(Options::from_environment(
      [](const std::string& text) { std::fprintf(stderr, "%s\n", text.c_str()); }));
  const std::string& verb = args.at(0);
  const std::string& target = args.at(1);
  const std::string& runtime = args.at(2);

  if (verb == "set") return cache.put(test::sample_value(args.at(3), target, runtime)) ? 0 : 1;
  if (verb == "get") {
    const auto hit = cache.find(test::sample_value("", target, runtime).key);
    std::puts(hit ? hit->entry->bytes.c_str() : "miss");
    return 0;
  }
  const int first = std::stoi(args.at(3));
  for (int number = first; number < first + std::stoi(args.at(4)); ++number) {
    const Entry entry = test::sample(number, target, runtime);
    if (verb == "put") {
      if (!cache.put(entry, /*more_follow=*/true)) return 1;
    } else if (const auto hit = cache.find(entry.key)) {
      if (hit->entry->bytes != entry.bytes) return 1;
      std::puts(hit->tier == Tier::kBundle ? "bundle" : "store");
    } else {
      std::puts("miss");
    }
  }
  return 0;
}
