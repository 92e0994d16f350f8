// Several processes on one store: locks, kills, stops and forks.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <thread>

#include "harness.hpp"
#include "support/env.hpp"

namespace attnjit::cache::test {
namespace {

void hold_lock_for_ever(const Sandbox& box, const Pipe& ready) {
  Cache cache(box.options);
  const KeyLock lock = cache.lock(sample(0).key, 0s);
  must(lock != nullptr);
  ready.send();
  pause();
}

// Gets samples as the JIT gets kernels, and reports each one that it had to make.
void get_or_make(const Sandbox& box, int count, const Pipe& made) {
  Cache cache(box.options);
  for (int number = 0; number < count; ++number) {
    if (has(cache, number)) continue;
    const KeyLock lock = cache.lock(sample(number).key, 1h);
    if (has(cache, number)) continue;
    std::this_thread::sleep_for(20ms);
    must(cache.put(sample(number)));
    made.send(number);
  }
  must(box.warnings.empty());
}

bool all_succeed(int count, const std::function<void(int)>& work) {
  std::list<Child> children;
  for (int i = 0; i < count; ++i) children.emplace_back([&] { work(i); });
  return std::ranges::count_if(children, &Child::succeeds) == count;
}

bool is_whole(Sandbox& box, std::int64_t entries) {
  const Verdict verdict = box.stores().writable->verify();
  return verdict.sound == entries && verdict.damaged == 0 && box.warnings.empty();
}

}  // namespace

TEST_CASE("of many processes on a new store, one makes each entry") {
  Sandbox box;
  box.options.stall_timeout = 1h;
  const Pipe made;
  CHECK(all_succeed(16, [&](int) { get_or_make(box, 4, made); }));
  CHECK(made.drain() == std::vector{0, 1, 2, 3});
  CHECK(fs::is_empty(box.options.directory / "locks"));
}

TEST_CASE("jobs that open, write, prune and close at once leave a sound database") {
  Sandbox box;
  const auto work = [&](int job) {
    for (int round = 0; round < 10; ++round) {
      Cache cache(box.options);
      must(cache.put(sample(job * 10 + round)) && cache.put(sample(round, "gfx90a")));
      box.stores().writable->prune(
          [](const Record& record) { return record.description.target == "gfx90a"; }, {}, false);
    }
    must(box.warnings.empty());
  };
  CHECK(all_succeed(8, work));
  CHECK(is_whole(box, 80));
}

TEST_CASE("jobs that meet one damaged database repair it once and lose no write") {
  Sandbox box;
  box.fill(20);
  overwrite(box.store_file(), read_file(box.store_file()).replace(2048, 6144, 6144, 'x'));
  const Pipe repairs;
  CHECK(all_succeed(8, [&](int job) {
    Cache cache(box.options);
    must(cache.put(sample(20 + job)) && count_found(cache, 20) == 20);
    if (!box.warnings.empty()) repairs.send();
  }));
  CHECK(repairs.drain().size() == 1);
  CHECK(is_whole(box, 28));
}

TEST_CASE("a lock does not outlive SIGKILL, though the holder's child does") {
  Sandbox box;
  const Pipe ready;
  const Pipe done;
  Child holder([&] {
    Cache cache(box.options);
    const KeyLock lock = cache.lock(sample(0).key, 0s);
    const Child loader([&] {
      ready.send();
      done.receive();
    });
    pause();
  });
  ready.receive();
  Cache cache(box.options);
  CHECK_FALSE(cache.lock(sample(0).key, 0s));
  CHECK(cache.lock(sample(1).key, 0s));
  holder.kill();
  CHECK(cache.lock(sample(0).key, 0s));
  done.send();
}

TEST_CASE("a stopped holder is passed over, and still only one waiter makes the entry") {
  Sandbox box;
  box.options.stall_timeout = 1500ms;
  const Pipe ready;
  const Pipe made;
  Child holder([&] { hold_lock_for_ever(box, ready); });
  ready.receive();
  holder.stop();
  CHECK(all_succeed(4, [&](int) { get_or_make(box, 1, made); }));
  CHECK(made.drain().size() == 1);
}

TEST_CASE("a holder that is alive is waited for, until the time-out or a cancellation") {
  Sandbox box;
  box.options.stall_timeout = 1500ms;
  const Pipe ready;
  const Child holder([&] { hold_lock_for_ever(box, ready); });
  ready.receive();
  Cache cache(box.options);
  CHECK_FALSE(cache.lock(sample(0).key, 2s));
  CHECK_FALSE(cache.lock(sample(0).key, 1h, [] { return true; }));
}

TEST_CASE("a process stopped in a write blocks no read and hangs no write") {
  Sandbox box;
  box.fill(3);
  box.options.write_timeout = 100ms;
  const Pipe ready;
  Child writer([&] {
    box.stores().writable->import([&](const Visit& add) {
      add(seal(sample(9)));
      ready.send();
      pause();
    });
  });
  ready.receive();
  writer.stop();
  Cache cache(box.options);
  CHECK(count_found(cache, 10) == 3);
  CHECK_FALSE(cache.put(sample(3)));
  CHECK_FALSE(cache.put(sample(4)));
  CHECK(box.warned_once("another process has kept it locked"));
  cache.remove(sample(0).key);
  CHECK_FALSE(has(cache, 0));
  writer.kill();
  CHECK(cache.put(sample(5)));
}

TEST_CASE("SIGKILL loses no entry whose put had returned") {
  Sandbox box;
  std::mt19937 random(2);
  for (int round = 0; round < 30 * get_env_integer("ATTNJIT_TEST_SCALE", 1, 1, 1000); ++round) {
    if (round % 5 == 0) fs::remove_all(box.options.directory);
    const int first = round % 5 * 1000;
    const Pipe stored;
    Child writer([&] {
      for (int number = first; number < first + 1000;) {
        Cache cache(box.options);
        for (int i = 0; i < 10; ++i, ++number) {
          if (cache.put(sample(number))) stored.send(number);
        }
      }
    });
    if (round % 2 == 1) REQUIRE(stored.receive() == first);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
    writer.kill();
    Cache cache(box.options);
    if (round % 2 == 1) REQUIRE(has(cache, first));
    for (const int number : stored.drain()) REQUIRE(has(cache, number));
    REQUIRE(box.stores().writable->verify().damaged == 0);
    REQUIRE(box.warnings.empty());
  }
}

TEST_CASE("SIGKILL during a repair loses no sound entry") {
  Sandbox box;
  box.fill(40);
  const std::string damaged = read_file(box.store_file()).replace(0, 16, 16, 'x');
  std::mt19937 random(3);
  for (int round = 0; round < 20 * get_env_integer("ATTNJIT_TEST_SCALE", 1, 1, 1000); ++round) {
    overwrite(box.store_file(), damaged);
    Child repairer([&] { Cache{box.options}; });
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 10'000));
    repairer.kill();
    Cache cache(box.options);
    REQUIRE(count_found(cache, 40) == 40);
  }
}

TEST_CASE("a forked child neither holds nor releases its parent's lock") {
  Sandbox box;
  Cache cache(box.options);
  KeyLock lock = cache.lock(hash("a"), 0s);
  REQUIRE(lock);
  CHECK(Child([&] {
          lock = {};
          must(!cache.lock(hash("a"), 0s));
        }).succeeds());
  CHECK_FALSE(cache.lock(hash("a"), 0s));
  lock = {};
  CHECK(cache.lock(hash("a"), 0s));
}

TEST_CASE("a forked child's writes survive its parent's closing of the store") {
  Sandbox box;
  auto cache = std::make_unique<Cache>(box.options);
  cache->put(sample(0));
  const Pipe wrote;
  const Pipe closed;
  Child child([&] {
    must(cache->put(sample(1)));
    wrote.send();
    closed.receive();
    must(cache->put(sample(2)));
  });
  wrote.receive();
  CHECK(cache->put(sample(3)));
  // A child on the parent's connection would hold no lock, so this would delete the log under it.
  cache.reset();
  closed.send();
  CHECK(child.succeeds());
  CHECK(is_whole(box, 4));
}

TEST_CASE("a fork is safe while other threads use the cache") {
  Sandbox box;
  Cache cache(box.options);
  std::atomic<int> failures = 0;
  {
    const auto work = [&](const std::stop_token& stop) {
      for (int i = 0; i < 10 || !stop.stop_requested(); ++i) {
        const KeyLock lock = cache.lock(sample(i % 10).key, 1h);
        if (!cache.put(sample(i % 10)) || !has(cache, i % 10)) ++failures;
      }
    };
    const std::jthread first(work);
    const std::jthread second(work);
    for (int number = 10; number < 30; ++number) {
      CHECK(Child([&] { must(cache.put(sample(number))); }).succeeds());
    }
  }
  CHECK(failures == 0);
  CHECK(is_whole(box, 30));
}

TEST_CASE("a host that copies its own cache folder loses no later entry") {
  Sandbox box;
  const Pipe copied;
  const Pipe visited;
  Child host([&] {
    Cache cache(box.options);
    must(cache.put(sample(0)));
    fs::copy(box.options.directory, box.root / "copy", fs::copy_options::recursive);
    copied.send();
    visited.receive();
    must(cache.put(sample(1)));
    _exit(0);
  });
  copied.receive();
  SECTION("another job comes and goes") { CHECK(Cache(box.options).put(sample(0))); }
  SECTION("a plain SQLite comes and goes") { run_sql(box.store_file(), "DELETE FROM memos"); }
  visited.send();
  CHECK(host.succeeds());
  CHECK(is_whole(box, 2));
  box.options.directory = box.root / "copy";
  CHECK(is_whole(box, 1));
}

TEST_CASE("a copy made in the middle of a write lets no other writer in") {
  Sandbox box;
  box.options.write_timeout = 10ms;
  box.fill(1);
  const Pipe copied;
  const Child host([&] {
    box.stores().writable->import([&](const Visit&) {
      fs::copy(box.options.directory, box.root / "copy");
      copied.send();
      pause();
    });
  });
  copied.receive();
  CHECK_FALSE(Cache(box.options).put(sample(1)));
  CHECK(error_of([&] { run_sql(box.store_file(), "SELECT * FROM entries"); }) == "no error");
  CHECK_THROWS(run_sql(box.store_file(), "DELETE FROM entries"));
}

TEST_CASE("a store that may only be read shows the entries in its log") {
  if (geteuid() != 0) SKIP("only root can become another user");
  Sandbox box;
  const Pipe stored;
  Child owner([&] {
    Cache cache(box.options);
    must(cache.put(sample(0)));
    stored.send();
    pause();
  });
  stored.receive();
  for (const auto& item : fs::directory_iterator(box.options.directory)) {
    fs::permissions(item, fs::perms(0644));
  }
  fs::permissions(box.options.directory, fs::perms(0755));
  SECTION("its owner runs") {}
  SECTION("its owner was killed") { owner.kill(); }
  CHECK(Child([&] {
          drop_root();
          Cache cache(box.options);
          must(has(cache, 0));
        }).succeeds());
}

}  // namespace attnjit::cache::test
