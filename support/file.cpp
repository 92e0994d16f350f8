#include "support/file.hpp"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "support/env.hpp"
#include "support/error.hpp"
#include "support/interrupt.hpp"

namespace attnjit {
namespace fs = std::filesystem;
namespace {

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

fs::path temporary_name(const fs::path& directory) {
  // A process id would not do: nodes and containers that share a folder repeat them.
  std::random_device random;
  return (directory.empty() ? "." : directory) /
         fmt::format(".attnjit-{:08x}{:08x}.tmp", random(), random());
}

int create_new(const fs::path& path, int mode) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor < 0) fail_errno("create a file in", path.parent_path());
  return descriptor;
}

// This user's, for an empty name.
std::optional<std::string> home_of(const std::string& user) {
  if (auto home = get_env("HOME"); home && user.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::string buffer(1 << 16, '\0');
  if (user.empty()) {
    ::getpwuid_r(::geteuid(), &entry, buffer.data(), buffer.size(), &found);
  } else {
    ::getpwnam_r(user.c_str(), &entry, buffer.data(), buffer.size(), &found);
  }
  if (found == nullptr) return std::nullopt;
  return found->pw_dir;
}

}  // namespace

fs::path user_path(std::string_view text) {
  std::string path(text);
  if (path.starts_with('~')) {
    const std::string head = path.substr(0, path.find('/'));
    if (const auto home = home_of(head.substr(1))) {
      path.replace(0, head.size(), *home);
    } else if (head == "~") {
      fail(ErrorCode::kInvalidArgument, "cannot tell where {} is: set HOME", text);
    }
  }
  // If the working folder is gone, whatever uses the path says so.
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  return error ? fs::path(path) : absolute;
}

void fail_errno(std::string_view action, const std::string& name) {
  const std::string reason = std::generic_category().message(errno);
  fail(ErrorCode::kStorage, "cannot {} {}: {}", action, name, reason);
}

File::File(int descriptor, std::string name, const char* action)
    : descriptor_(descriptor), name_(std::move(name)) {
  if (descriptor_ < 0) fail_errno(action, name_);
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

File File::open(const fs::path& path) {
  return {::open(path.c_str(), O_RDONLY | O_CLOEXEC), path, "read"};
}

File File::create(const fs::path& path, int mode) {
  return {::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode), path, "write"};
}

File File::standard_input() {
  return {::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3), "standard input", "read"};
}

File File::standard_output() {
  return {::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), "standard output", "write"};
}

void File::read_chunks(const std::function<void(std::string_view)>& consume) {
  std::string buffer(1 << 16, '\0');
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor_, buffer.data(), buffer.size()));
    if (count < 0) fail_errno("read", name_);
    if (count == 0) return;
    consume({buffer.data(), static_cast<std::size_t>(count)});
  }
}

std::string File::read_at(std::int64_t offset, std::size_t size) const {
  std::string bytes(size, '\0');
  std::size_t done = 0;
  while (done < size) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        ::pread(descriptor_, &bytes[done], size - done, offset + static_cast<off_t>(done)));
    if (count < 0) fail_errno("read", name_);
    if (count == 0) break;
    done += count;
  }
  bytes.resize(done);
  return bytes;
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) fail_errno("write", name_);
    bytes.remove_prefix(count);
  }
}

void File::sync() {
  // EINVAL means that this kind of file has nothing to flush.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_errno("write", name_);
}

bool File::is_terminal() const { return ::isatty(descriptor_) == 1; }

std::string read_file(const fs::path& path) {
  std::string bytes;
  File::open(path).read_chunks([&](std::string_view chunk) { bytes += chunk; });
  return bytes;
}

void write_file(const fs::path& path, std::string_view bytes) {
  // A device, a pipe or a link such as /dev/stdout is written through, never replaced.
  struct stat status{};
  if (::lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    File::create(path).write(bytes);
    return;
  }
  TempFile temp(folder_of(path));
  File::create(temp.path()).write(bytes);
  temp.publish(path);
}

TempFile::TempFile(const fs::path& directory, int mode)
    : path_(temporary_name(directory)), mode_(mode), on_signal_(remove_on_signal(path_)) {
  ::close(create_new(path_, 0600));
}

TempFile::~TempFile() {
  if (!path_.empty()) ::unlink(path_.c_str());
}

