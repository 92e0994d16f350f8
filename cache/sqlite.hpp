#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "support/error.hpp"

struct sqlite3;
struct sqlite3_stmt;

// A thin layer over SQLite. Failures throw kStorage.
namespace attnjit::cache {

// The file's content is at fault, not the disk or another process.
class Damaged : public Error {
 public:
  explicit Damaged(const std::string& message) : Error(ErrorCode::kStorage, message) {}
};

struct Blob {
  std::string_view bytes;
};

class Database;

// One run of a statement. What it binds must outlive it; what it returns lasts until next().
class Query {
 public:
  Query(const Query&) = delete;
  Query& operator=(const Query&) = delete;
  ~Query();

  bool next();
  std::int64_t integer(int column) const;
  std::string_view bytes(int column) const;

 private:
  friend class Database;
  template <typename... Args>
  Query(const Database& database, sqlite3_stmt* statement, const Args&... args)
      : database_(database), statement_(statement) {
    [[maybe_unused]] int index = 0;
    (bind(++index, args), ...);
  }
  void bind(int index, std::int64_t value);
  void bind(int index, std::string_view text);
  void bind(int index, Blob blob);

  const Database& database_;
  sqlite3_stmt* statement_;
};

// A connection, for one thread at a time. It never maps the file, so a file that shrinks gives an
// error and not SIGBUS, and it runs nothing that the file's schema asks for.
class Database {
 public:
  enum class Mode {
    kShared,     // reads and writes, with locks
    kReadOnly,   // reads, with locks
    kImmutable,  // reads, with no locks and no log
    kScratch,    // writes a file that no one else knows of, with no locks and no journal
  };

  Database(const std::filesystem::path& path, Mode mode);
  ~Database();

  // Statements are prepared once, and known by the address of their text.
  template <typename... Args>
  Query query(const char* sql, const Args&... args) {
    return {*this, prepare(sql), args...};
  }
  template <typename... Args>
  void run(const char* sql, const Args&... args) {
    for (Query rows = query(sql, args...); rows.next();) {
    }
  }
  std::int64_t integer(const char* sql);
  void script(const std::string& sql);

  // Runs `work` under the write lock, and commits unless it throws.
  void transaction(const std::function<void()>& work);

  // The statements that made the tables, each ending in ";\n". Throws Damaged if they are many.
  std::string schema();

  void set_timeout(std::chrono::milliseconds timeout);
  bool is_read_only() const;
  // Lets the last connection to close fold the log into the file. Off at first, so that closing
  // changes nothing in a file that turned out to be damaged or of a newer format.
  void checkpoint_on_close();
  // Moves the log into the file and empties it, as far as other connections and the disk allow.
  void checkpoint() noexcept;

 private:
  friend class Query;
  sqlite3_stmt* prepare(const char* sql);
  [[noreturn]] void raise(int code) const;

  std::string name_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
  std::unordered_map<const char*, sqlite3_stmt*> statements_;
};

}  // namespace attnjit::cache
