// attnjit's side of triton_cache.py. Each mode prints one JSON object; times are CPU time.
//
//   cache_bench hits FOLDER LENGTH...   disk hits on triangle attention for gfx942, and its size
//   cache_bench scale FOLDER            hits among 1,000 and 100,000 entries; leaves their bundles
//   cache_bench import FOLDER BUNDLE    the peak memory of an import
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <random>

#include "cache/bundle.hpp"
#include "cache/location.hpp"
#include "runtime/requests.hpp"
#include "templates/ops/attention/attention.hpp"

namespace {

using namespace attnjit;
namespace fs = std::filesystem;

constexpr int kRounds = 15;
constexpr int kCallsPerRound = 1000;

// The median microseconds of a call to each function. They take turns, to share any drift.
std::vector<double> time_calls(const std::vector<std::function<void()>>& functions) {
  std::vector<std::vector<double>> times(functions.size());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < functions.size(); ++i) {
      const std::clock_t start = std::clock();
      for (int call = 0; call < kCallsPerRound; ++call) functions[i]();
      times[i].push_back(1e6 * (std::clock() - start) / CLOCKS_PER_SEC / kCallsPerRound);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& series : times) {
    std::ranges::sort(series);
    medians.push_back(series[kRounds / 2]);
  }
  return medians;
}

templates::Variant triangle_attention(int length) {
  const templates::attention::Fields fields{.heads = 4,
                                            .head_dim = 32,
                                            .queries = length,
                                            .keys = length,
                                            .bias = templates::DType::kBF16};
  return templates::variants_for(templates::find_target("gfx942"), fields.signature()).front();
}

// Memory then holds only the last entry, so a hit on any other reads the store.
jit::Options without_memory(const fs::path& folder) {
  jit::Options options = jit::Options::from_environment(folder, /*strict=*/true);
  options.cache.bundles.clear();
  options.cache.max_memory_bytes = 0;
  return options;
}

void require(bool condition) {
  if (!condition) fail(ErrorCode::kInternal, "a look-up was not a hit on the store");
}

auto open_store(const fs::path& folder) {
  return cache::open_stores(without_memory(folder).cache, {}).writable;
}

void hits(const fs::path& folder, const std::vector<std::string>& lengths) {
  const std::int64_t empty_bytes = open_store(folder)->bytes();
  jit::Jit jit(without_memory(folder));
  std::vector<templates::Variant> variants;
  std::vector<jit::Request> requests;
  std::size_t code_bytes = 0;
  for (const std::string& length : lengths) {
    variants.push_back(triangle_attention(std::stoi(length)));
    requests.push_back(runtime::request_for(variants.back()));
    code_bytes += jit.get(requests.back()).bytes().size();
  }
  const std::size_t count = requests.size();
  std::size_t turn = 0;
  const auto find = [&](const jit::Request& request) {
    require(jit.find(request).value().origin == jit::Origin::kStore);
  };
  const auto times =
      time_calls({[&] { find(requests[turn++ % count]); },
                  [&] { find(runtime::resolve(jit, variants[turn++ % count]).request); }});
  fmt::print(
      R"({{"hit_us": {}, "from_variant_us": {}, "entry_bytes": {}, "code_bytes": {}, "source_bytes": {}}})",
      times[0], times[1], (open_store(folder)->bytes() - empty_bytes) / count, code_bytes / count,
      requests[0].source.size());
}

// A store and a bundle with one real kernel under many keys.
class Crowd {
 public:
  Crowd(const fs::path& folder, const jit::Request& request, const cache::Entry& entry, int count)
      : request_(request), count_(count), cache_(without_memory(folder).cache) {
    cache::Record record = cache::seal(entry);
    cache::BundleWriter writer(folder);
    open_store(folder)->import([&](const cache::Visit& add) {
      for (int number = 0; number < count; ++number) {
        record.key = key(number);
        record.checksum = cache::checksum_of(record);
        add(record);
        writer.add(record);
      }
    });
    writer.finish().file.publish(folder.string() + ".bundle");
  }

  void hit() {
    last_ = (last_ + 1 + static_cast<int>(random_() % (count_ - 1))) % count_;
    const auto found = cache_.find(key(last_));
    require(found && found->tier == cache::Tier::kStore);
  }

 private:
  cache::Key key(int number) const {
    return jit::make_key(jit::content_digest(request_), std::to_string(number));
  }

  const jit::Request& request_;
  int count_;
  cache::Cache cache_;
  std::mt19937 random_;
  int last_ = 0;
};

void scale(const fs::path& folder) {
  const jit::Request request = runtime::request_for(triangle_attention(590));
  const jit::Code code = jit::Jit(without_memory(folder / "seed")).get(request);
  Crowd small(folder / "1000", request, *code.entry, 1000);
  Crowd large(folder / "100000", request, *code.entry, 100'000);
  // This reads both stores into the page cache. Otherwise the times are the disk's, for however
  // much of the large one the system has dropped by now.
  for (const char* name : {"100000", "1000"}) open_store(folder / name)->verify();
  const auto times = time_calls({[&] { small.hit(); }, [&] { large.hit(); }});
  fmt::print(R"({{"1000": {}, "100000": {}}})", times[0], times[1]);
}

void import_bundle(const fs::path& folder, const fs::path& file) {
  const auto counts = open_store(folder)->import(
      [&](const cache::Visit& add) { cache::Bundle(file).for_each_verified(add); });
  const std::string status = read_file("/proc/self/status");
  fmt::print(R"({{"entries": {}, "peak_kib": {}}})", counts.added,
             std::stol(status.substr(status.find("VmHWM:") + 6)));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() > 3 && args[0] == "hits") {
    hits(args[1], {args.begin() + 2, args.end()});
  } else if (args.size() == 2 && args[0] == "scale") {
    scale(args[1]);
  } else if (args.size() == 3 && args[0] == "import") {
    import_bundle(args[1], args[2]);
  } else {
    fmt::print(stderr, "run this through bench/cache/triton_cache.py\n");
    return 2;
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cache_bench: %s\n", error.what());
  return 1;
}
