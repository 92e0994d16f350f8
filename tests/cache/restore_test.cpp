// A saved cache that is put back while jobs use the folder.
#include <sqlite3.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cstdlib>
#include <list>
#include <thread>

#include "harness.hpp"
#include "support/env.hpp"

namespace attnjit::cache::test {
namespace {

// Shell commands, run in the sandbox. dd writes in place without truncating, as rsync --inplace.
constexpr const char* kTruncating = "cp -r saved/. cache";
constexpr const char* kWaysToRestore[] = {
    kTruncating,
    "cp -a saved/. cache",
    "tar -C saved -c . | tar -C cache -x",
    "cp -r saved moved && mv moved/* cache && rmdir moved",
    "rm -rf cache; mkdir -p cache && cp -r saved/. cache",
    "cd saved && for f in *; do dd if=$f of=../cache/$f conv=notrunc bs=1M status=none; done"};

bool shell(const Sandbox& box, const std::string& command) {
  return std::system(fmt::format("cd '{}' && {}", box.root.string(), command).c_str()) == 0;
}

// Saves a cache of samples 0 to count - 1. One that was in use has a -wal and a -shm too.
void save(Sandbox& box, int count, bool in_use) {
  Options options = box.options;
  options.directory = box.root / "saved";
  REQUIRE(Child([&] {
            Stores stores = open_stores(options, {});
            stores.writable->import([&](const Visit& add) {
              for (const Entry& entry : samples(count)) add(seal(entry));
            });
            if (in_use) _exit(0);
          }).succeeds());
  box.options.max_memory_bytes = 0;
  box.options.settle_time = 30s;
}

// Processes that call `step` with 0, 1, 2 and so on, until they are told to end.
class BusyJobs {
 public:
  BusyJobs(const Sandbox& box, int count, const std::function<void(Cache&, int job, int)>& step)
      : end_(box.root / "end") {
    for (int job = 0; job < count; ++job) {
      children_.emplace_back([&] {
        Cache cache(box.options);
        started_.send();
        for (int i = 0; !fs::exists(end_); ++i) step(cache, job, i);
      });
      started_.receive();
    }
  }

  bool all_survive() {
    File::create(end_);
    return std::ranges::count_if(children_, &Child::succeeds) == std::ssize(children_);
  }

