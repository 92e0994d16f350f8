#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

// Files and folders. Failures throw kStorage with the path and the system's reason.
namespace attnjit {

// Throws "cannot ACTION NAME: REASON", with the reason in errno.
[[noreturn]] void fail_errno(std::string_view action, const std::string& name);

// A path as a user gave it, in a form that outlasts a change of the working folder: absolute, and
// with a leading "~" or "~user" expanded as a shell would. An empty one stays empty. Throws
// kInvalidArgument for "~" if this user has no home.
std::filesystem::path user_path(std::string_view text);

// An open file. Programs that this process starts do not inherit it.
class File {
 public:
  static File open(const std::filesystem::path& path);
  // Creates or truncates. `mode` is reduced by the umask.
  static File create(const std::filesystem::path& path, int mode = 0666);
  static File standard_input();
  static File standard_output();

  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}
  ~File();

  // Passes everything from the current position on to `consume`, a piece at a time.
  void read_chunks(const std::function<void(std::string_view)>& consume);
  // Gives fewer than `size` bytes only at the end of the file.
  std::string read_at(std::int64_t offset, std::size_t size) const;
  void write(std::string_view bytes);
  void sync();
  bool is_terminal() const;

 private:
  File(int descriptor, std::string name, const char* action);

  int descriptor_;
  std::string name_;
};

std::string read_file(const std::filesystem::path& path);

// Replaces `path` in one step: readers see the old content or the new.
void write_file(const std::filesystem::path& path, std::string_view bytes);

// A new, empty, hidden file in `directory`, removed with this object unless it was published.
// Only this user can read it until then, when it gets `mode`, reduced by the umask.
// After clean_up_on_signals(), a signal that ends the program removes it too.
class TempFile {
 public:
  explicit TempFile(const std::filesystem::path& directory, int mode = 0666);
  TempFile(TempFile&& other) noexcept
      : path_(std::exchange(other.path_, {})),
        mode_(other.mode_),
        on_signal_(std::move(other.on_signal_)) {}
  ~TempFile();

  const std::filesystem::path& path() const { return path_; }
  // Flushes the file to disk and renames it, within its file system.
  void publish(const std::filesystem::path& destination);

  // Removes those that killed processes left in `directory` more than a day ago.
  static void remove_abandoned(const std::filesystem::path& directory);

 private:
  std::filesystem::path path_;
  int mode_;
  std::shared_ptr<void> on_signal_;
};

// Renames, and flushes the folder so that the new name survives a power cut.
void rename_file(const std::filesystem::path& from, const std::filesystem::path& to);

// Removes a file, if it can.
void remove_if_present(const std::filesystem::path& path);

struct FileStatus {
  std::pair<std::uint64_t, std::uint64_t> identity;  // changes when the file is replaced
  std::int64_t size;
  std::int64_t modified_ns;
  bool regular;
  std::int64_t changed_ns;  // moves even when a copy keeps the time of modification
  bool operator==(const FileStatus&) const = default;

  bool changed_within(std::chrono::nanoseconds span) const;
};

// Follows links. Gives nothing if the file is absent or out of reach.
std::optional<FileStatus> file_status(const std::filesystem::path& path);
bool is_folder(const std::filesystem::path& path);

// Whether there is no such file. Throws if a folder on the way is closed to this process.
bool is_absent(const std::filesystem::path& path);

// Throws unless this process may write to the file or folder.
void require_writable(const std::filesystem::path& path);

// Creates a folder and its missing parents, for this user alone. One that exists is left as it is.
void make_private_directories(const std::filesystem::path& path);

// Gives `parent`/`prefix`-UID. Throws if it is a link, another user's, or open to other users.
std::filesystem::path make_user_directory(const std::filesystem::path& parent,
                                          std::string_view prefix);

// The type of the file system that holds `path`, or would hold it, unless that type is known to be
// local and to have working locks and shared mappings.
std::optional<std::string> shared_file_system(const std::filesystem::path& path);

// The same judgement on a type number from statfs().
std::optional<std::string> shared_file_system_type(std::uint32_t type);

}  // namespace attnjit
