#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "cache/miss.hpp"
#include "harness.hpp"

// NOLINTBEGIN(bugprone-unchecked-optional-access): value() throws, which fails the test
namespace attnjit::cache::test {

TEST_CASE("keys are XXH3-128 and tell fields apart") {
  // The digest of no bytes, from xxHash's own test vectors.
  CHECK(hash("").hex() == "99aa06d3014798d86001c324468d497f");
  CHECK(Hasher().add("ab").add(258).finish() ==
        hash(std::string_view("\2\0\0\0\0\0\0\0ab\2\1\0\0\0\0\0\0", 18)));
  CHECK(Hasher().add("ab").add("c").finish() != Hasher().add("a").add("bc").finish());
  CHECK(Key::from_hex("99AA06d3014798d86001c324468d497f") == hash(""));
  CHECK_FALSE(Key::from_hex("99aa06d3014798d86001c324468d497g"));
  CHECK(*Key::from_hex(std::string(32, '7')) < *Key::from_hex(std::string(32, '8')));
}

TEST_CASE("sizes and ages are read with their units") {
  CHECK(parse_size("4096") == 4096);
  CHECK(parse_size("500M") == 524'288'000);
  CHECK(parse_size("1.5 GiB") == 1'610'612'736);
  CHECK(parse_age("90m") == 5400s);
  CHECK(parse_age("2w") == 1'209'600s);
  for (const char* bad : {"", "M", "-1G", "5x", "nan", "inf", "1e9", "99999999999T"}) {
    CHECK(contains(error_of([&] { parse_size(bad); }), "is not a size"));
  }
  CHECK(contains(error_of([] { parse_age("30"); }), "is not an age"));
}

TEST_CASE("an entry is found in memory, then the store, then a bundle") {
  Sandbox box;
  box.options.directory = box.root / "odd %41?#name";
  box.fill(1);
  box.options.bundles = {box.make_bundle("a.bundle", samples(2))};
  Cache cache(box.options);
  const auto stored = cache.find(sample(0).key).value();
  const auto bundled = cache.find(sample(1).key).value();
  CHECK((stored.tier == Tier::kStore && !stored.entry->imported));
  CHECK((bundled.tier == Tier::kBundle && bundled.entry->imported));
  CHECK(cache.find(sample(1).key).value().tier == Tier::kMemory);
  CHECK(count_found(cache, 3) == 2);
  CHECK(box.warnings.empty());
  CHECK(fs::status(box.options.directory).permissions() == fs::perms::owner_all);
}

TEST_CASE("an entry that the caller refuses gives way to the next tier") {
  Sandbox box;
  box.fill(2);
  box.options.bundles = {box.make_bundle("a.bundle", samples(1))};
  Cache cache(box.options);
  const auto imported = [&](const Entry& entry) { return !cache.memo("x") && entry.imported; };
  CHECK(cache.find(sample(0).key, imported).value().tier == Tier::kBundle);
  CHECK_FALSE(cache.find(sample(1).key, imported));
}

TEST_CASE("a removed entry comes back from no tier until it is put again") {
  Sandbox box;
  box.fill(1);
  box.options.bundles = {box.make_bundle("a.bundle", samples(1))};
  Cache cache(box.options);
  REQUIRE(has(cache, 0));
  cache.remove(sample(0).key);
  CHECK_FALSE(has(cache, 0));
  CHECK_FALSE(box.stores().writable->find(sample(0).key));
  cache.put(sample(0));
  CHECK(has(cache, 0));
}

TEST_CASE("memory keeps the most recently used entries") {
  Sandbox box;
  box.options.max_memory_bytes = 25'000;
  Cache cache(box.options);
  for (int number = 0; number < 20; ++number) {
    cache.put(sample(number));
    CHECK(cache.find(sample(0).key).value().tier == Tier::kMemory);
  }
  CHECK(cache.find(sample(1).key).value().tier == Tier::kStore);
}

TEST_CASE("empty entries are kept, and oversized ones stay in memory") {
  Sandbox box;
  Cache cache(box.options);
  CHECK(cache.put({.key = hash("empty")}));
  CHECK(Cache(box.options).find(hash("empty")).value().entry->bytes.empty());
  CHECK_FALSE(cache.put({.key = hash("huge"), .bytes = std::string(kMaxEntryBytes + 1, 'x')}));
  CHECK(cache.find(hash("huge")));
  CHECK(box.warned_once("64 MiB"));
}

TEST_CASE("the cap evicts the least recently used code and no recent value") {
  Sandbox box;
  box.options.max_store_bytes = 200'000;
  box.options.max_memory_bytes = 0;
  {
    Cache cache(box.options);
    cache.put(sample_value("64x64"));
    for (int number = 0; number < 200; ++number) {
      REQUIRE(cache.put(sample(number)));
      REQUIRE(has(cache, 0));
    }
  }
  CHECK(fs::file_size(box.store_file()) <= 205'000);
  Cache cache(box.options);
  CHECK(count_found(cache, 100) == 1);
  CHECK(count_found(cache, 200) > 40);
  CHECK(cache.find(sample_value("").key));
}

TEST_CASE("a value that has been unused for a month is evicted in its turn") {
  Sandbox box;
  Cache(box.options).put(sample_value("a", "gfx942"));
  Cache(box.options).put(sample_value("b", "gfx90a"));
  run_sql(box.store_file(),
          "UPDATE entries SET used = used - 86400000000 * iif(target = 'gfx942', 31, 29)");
  box.options.max_store_bytes = 100'000;
  SECTION("by the cap") { box.fill(60); }
  SECTION("by a prune") {
    box.stores().writable->prune([](const Record&) { return false; }, 0, false);
  }
  CHECK_FALSE(Cache(box.options).find(sample_value("", "gfx942").key));
  CHECK(Cache(box.options).find(sample_value("", "gfx90a").key));
}

TEST_CASE("a caller that must store fails before the cap evicts its own entries") {
  Sandbox box;
  box.options.max_store_bytes = 100'000;
  box.options.must_store = true;
  CHECK(contains(error_of([&] { box.fill(100); }), "raise ATTNJIT_CACHE_MAX_SIZE"));
  Cache cache(box.options);
  CHECK(count_found(cache, 20) == 20);
}

TEST_CASE("hits write nothing, and stale times of use are written once on closing") {
  Sandbox box;
  box.fill(20);
  run_sql(box.store_file(), "UPDATE entries SET used = 1 WHERE name = 'kernel_n3'");
  const std::string before = read_file(box.store_file());
  const auto use = [&](int count) {
    Cache cache(box.options);
    CHECK(count_found(cache, count) == count);
    CHECK(fs::file_size(box.options.directory / "store.db-wal") == 0);
  };
  use(3);
  CHECK((read_file(box.store_file()) == before));
  use(20);
  CHECK(box.stores().writable->find(sample(3).key).value().used > now() - 600'000'000);
}

TEST_CASE("a host that exits without destroying its cache still records its uses") {
  Sandbox box;
  box.fill(1);
  run_sql(box.store_file(), "UPDATE entries SET used = 1");
  std::fflush(nullptr);
  REQUIRE(Child([&] {
            Cache cache(box.options);
            std::exit(has(cache, 0) ? 0 : 1);
          }).succeeds());
  CHECK_FALSE(fs::exists(box.options.directory / "store.db-wal"));
  CHECK(box.stores().writable->find(sample(0).key).value().used > 1);
}

TEST_CASE("a fingerprint is remembered until the file's size or time changes") {
  Sandbox box;
  const fs::path file = box.root / "compiler";
  overwrite(file, "one");
  const auto time = fs::last_write_time(file);
  CHECK(Cache(box.options).fingerprint(file) == hash("one").hex());
  overwrite(file, "two");
  fs::last_write_time(file, time);
  CHECK(Cache(box.options).fingerprint(file) == hash("one").hex());
  fs::last_write_time(file, time + 1s);
  CHECK(Cache(box.options).fingerprint(file) == hash("two").hex());
}

TEST_CASE("a damaged memo is forgotten") {
  Sandbox box;
  Cache(box.options).set_memo("version", "6.3");
  CHECK(Cache(box.options).memo("version") == "6.3");
  run_sql(box.store_file(), "UPDATE memos SET value = '6.2'");
  CHECK_FALSE(Cache(box.options).memo("version"));
}

TEST_CASE("a miss names the part that differs from the nearest entry") {
  Sandbox box;
  CHECK_FALSE(Cache(box.options).explain_miss(sample(1).description));
  box.options.bundles = {box.make_bundle("a.bundle", {sample(76), sample(590), sample(1024)})};
  Cache cache(box.options);
  cache.put(sample(77, "gfx942", "HIP 6.1.40091"));
  const auto why = [&](const Entry& entry) {
    return cache.explain_miss(entry.description).value();
  };
  CHECK(why(sample(590, "gfx942", "HIP 6.1.40091")) ==
        "the nearest entry, kernel_n590 in " + (box.root / "a.bundle").string() +
            ", has runtime version HIP 6.3.42134, not HIP 6.1.40091");
  CHECK(why(sample(590, "gfx90a")).ends_with("has target gfx942, not gfx90a"));
  CHECK(why(sample(600)).ends_with("has length 590, not 600"));
  Entry changed = sample(590);
  changed.description.compiler = "compiler-b";
  CHECK(why(changed).ends_with("has compiler compiler-a, not compiler-b"));
  changed.description.parts[2].value = "bbbb";
  CHECK(why(changed).ends_with("has template aaaa, not bbbb"));
}

TEST_CASE("a miss quotes only the settings that differ") {
  NearestEntry nearest({.parts = {{"shape", "heads=4 dim=32 dtype=bf16"}}});
  nearest.consider({.parts = {{"shape", "heads=8 dim=16 dtype=bf16"}}}, "here");
  nearest.consider({.parts = {{"shape", "heads=4 dim=16 dtype=bf16"}}}, "here");
  CHECK(nearest.message().value().ends_with("has shape dim=16, not dim=32"));
}

TEST_CASE("bundles that do not fit give one warning with both versions") {
  Sandbox box;
  box.options.bundles = {box.make_bundle("a.bundle", samples(1))};
  Cache cache(box.options);
  cache.check_bundles_fit("gfx942", "HIP 6.3.42134");
  cache.check_bundles_fit("gfx942", "HIP 6.1.40091");
  cache.check_bundles_fit("gfx942", "HIP 6.1.40091");
  CHECK(box.warned_once("HIP 6.1.40091: the bundles hold gfx942 under HIP 6.3.42134"));
}

TEST_CASE("a folder of bundles is used in place, however many it holds") {
  Sandbox box;
  for (int number = 0; number < 40; ++number) {
    box.make_bundle(fmt::format("shared/gfx942/hip/{}.bundle", number), {sample(number)});
  }
  box.make_bundle("shared/any-name", {sample(40)});
  overwrite(box.root / "shared/README", "not a bundle");
  box.options.bundles = {box.root / "absent.bundle", box.root / "shared"};
  Cache cache(box.options);
  CHECK(count_found(cache, 41) == 41);
  CHECK(box.warned_once("there is no bundle"));
}

TEST_CASE("among many bundles, a look-up opens none that lacks its key") {
  Sandbox box;
  for (int number = 0; number < 60; ++number) {
    box.make_bundle(fmt::format("shared/{}.bundle", number),
                    {sample(number), sample_value(std::to_string(number))});
  }
  box.options.bundles = {box.root / "shared"};
  Cache cache(box.options);
  const int watcher = inotify_init1(IN_NONBLOCK);
  REQUIRE(inotify_add_watch(watcher, (box.root / "shared").c_str(), IN_OPEN) >= 0);
  const auto opened = [&] {
    char events[4096];  // each is a header and a name padded to 16 bytes
    return std::max<ssize_t>(read(watcher, events, sizeof events), 0) / 32;
  };
  CHECK_FALSE(has(cache, 60));
  CHECK(opened() == 0);
  CHECK(cache.find(sample_value("").key).value().entry->bytes == "59");
  CHECK(opened() <= 1);
  CHECK(count_found(cache, 60) == 60);
  CHECK(opened() == 60 - 32);
  close(watcher);
}

TEST_CASE("a bundle's bytes do not depend on the order or repetition of its entries") {
  Sandbox box;
  std::vector<Entry> entries = samples(30);
  entries.push_back(sample(3));
  entries.back().description.compiler = "compiler-b";
  const std::string first = read_file(box.make_bundle("a", entries));
  entries.push_back(sample(7));
  std::ranges::reverse(entries);
  CHECK((read_file(box.make_bundle("b", entries)) == first));
  CHECK(Bundle(box.root / "b").manifest().entries == 30);
}

TEST_CASE("the latest value wins in imports and among bundles") {
  Sandbox box;
  const fs::path old = box.make_bundle("old", {sample_value("old")});
  const fs::path fresh = box.make_bundle("fresh", {sample_value("fresh")});
  const auto value = [&] { return Cache(box.options).find(sample_value("").key)->entry->bytes; };
  for (const auto& order : {std::vector{old, fresh}, std::vector{fresh, old}}) {
    box.options.bundles = order;
    CHECK(value() == "fresh");
  }
  box.options.bundles = {};
  CHECK(import_bundle(*box.stores().writable, fresh).added == 1);
  CHECK(import_bundle(*box.stores().writable, old).added == 0);
  CHECK(value() == "fresh");
}

TEST_CASE("a value put here wins over one from a node whose clock runs ahead") {
  Sandbox box;
  Record ahead = seal(sample_value("ahead"));
  ahead.revision += 3'600'000'000;
  ahead.checksum = checksum_of(ahead);
  const auto take_in = [&] {
    box.stores().writable->import([&](const Visit& add) { add(ahead); });
  };
  take_in();
  Cache(box.options).put(sample_value("here"));
  take_in();
  CHECK(Cache(box.options).find(ahead.key).value().entry->bytes == "here");
}

TEST_CASE("an import frees local code from its compiler") {
  Sandbox box;
  box.fill(1);
  const ImportCounts counts =
      import_bundle(*box.stores().writable, box.make_bundle("a", samples(2)));
  CHECK((counts.added == 1 && counts.present == 1));
  CHECK(Cache(box.options).find(sample(0).key).value().entry->imported);
}

TEST_CASE("a bundle past a limit, or of another shape, is refused when it is opened") {
  Sandbox box;
  const auto refusal = [&](const std::string& sql) {
    const fs::path file = box.make_bundle("a", samples(3));
    run_sql(file, sql);
    return error_of([&] { Bundle{file}; });
  };
  CHECK(contains(refusal("UPDATE manifest SET entries = 1000001"), "may have 1000000"));
  CHECK(contains(refusal("UPDATE manifest SET bytes = 1073741825"), "may expand to 1 GiB"));
  CHECK(contains(refusal("PRAGMA user_version = 2"), "has format 2"));
  CHECK(
      contains(refusal("DROP TABLE manifest; CREATE VIEW manifest AS SELECT 1"), "not attnjit's"));
  CHECK(contains(refusal("CREATE TABLE extra(x)"), "not attnjit's"));
  fs::resize_file(box.root / "a", kMaxBundleFileBytes + 1);
  CHECK(contains(error_of([&] { Bundle{box.root / "a"}; }), "may have 16 GiB"));
}

TEST_CASE("a bundle that misstates what it holds is not imported") {
  Sandbox box;
  const Stores stores = box.stores();
  const auto refusal = [&](const std::string& sql) {
    const fs::path file = box.make_bundle("a", samples(3));
    run_sql(file, sql);
    return error_of([&] { import_bundle(*stores.writable, file); });
  };
  CHECK(contains(refusal("UPDATE entries SET size = 1 << 40"), "may have 64 MiB"));
  CHECK(contains(refusal("UPDATE manifest SET entries = 2"), "more than its manifest"));
  CHECK(contains(refusal("DELETE FROM entries WHERE rowid = 2"), "do not match its manifest"));

  Record bomb = seal({.key = hash("bomb"), .bytes = std::string(1 << 20, 0)});
  bomb.size = 10;
  bomb.checksum = checksum_of(bomb);
  BundleWriter writer(box.root);
  writer.add(bomb);
  CHECK(contains(error_of([&] { import_bundle(*stores.writable, writer.finish().file.path()); }),
                 "fails its check"));
  CHECK(stores.writable->verify().sound == 0);
}

TEST_CASE("the format-1 store and bundle open") {
  Sandbox box;
  const fs::path fixtures = FIXTURES;
  SECTION("the store") {
    fs::create_directory(box.options.directory);
    overwrite(box.store_file(), read_file(fixtures / "format1.store"));
  }
  SECTION("the bundle, in place") { box.options.bundles = {fixtures / "format1.bundle"}; }
  SECTION("the bundle, imported") {
    CHECK(import_bundle(*box.stores().writable, fixtures / "format1.bundle").added == 6);
  }
  Cache cache(box.options);
  CHECK(count_found(cache, 4) == 4);
  const Entry other = sample(1, "sm_90", "NVRTC 13.0");
  CHECK((cache.find(other.key).value().entry->bytes == other.bytes));
  CHECK(cache.find(sample_value("").key).value().entry->bytes == "64x64");
  CHECK(cache.put(sample(4)));
  CHECK(box.warnings.empty());
}

}  // namespace attnjit::cache::test
// NOLINTEND(bugprone-unchecked-optional-access)
