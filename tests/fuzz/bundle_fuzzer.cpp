// Reads its input as a bundle, in every way that attnjit does, and as a store to salvage.
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "cache/bundle.hpp"
#include "cache/miss.hpp"
#include "cache/salvage.hpp"

namespace {

using namespace attnjit;
using namespace attnjit::cache;

void read_in_place(Bundle& bundle) {
  NearestEntry nearest({.target = "gfx942", .parts = {{"length", "590"}}});
  std::vector<Key> keys;
  bundle.for_each_description([&](const Record& record) {
    nearest.consider(record.description, "input");
    keys.push_back(record.key);
  });
  for (const Key& key : keys) {
    auto record = bundle.find(key);
    if (!record) continue;
    // A crafted bundle has right checksums, which mutation would never find.
    record->checksum = checksum_of(*record);
    if (record->size < 1 << 20) unseal(*record);
  }
}

void read_for_import(Bundle& bundle) {
  std::int64_t count = 0;
  bundle.for_each_verified([&](const Record& record) {
    if (!is_sound(record)) std::abort();
    ++count;
  });
  if (count != bundle.manifest().entries) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const TempFile input(std::filesystem::temp_directory_path());
  File::create(input.path()).write({reinterpret_cast<const char*>(data), size});
  for (const auto read : {read_in_place, read_for_import}) {
    try {
      Bundle bundle(input.path());
      read(bundle);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // A refusal is the right answer to most inputs.
    }
  }
  salvage_records(input.path(), [](const Record&) {});
  return 0;
}