 private:
  Pipe started_;
  fs::path end_;
  std::list<Child> children_;
};

int copies() { return 10 * static_cast<int>(get_env_integer("ATTNJIT_TEST_SCALE", 1, 1, 1000)); }

}  // namespace

TEST_CASE("no file of a cache is mapped, so none can raise SIGBUS", "[restore]") {
  Sandbox box;
  CHECK(Child([&] {
          box.options.max_memory_bytes = 0;
          Cache cache(box.options);
          must(cache.put(sample(0)) && has(cache, 0));
          must(!contains(read_file("/proc/self/maps"), box.root.native()));
          fs::resize_file(box.options.directory / "store.db-shm", 0);
          must(has(cache, 0) && cache.put(sample(1)) && has(cache, 1) && box.warnings.empty());
        }).succeeds());
}

TEST_CASE("a running job and a new one find all of a cache that was restored", "[restore]") {
  Sandbox box;
  const std::string way = GENERATE(from_range(kWaysToRestore));
  const int saved = GENERATE(3, 40);  // smaller and larger than the live one
  const bool in_use = GENERATE(false, true);
  CAPTURE(way, saved, in_use);
  save(box, saved, in_use);
  Cache running(box.options);
  for (int number = 100; number < 108; ++number) REQUIRE(running.put(sample(number)));
  REQUIRE(has(running, 100));

  REQUIRE(shell(box, way));
  Cache later(box.options);
  CHECK(count_found(later, saved) == saved);
  CHECK(count_found(running, saved) == saved);
  CHECK((running.put(sample(200)) && has(later, 200)));
  CHECK((later.put(sample(201)) && has(running, 201)));
  const Verdict verdict = box.stores().writable->verify();
  CHECK((verdict.sound == saved + 2 && verdict.damaged == 0));
  CHECK(box.warnings == std::vector<std::string>{});
}

TEST_CASE("a job waits for a copy that is under way, and does not repair it", "[restore]") {
  Sandbox box;
  save(box, 40, false);
  const bool bundle = GENERATE(false, true);
  const fs::path file = bundle ? box.make_bundle("a.bundle", samples(40)) : box.store_file();
  if (bundle) {
    box.options.bundles = {file};
  } else {
    REQUIRE(shell(box, kTruncating));
  }
  const std::string bytes = read_file(file);
  auto cache = std::make_unique<Cache>(box.options);
  File copy = File::create(file);
  copy.write(bytes.substr(0, 5 * 2048));
  const std::jthread rest([&] {
    std::this_thread::sleep_for(100ms);
    copy.write(bytes.substr(5 * 2048));
  });
  SECTION("it reads") {}
  SECTION("it writes") { CHECK(cache->put(sample(40))); }
  SECTION("it starts") { cache = std::make_unique<Cache>(box.options); }
  CHECK(count_found(*cache, 40) == 40);
  CHECK(box.warnings == std::vector<std::string>{});
}

TEST_CASE("a miss does not make a deleted folder again, where cp would nest a copy", "[restore]") {
  Sandbox box;
  box.fill(2);
  Cache cache(box.options);
  fs::remove_all(box.options.directory);
  CHECK(count_found(cache, 4) == 2);
  CHECK_FALSE(fs::exists(box.options.directory));
}

TEST_CASE("jobs that only read miss nothing while their cache is copied over", "[restore]") {
  Sandbox box;
  const std::string way = GENERATE(from_range(kWaysToRestore));
  const bool in_use = GENERATE(false, true);
  CAPTURE(way, in_use);
  save(box, 40, in_use);
  REQUIRE(shell(box, kTruncating));
  BusyJobs jobs(box, 2, [&](Cache& cache, int, int i) { must(has(cache, i % 40)); });
  // After rm, a job may make a -shm just before cp does, which cp then reports.
  for (int copy = 0; copy < copies(); ++copy) CHECK((shell(box, way) || way.starts_with("rm")));
  CHECK(jobs.all_survive());
  CHECK(box.stores().writable->verify().sound == 40);
}

TEST_CASE("jobs that write survive copies over their cache, with no wrong entry", "[restore]") {
  Sandbox box;
  const std::string way = GENERATE(from_range(kWaysToRestore));
  const bool in_use = GENERATE(false, true);
  CAPTURE(way, in_use);
  save(box, 40, in_use);
  box.options.settle_time = 20ms;
  BusyJobs jobs(box, 3, [&](Cache& cache, int job, int i) {
    const int number = (i * 7 + job * 31) % 400;
    if (!has(cache, number)) cache.put(sample(number));  // has() throws for wrong bytes
  });
  // It may fail, for a file that a job has just made or removed.
  for (int copy = 0; copy < copies(); ++copy) shell(box, fmt::format("({}) 2>/dev/null", way));
  CHECK(jobs.all_survive());

  for (int run = 0; run < 2; ++run) {
    Cache cache(box.options);
    for (int number = 0; number < 45; ++number) {
      if (!has(cache, number)) REQUIRE(cache.put(sample(number)));
    }
    box.stores().writable->verify();
  }
  Cache cache(box.options);
  CHECK(count_found(cache, 45) == 45);
}

// Earlier releases map the log's index, as SQLite does by itself.
TEST_CASE("a process that maps the log's index shares a store with those that do not") {
  Sandbox box;
  box.fill(1);
  box.options.max_memory_bytes = 0;
  BusyJobs jobs(box, 2, [&](Cache& cache, int job, int i) {
    const int number = 1 + 2 * i + job;
    must(cache.put(sample(number)) && has(cache, number) && has(cache, 0));
    must(box.warnings.empty());
  });
  sqlite3* plain = nullptr;
  REQUIRE(sqlite3_open(box.store_file().c_str(), &plain) == SQLITE_OK);
  const std::unique_ptr<sqlite3, int (*)(sqlite3*)> closer(plain, sqlite3_close);
  sqlite3_busy_timeout(plain, 60'000);
  const int rows = 10 * copies();
  for (int i = 0; i < rows; ++i) {
    const std::string sql = fmt::format(
        "PRAGMA synchronous = OFF; INSERT INTO memos VALUES({}, zeroblob(3000), ''); "
        "SELECT sum(length(data)) FROM entries; {}",
        i, i % 7 == 0 ? "PRAGMA wal_checkpoint" : "");
    REQUIRE(sqlite3_exec(plain, sql.c_str(), nullptr, nullptr, nullptr) == SQLITE_OK);
    std::this_thread::sleep_for(1ms);
  }
  CHECK(jobs.all_survive());
  Database database(box.store_file(), Database::Mode::kShared);
  CHECK(database.integer("SELECT count(*) FROM memos") == rows);
  const Verdict verdict = box.stores().writable->verify();
  CHECK((verdict.sound > 1 && verdict.damaged == 0 && box.warnings.empty()));
}

}  // namespace attnjit::cache::test
