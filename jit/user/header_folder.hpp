#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "jit/request.hpp"

namespace attnjit::jit {

// A request's headers and the standard ones, as files, for one compile. The compilers' own way to
// take headers has no search path, no ".." and no empty file.
class HeaderFolder {
 public:
  // Replaces whatever is at `path`. Throws Error(kStorage).
  HeaderFolder(const Request& request, std::filesystem::path path);
  ~HeaderFolder();
  HeaderFolder(const HeaderFolder&) = delete;
  HeaderFolder& operator=(const HeaderFolder&) = delete;

  // These make the compiler find them. NVRTC must also be given those with absolute names.
  const std::vector<std::string>& options() const { return options_; }

  // A compiler's log, with files named as the user knows them.
  std::string tidy(std::string log) const;

 private:
  std::filesystem::path path_;
  std::filesystem::path own_;
  std::vector<std::string> options_;
};

}  // namespace attnjit::jit
