// Damaged files and unfit folders.
#include <sys/resource.h>
#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <csignal>
#include <cstdlib>
#include <set>

#include "harness.hpp"
#include "support/env.hpp"

namespace attnjit::cache::test {
namespace {

// Gives `check` seeded mutations of a file: one flipped bit each, and every fifth a truncation.
// Half of the flips fall where pages keep their structure.
void for_each_mutation(const std::string& original, int count,
                       const std::function<void(const std::string&, bool cut)>& check) {
  std::mt19937 random(1);
  for (int i = 0; i < count * get_env_integer("ATTNJIT_TEST_SCALE", 1, 1, 1000); ++i) {
    std::string bytes = original;
    std::size_t place = random() % bytes.size();
    const bool cut = i % 5 == 0;
    if (cut) {
      bytes.resize(place);
    } else {
      if (i % 2 == 0) place = i % 8 == 0 ? place % 100 : place / 2048 * 2048 + place % 24;
      bytes[place] = static_cast<char>(bytes[place] ^ (1 << random() % 8));
    }
    INFO((cut ? "cut at " : "flipped at ") << place);
    check(bytes, cut);
  }
}

std::set<std::string> names_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& item : fs::directory_iterator(folder)) names.insert(item.path().filename());
  return names;
}

void make_read_only(const fs::path& folder) {
  for (const auto& item : fs::directory_iterator(folder)) fs::permissions(item, fs::perms(0444));
  fs::permissions(folder, fs::perms(0555));
}

}  // namespace

TEST_CASE("flipped bits and truncations in a store never give wrong bytes") {
  Sandbox box;
  box.fill(12);
  const std::string original = read_file(box.store_file());
  for_each_mutation(original, 150, [&](const std::string& bytes, bool cut) {
    fs::remove_all(box.options.directory);
    fs::remove_all(box.root / "tmp" / fmt::format("attnjit-{}", geteuid()));
    fs::create_directory(box.options.directory);
    overwrite(box.store_file(), bytes);
    box.warnings.clear();
    {
      Cache cache(box.options);
      for (int number = 0; number < 12; ++number) {
        if (has(cache, number) || cache.put(sample(number), /*more_follow=*/true)) continue;
        FAIL(box.warnings.back());
      }
    }
    REQUIRE(box.warnings.size() <= 1);
    if (cut) REQUIRE(box.warnings.size() + (original.size() - bytes.size() < 2048) >= 1);
    // Whatever a job does not notice, verify does, and one more run leaves the store whole.
    box.stores().writable->verify();
    Cache cache(box.options);
    for (int number = 0; number < 12; ++number) {
      if (!has(cache, number)) REQUIRE(cache.put(sample(number)));
    }
    const Verdict verdict = box.stores().writable->verify();
    REQUIRE((verdict.sound == 12 && verdict.damaged == 0 && !verdict.database_damaged));
  });
}

TEST_CASE("flipped bits and truncations in a bundle never give wrong bytes or half an import") {
  Sandbox box;
  const fs::path file = box.make_bundle("a.bundle", samples(8));
  Options in_place{.settle_time = 0s};
  in_place.bundles = {file};
  const Stores stores = box.stores();
  int refused = 0;
  for_each_mutation(read_file(file), 400, [&](const std::string& bytes, bool cut) {
    overwrite(file, bytes);
    Cache cache(in_place);
    const int found = count_found(cache, 8);
    // Only a flip in unused space may pass.
    const bool passed = error_of([&] { import_bundle(*stores.writable, file); }) == "no error";
    refused += passed ? 0 : 1;
    REQUIRE(stores.writable->verify().sound == (passed ? 8 : 0));
    if (!passed) return;
    REQUIRE((found == 8 && !cut));
    stores.writable->clear();
  });
  CHECK(refused > 200);
}

TEST_CASE("a damaged entry is a miss with one warning, and can be put again") {
  Sandbox box;
  box.fill(4);
  run_sql(box.store_file(),
          "UPDATE entries SET data = zeroblob(length(data)) WHERE rowid = 1;"
          "UPDATE entries SET target = 'gfx90a' WHERE rowid = 2");
  Cache cache(box.options);
  CHECK(count_found(cache, 4) == 2);
  CHECK(box.warned_once("is damaged"));
  box.fill(2);
  CHECK(count_found(cache, 4) == 4);
}

TEST_CASE("a damaged database is set aside and its sound entries are kept") {
  Sandbox box;
  box.fill(100);
  std::string bytes = read_file(box.store_file());
  int least = 100;
  SECTION("its header is gone") { bytes.replace(0, 2048, 2048, 'x'); }
  SECTION("the roots of its trees are gone") { bytes.replace(2048, 3 * 2048, 3 * 2048, 0); }
  SECTION("its last tenth is gone") {
    bytes.resize(bytes.size() * 9 / 10);
    least = 85;
  }
  overwrite(box.store_file(), bytes);
  Cache cache(box.options);
  CHECK(count_found(cache, 100) >= least);
  CHECK(box.warned_once("set it aside as store.db.damaged"));
  CHECK((read_file(box.options.directory / "store.db.damaged") == bytes));
  CHECK(cache.directory() == box.options.directory);
}

