#include "harness.hpp"

#include <dlfcn.h>
#include <poll.h>
#include <sqlite3.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

// In this program, whatever lies in a folder named "nfs" is on NFS.
extern "C" int statfs(const char* path, struct statfs* status) noexcept {
  static const auto real = reinterpret_cast<decltype(&statfs)>(dlsym(RTLD_NEXT, "statfs"));
  const int result = real(path, status);
  if (result == 0 && attnjit::cache::test::contains(std::string(path) + "/", "/nfs/")) {
    status->f_type = 0x6969;
  }
  return result;
}

namespace attnjit::cache::test {

Sandbox::Sandbox() {
  std::string name = fs::temp_directory_path() / "attnjit-test-XXXXXX";
  must(mkdtemp(name.data()) != nullptr);
  root = name;
  fs::permissions(root, fs::perms::all);
  fs::create_directory(root / "tmp");
  fs::permissions(root / "tmp", fs::perms::all | fs::perms::sticky_bit);
  options.directory = root / "cache";
  options.temp_directories = {root / "tmp"};
  options.write_timeout = 60s;  // the tests of time-outs set their own
  options.settle_time = 0s;     // and those of copies
  options.warn = [this](const std::string& text) { warnings.push_back(text); };
}

Sandbox::~Sandbox() {
  std::error_code ignored;
  fs::permissions(root / "cache", fs::perms::owner_all, ignored);
  fs::remove_all(root, ignored);
}

void Sandbox::fill(int count) const {
  Cache cache(options);
  for (const Entry& entry : samples(count)) must(cache.put(entry, /*more_follow=*/true));
}

fs::path Sandbox::make_bundle(const std::string& name, const std::vector<Entry>& entries) const {
  fs::create_directories((root / name).parent_path());
  BundleWriter writer(root);
  for (const Entry& entry : entries) writer.add(seal(entry));
  writer.finish().file.publish(root / name);
  return root / name;
}

bool Sandbox::warned_once(std::string_view text) const {
  if (warnings.size() == 1 && contains(warnings[0], text)) return true;
  for (const std::string& warning : warnings) std::fprintf(stderr, "warned: %s\n", warning.c_str());
  return false;
}

std::vector<Entry> samples(int count) {
  std::vector<Entry> entries;
  for (int number = 0; number < count; ++number) entries.push_back(sample(number));
  return entries;
}

bool has(Cache& cache, int number) {
  const Entry expected = sample(number);
  const auto hit = cache.find(expected.key);
  if (!hit) return false;
  must(hit->entry->bytes == expected.bytes && hit->entry->description == expected.description);
  return true;
}

int count_found(Cache& cache, int count) {
  int found = 0;
  for (int number = 0; number < count; ++number) found += has(cache, number) ? 1 : 0;
  return found;
}

ImportCounts import_bundle(Store& store, const fs::path& file) {
  return store.import([&](const Visit& add) { Bundle(file).for_each_verified(add); });
}

void overwrite(const fs::path& file, std::string_view bytes) { File::create(file).write(bytes); }

void run_sql(const fs::path& file, const std::string& sql) {
  sqlite3* database = nullptr;
  sqlite3_open(file.c_str(), &database);
  const int code = sqlite3_exec(database, sql.c_str(), nullptr, nullptr, nullptr);
  sqlite3_close(database);
  must(code == SQLITE_OK);
}

std::string error_of(const std::function<void()>& work) {
  try {
    work();
    return "no error";
  } catch (const Error& error) {
    return error.what();
  }
}

bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

Child::Child(const std::function<void()>& work) : pid_(fork()) {
  must(pid_ >= 0);
  if (pid_ != 0) return;
  try {
    work();
    _exit(0);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "in a child: %s\n", error.what());
    _exit(1);
  }
}

Child::~Child() { kill(); }

bool Child::succeeds() {
  int status = -1;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return status == 0;
}

void Child::stop() {
  ::kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void Child::kill() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  succeeds();
}

void must(bool condition, int line) {
  if (!condition) throw std::logic_error("failed at line " + std::to_string(line));
}

void drop_root(int user) {
  if (geteuid() == 0) must(setgid(user) == 0 && setuid(user) == 0);
}

Pipe::Pipe() { must(pipe(ends_) == 0); }

Pipe::~Pipe() {
  close(ends_[0]);
  close(ends_[1]);
}

void Pipe::send(int number) const { must(write(ends_[1], &number, sizeof number) > 0); }

int Pipe::receive() const {
  pollfd end{ends_[0], POLLIN};
  int number = 0;
  must(poll(&end, 1, 120'000) == 1 && read(ends_[0], &number, sizeof number) > 0);
  return number;
}

std::vector<int> Pipe::drain() const {
  std::vector<int> numbers;
  for (pollfd end{ends_[0], POLLIN}; poll(&end, 1, 0) == 1;) numbers.push_back(receive());
  return numbers;
}

}  // namespace attnjit::cache::test
