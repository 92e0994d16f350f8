#include "jit/user/header_folder.hpp"

#include <algorithm>

#include "jit/user/standard_headers.hpp"
#include "support/file.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;

void write_header(const fs::path& path, const Header& header) {
  make_private_directories(path.parent_path());
  File::create(path, 0600).write(header.text);
}

// Removes each `start`, and what `more` says belongs to it.
template <typename More>
void erase_all(std::string& text, const std::string& start, More more) {
  for (size_t at = 0; (at = text.find(start, at)) != std::string::npos;) {
    text.erase(at, start.size() + more(std::string_view(text).substr(at + start.size())));
  }
}

}  // namespace

HeaderFolder::HeaderFolder(const Request& request, fs::path path)
    : path_(std::move(path)), own_(path_ / "own") {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  if (request.headers.empty() && request.source.find("include") == std::string::npos) return;

  // Deep enough that no name leads out of the folder.
  int depth = 0;
  for (const Header& header : request.headers) depth = std::max(depth, levels_up(header.name));
  for (; depth > 0; --depth) own_ /= "_";
  make_private_directories(own_);

  const Platform platform = platform_of(request.target);
  int absolute = 0;
  for (const Header& header : request.headers) {
    if (!header.name.starts_with('/')) {
      write_header(own_ / header.name, header);
    } else if (platform == Platform::kHip) {
      const fs::path file = path_ / "absolute" / std::to_string(absolute++);
      write_header(file, header);
      options_.insert(options_.end(),
                      {"-Xclang", "-remap-file", "-Xclang", header.name + ";" + file.string()});
    }
  }
  for (const Header& header : standard_headers(platform)) {
    write_header(path_ / "attnjit" / header.name, header);
  }
  options_.push_back("-I" + own_.string());
  for (const std::string& folder : request.include_dirs) {
    options_.push_back("-I" + (own_ / folder).string());
  }
  options_.push_back("-I" + (path_ / "attnjit").string());
}

HeaderFolder::~HeaderFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string HeaderFolder::tidy(std::string log) const {
  // Where the source only includes the user's file, that step is no news.
  const std::string step = "In file included from kernel.hip:1:\n";
  for (const char* next : {"", "In file included from "}) {
    const std::string pattern = step + next + (own_ / "@").string();
    for (size_t at = 0; (at = log.find(pattern, at)) != std::string::npos;) {
      log.erase(at, step.size());
    }
  }
  erase_all(log, (own_ / "").string(),
            [](std::string_view rest) { return rest.starts_with('@') ? rest.find('/') + 1 : 0; });
  erase_all(log, (path_ / "").string(), [](std::string_view) { return 0; });
  return log;
}

}  // namespace attnjit::jit
