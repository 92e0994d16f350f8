#pragma once

#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "cache/bundle.hpp"
#include "cache/cache.hpp"
#include "cache/location.hpp"
#include "samples.hpp"

namespace attnjit::cache::test {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// A scratch folder, and options that keep a cache inside it.
class Sandbox {
 public:
  Sandbox();
  ~Sandbox();

  fs::path store_file() const { return options.directory / "store.db"; }
  Stores stores() const { return open_stores(options, options.warn); }

  // Stores samples 0 to count - 1, and closes the store.
  void fill(int count) const;
  fs::path make_bundle(const std::string& name, const std::vector<Entry>& entries) const;

  // Whether there was exactly one warning, and it holds `text`.
  bool warned_once(std::string_view text) const;

  fs::path root;
  Options options;
  std::vector<std::string> warnings;
};

std::vector<Entry> samples(int count);

// Whether the cache finds the sample. Throws if it gives anything else under its key.
bool has(Cache& cache, int number);
int count_found(Cache& cache, int count);

ImportCounts import_bundle(Store& store, const fs::path& file);

// Changes a file in place, as damage does.
void overwrite(const fs::path& file, std::string_view bytes);
void run_sql(const fs::path& file, const std::string& sql);

// The message of the Error that `work` throws, or "no error".
std::string error_of(const std::function<void()>& work);
bool contains(std::string_view text, std::string_view part);

// A forked process, killed with this object if it still runs.
class Child {
 public:
  // In `work`, report with must(): Catch's macros do not cross a fork.
  explicit Child(const std::function<void()>& work);
  Child(const Child&) = delete;
  ~Child();

  bool succeeds();
  void stop();
  void kill();

 private:
  int pid_;
};

void must(bool condition, int line = __builtin_LINE());

// Root may write anywhere, so a child that tests permissions first becomes another user.
void drop_root(int user = 65534);

// Numbers sent between processes.
class Pipe {
 public:
  Pipe();
  ~Pipe();
  void send(int number = 0) const;
  int receive() const;
  std::vector<int> drain() const;  // without waiting

 private:
  int ends_[2];
};

}  // namespace attnjit::cache::test