TEST_CASE("a repair keeps the entries that were only in the log") {
  Sandbox box;
  REQUIRE(Child([&] {
            Cache cache(box.options);
            // A read that stays open keeps the log from being emptied.
            Database reader(box.store_file(), Database::Mode::kShared);
            reader.script("BEGIN; SELECT * FROM entries");
            for (const Entry& entry : samples(30)) cache.put(entry, /*more_follow=*/true);
            _exit(0);
          }).succeeds());
  overwrite(box.store_file(), "");
  Cache cache(box.options);
  CHECK(count_found(cache, 30) == 30);
  CHECK(box.warned_once("kept its 30 sound entries"));
}

TEST_CASE("a store of a newer format is left untouched") {
  Sandbox box;
  box.fill(1);
  run_sql(box.store_file(), "PRAGMA user_version = 2");
  const std::string before = read_file(box.store_file());
  const auto names = names_in(box.options.directory);
  {
    Cache cache(box.options);
    CHECK_FALSE(has(cache, 0));
    CHECK(cache.put(sample(1)));
  }
  CHECK(box.warned_once("has format 2"));
  box.options.must_store = true;
  CHECK(contains(error_of([&] { Cache{box.options}; }), "has format 2"));
  CHECK((read_file(box.store_file()) == before));
  CHECK(names_in(box.options.directory) == names);
}

TEST_CASE("a file that is truncated while in use gives misses and no SIGBUS") {
  Sandbox box;
  box.fill(50);
  box.options.bundles = {box.make_bundle("a.bundle", samples(100))};
  Cache cache(box.options);
  REQUIRE((has(cache, 0) && has(cache, 99)));
  const std::string mappings = read_file("/proc/self/maps");
  CHECK_FALSE(contains(mappings, "a.bundle\n"));
  CHECK_FALSE(contains(mappings, "store.db\n"));
  fs::resize_file(box.root / "a.bundle", 4096);
  fs::resize_file(box.store_file(), 4096);
  CHECK(count_found(cache, 100) < 10);
  CHECK(box.warnings.size() == 2);
  CHECK(cache.put(sample(200)));
}

TEST_CASE("a cache folder that is deleted while in use is made again") {
  Sandbox box;
  Cache cache(box.options);
  cache.put(sample(0));
  fs::remove_all(box.options.directory);
  CHECK(cache.put(sample(1)));
  Cache later(box.options);
  CHECK(has(later, 1));
}

TEST_CASE("a home on a network file system gets no database, log or lock") {
  Sandbox box;
  fs::create_directories(box.root / "nfs/tmp");
  box.options.directory = box.root / "nfs/home/.cache/attnjit";
  box.options.temp_directories = {box.root / "nfs/tmp", box.root / "tmp"};
  box.options.must_store = true;
  box.fill(1);
  CHECK(box.warned_once("(NFS) that is not known to be local; keeping new entries in"));
  Cache cache(box.options);
  CHECK(has(cache, 0));
  CHECK(cache.lock(hash("a"), 0s));
  CHECK(cache.directory().parent_path().parent_path() == box.root / "tmp");
  CHECK(names_in(box.root / "nfs") == std::set<std::string>{"tmp"});
  CHECK(fs::is_empty(box.root / "nfs/tmp"));
}

TEST_CASE("only file systems that are known to be local hold a store") {
  CHECK_FALSE(shared_file_system_type(0xef53));
  CHECK(shared_file_system_type(0x47504653) == "GPFS");
  CHECK(shared_file_system_type(0x65735546) == "FUSE");
  CHECK(shared_file_system_type(0x12345678) == "type 0x12345678");
  CHECK(shared_file_system("/proc/no/such/folder") == "type 0x9fa0");
}

TEST_CASE("a temporary folder that others could have written to is not used") {
  Sandbox box;
  box.options.directory.clear();
  box.fill(1);
  const fs::path mine = box.root / "tmp" / fmt::format("attnjit-{}", geteuid());
  SECTION("it is open to all") { fs::permissions(mine, fs::perms::all); }
  SECTION("it is a link") {
    fs::rename(mine, box.root / "elsewhere");
    fs::create_directory_symlink(box.root / "elsewhere", mine);
  }
  SECTION("it is another user's") {
    if (chown(mine.c_str(), geteuid() + 1, -1) != 0) fs::permissions(mine, fs::perms::all);
  }
  box.warnings.clear();
  Cache cache(box.options);
  CHECK_FALSE(has(cache, 0));
  CHECK_FALSE(cache.put(sample(1)));
  CHECK(has(cache, 1));
  CHECK(box.warned_once("stay in memory"));
}

