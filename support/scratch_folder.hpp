#pragma once

#include <filesystem>

namespace attnjit {

// A new private folder in the first of $TMPDIR, /tmp, /dev/shm and /var/tmp that has room for a
// compile, or else in the roomiest. Destruction removes it. Throws Error(kCompiler) if none takes a
// file. The first that a process makes also calls remove_abandoned().
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // False once it has been cleaned away, or its disk is nearly full.
  bool has_room() const;

  // Whether the folder's name is one that this class gives.
  static bool is_one(const std::filesystem::path& folder);

  // Removes this user's folders whose processes were killed. One from another boot or node, where a
  // lock may not show, goes after ten days without a change.
  static void remove_abandoned();

 private:
  bool make_in(const std::filesystem::path& parent);

  std::filesystem::path path_;
  int lock_ = -1;  // the folder, open and locked for as long as it is in use
};

}  // namespace attnjit
