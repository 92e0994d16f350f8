#pragma once

#include <sys/stat.h>

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "cache/lockable.hpp"

namespace attnjit::cache {

// One connection's view of a store's -shm file, the index of SQLite's log. Results are SQLite's.
//
// SQLite maps that file, and so dies by SIGBUS when `cp` truncates it. Here it gets a private copy
// instead. It changes the index only under a lock, and checks what it read once it has a lock, so
// it is enough to write the changes out before each lock call and barrier, and to read the file
// after each attempt to lock. Processes that do map the file can share it all the same.
class LogIndex {
 public:
  // The file gets the database's owner and mode, so that a visit by root locks no one out.
  LogIndex(const std::string& path, const struct stat& database);

  bool is_open() const { return file_.descriptor() >= 0; }

  // As xShmMap and xShmLock. map() leaves `address` null if the file ends before the region and may
  // not grow.
  int map(std::size_t number, std::size_t size, bool grow, void volatile** address);
  int lock(int first, int count, int flags);

  // Writes out what SQLite has changed. False if that failed.
  bool publish();

  // For a connection that has the whole database to itself, after which SQLite takes no lock here.
  int take_over();

  // Makes the index of `database` forget all that it knows of the database and its log, unless a
  // write is under way.
  static void discard(const std::string& database);

 private:
  static constexpr std::size_t kRegionBytes = 32768;
  static constexpr std::size_t kHeaderBytes = 48;

  struct Region {
    alignas(8) std::array<char, kRegionBytes> copy{};  // what SQLite reads and writes
    std::array<char, kRegionBytes> in_file{};          // as last read or written
  };

  int join();
  bool fetch(bool all);
  bool fetch_bytes(std::size_t number, std::size_t start, std::size_t end);
  bool publish_bytes(std::size_t number, std::size_t start, std::size_t end);

  Lockable file_;
  bool joined_ = false;
  bool writing_ = false;  // it holds the write lock, so the headers and tables are its own
  std::vector<std::unique_ptr<Region>> regions_;
  std::array<char, kHeaderBytes> header_of_tables_{};  // the header when they were last read
};

}  // namespace attnjit::cache