TEST_CASE("two users who fall back on one temporary folder do not share a store") {
  if (geteuid() != 0) SKIP("only root can become two users");
  Sandbox box;
  box.options.directory.clear();
  for (const int user : {60001, 60002}) {
    CHECK(Child([&] {
            drop_root(user);
            Cache cache(box.options);
            must(!has(cache, 0) && cache.put(sample(0)));
          }).succeeds());
  }
  CHECK(names_in(box.root / "tmp") == std::set<std::string>{"attnjit-60001", "attnjit-60002"});
}

TEST_CASE("HOME unset, / or read-only costs one warning, and fails a caller that must store") {
  Sandbox box;
  fs::create_directory(box.root / "home");
  make_read_only(box.root / "home");
  for (const std::string& home : {std::string(), std::string("/"), (box.root / "home").string()}) {
    INFO("HOME=" << home);
    CHECK(Child([&] {
            drop_root();
            clearenv();
            if (!home.empty()) setenv("HOME", home.c_str(), 1);
            setenv("TMPDIR", (box.root / "absent").c_str(), 1);
            Options options = Options::from_environment(box.options.warn);
            options.temp_directories = {options.temp_directories.at(0), box.root / "tmp"};
            must(Cache(options).put(sample(0)) && box.warned_once("keeping new entries in"));
            Cache later(options);
            must(has(later, 0));
            options.must_store = true;
            must(contains(error_of([&] { Cache{options}; }), home.empty() ? "HOME" : "cannot"));
          }).succeeds());
  }
}

TEST_CASE("a read-only container uses its store and bundles in place") {
  Sandbox box;
  box.fill(2);
  box.options.bundles = {box.make_bundle("cache/a.bundle", samples(4))};
  box.options.temp_directories.clear();
  make_read_only(box.options.directory);
  CHECK(Child([&] {
          drop_root();
          Cache cache(box.options);
          must(cache.find(sample(0).key).value().tier == Tier::kStore);
          must(count_found(cache, 5) == 4 && !cache.lock(hash("a"), 1h));
          must(!cache.put(sample(4)) && has(cache, 4) && box.warned_once("stay in memory"));
        }).succeeds());
}

TEST_CASE("a full quota costs one warning and no entry, and fails a caller that must store") {
  Sandbox box;
  box.fill(5);
  CHECK(Child([&] {
          std::signal(SIGXFSZ, SIG_IGN);
          const rlimit quota{100'000, 100'000};
          must(setrlimit(RLIMIT_FSIZE, &quota) == 0);
          Cache cache(box.options);
          int stored = 0;
          for (const Entry& entry : samples(60)) stored += cache.put(entry) ? 1 : 0;
          must(stored < 60 && count_found(cache, 60) == 60 && box.warned_once("stay in memory"));
          box.options.must_store = true;
          must(contains(error_of([&] { box.fill(60); }), "store.db"));
        }).succeeds());
  const Verdict verdict = box.stores().writable->verify();
  CHECK((verdict.sound >= 5 && verdict.damaged == 0 && box.warnings.empty()));
}

TEST_CASE("a bundle that is overwritten in place serves its new entries to a running job") {
  Sandbox box;
  const int others = GENERATE(0, 40);  // with 40 larger ones, it does not stay open
  for (int number = 0; number < others; ++number) {
    std::vector<Entry> entries;
    for (int i = 0; i < 12; ++i) entries.push_back(sample(i, "gfx90a"));
    box.options.bundles.push_back(box.make_bundle(std::to_string(number), entries));
  }
  const fs::path file = box.make_bundle("a.bundle", samples(3));
  const std::string newer = read_file(box.make_bundle("b.bundle", samples(8)));
  box.options.bundles.push_back(file);
  box.options.max_memory_bytes = 0;
  std::unique_ptr<Cache> cache;
  const auto start = [&]() -> Cache& { return *(cache = std::make_unique<Cache>(box.options)); };
  SECTION("after the job has used it") {
    REQUIRE(count_found(start(), 3) == 3);
    overwrite(file, newer);
    count_found(*cache, 8);  // among many, it may take a few misses
    CHECK(box.warnings.empty());
  }
  SECTION("and the job reads it half-way") {
    start();
    overwrite(file, newer.substr(0, 5000));
    REQUIRE(count_found(*cache, 8) == 0);
    overwrite(file, newer);
  }
  SECTION("and the job starts half-way") {
    overwrite(file, newer.substr(0, 5000));
    REQUIRE(count_found(start(), 8) == 0);
    overwrite(file, newer);
  }
  CHECK(count_found(*cache, 8) == 8);
}

TEST_CASE("a store that is only read serves its new entries after it is overwritten in place") {
  Sandbox box;
  box.fill(3);
  const std::string older = read_file(box.store_file());
  box.fill(40);
  const std::string newer = read_file(box.store_file());
  box.options.directory = box.root / "nfs";
  fs::create_directory(box.options.directory);
  overwrite(box.store_file(), older);
  Cache cache(box.options);
  REQUIRE(count_found(cache, 40) == 3);
  overwrite(box.store_file(), newer);
  CHECK(count_found(cache, 40) == 40);
}

}  // namespace attnjit::cache::test