void TempFile::publish(const fs::path& destination) {
  // What the umask, or the folder's default ACL, makes of the mode.
  const fs::path sample = temporary_name(path_.parent_path());
  const int descriptor = create_new(sample, mode_);
  ::unlink(sample.c_str());
  if (struct stat status{}; ::fstat(descriptor, &status) == 0) {
    ::chmod(path_.c_str(), status.st_mode & 0777);
  }
  ::close(descriptor);

  File::open(path_).sync();
  rename_file(path_, destination);
  path_.clear();
}

void TempFile::remove_abandoned(const fs::path& directory) {
  const auto yesterday = fs::file_time_type::clock::now() - std::chrono::hours(24);
  std::error_code error;
  for (fs::directory_iterator item(directory, error), end; item != end; item.increment(error)) {
    const std::string name = item->path().filename();
    if (!name.starts_with(".attnjit-") || !name.ends_with(".tmp")) continue;
    if (item->last_write_time(error) < yesterday && !error) remove_if_present(item->path());
  }
}

void rename_file(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail_errno("write", to);
  // The rename has happened, and not every file system can flush a folder.
  const int folder = ::open(folder_of(to).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  ::fsync(folder);
  ::close(folder);
}

void remove_if_present(const fs::path& path) { ::remove(path.c_str()); }

std::optional<FileStatus> file_status(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileStatus{.identity = {status.st_dev, status.st_ino},
                    .size = status.st_size,
                    .modified_ns = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec,
                    .regular = S_ISREG(status.st_mode),
                    .changed_ns = status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec};
}

bool FileStatus::changed_within(std::chrono::nanoseconds span) const {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  // A file server's clock may run ahead of ours.
  return std::chrono::abs(now - std::chrono::nanoseconds(changed_ns)) < span;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_absent(const fs::path& path) {
  if (struct stat status{}; ::stat(path.c_str(), &status) == 0) return false;
  if (errno != ENOENT && errno != ENOTDIR) fail_errno("read", path);
  return true;
}

void require_writable(const fs::path& path) {
  if (::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail_errno("write to", path);
}

void make_private_directories(const fs::path& path) {
  fs::path partial;
  for (const fs::path& name : path) {
    partial /= name;
    if (file_status(partial)) continue;
    if (::mkdir(partial.c_str(), 0700) != 0 && errno != EEXIST) fail_errno("create", path);
  }
  if (!is_folder(path)) fail(ErrorCode::kStorage, "{} is not a folder", path.string());
}

fs::path make_user_directory(const fs::path& parent, std::string_view prefix) {
  fs::path path = parent / fmt::format("{}-{}", prefix, ::geteuid());
  if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) fail_errno("create", path);
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) fail_errno("read", path);
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() || (status.st_mode & 077) != 0) {
    fail(ErrorCode::kStorage, "{} is not a private folder of this user", path.string());
  }
  return path;
}

std::optional<std::string> shared_file_system_type(std::uint32_t type) {
  constexpr std::array<std::uint32_t, 12> kLocal = {
      0x0000ef53,  // ext2, ext3, ext4
      0x58465342,  // XFS
      0x9123683e,  // Btrfs
      0x2fc12fc1,  // ZFS
      0xf2f52010,  // F2FS
      0xca451a4e,  // bcachefs
      0x01021994,  // tmpfs
      0x858458f6,  // ramfs
      0x794c7630,  // overlayfs
      0x73717368,  // SquashFS
      0xe0f5e1e2,  // EROFS
      0x0000f15f,  // eCryptfs
  };
  if (std::ranges::find(kLocal, type) != kLocal.end()) return std::nullopt;

  // These only make the message clearer: whatever is not listed above is refused.
  constexpr std::array<std::pair<std::uint32_t, const char*>, 9> kNames = {{
      {0x00006969, "NFS"},
      {0x0bd00bd0, "Lustre"},
      {0x47504653, "GPFS"},
      {0x19830326, "BeeGFS"},
      {0x00c36400, "CephFS"},
      {0xff534d42, "CIFS"},
      {0xfe534d42, "SMB"},
      {0x01021997, "9P"},
      {0x65735546, "FUSE"},
  }};
  for (const auto& [number, name] : kNames) {
    if (number == type) return name;
  }
  return fmt::format("type {:#x}", type);
}

std::optional<std::string> shared_file_system(const fs::path& path) {
  struct statfs status{};
  for (fs::path existing = path; ::statfs(existing.c_str(), &status) != 0;) {
    if (existing == folder_of(existing)) return std::nullopt;
    existing = folder_of(existing);
  }
  return shared_file_system_type(static_cast<std::uint32_t>(status.f_type));
}

}  // namespace attnjit
