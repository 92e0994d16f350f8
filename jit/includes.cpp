#include "jit/includes.hpp"

#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxFileBytes = 32 << 20;
constexpr size_t kMaxHeaders = 4096;

// Removes the first line from `text`, and gives it without its newline.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

struct Include {
  std::string name;
  bool quoted;
};

std::optional<Include> parse_include(std::string_view line) {
  const auto take = [&](std::string_view word) {
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    if (!line.starts_with(word)) return false;
    line.remove_prefix(word.size());
    return true;
  };
  take("\xef\xbb\xbf");
  if (!take("#") || !take("include")) return std::nullopt;
  const bool quoted = take("\"");
  if (!quoted && !take("<")) return std::nullopt;
  return Include{std::string(line.substr(0, line.find(quoted ? '"' : '>'))), quoted};
}

// Reads the files that a source includes, since the compiler sees no folders and the key must cover
// them. It does not evaluate #if. What it cannot find is left for the compiler to judge.
class HeaderCollector {
 public:
  explicit HeaderCollector(const std::vector<std::string>& folders) : folders_(folders) {}

  void scan(std::string_view text, const fs::path& folder) {
    while (!text.empty()) {
      if (const auto include = parse_include(take_line(text))) add(*include, folder);
    }
  }

  std::vector<jit::Header> headers;

 private:
  std::optional<fs::path> locate(const Include& include, const fs::path& folder) const {
    std::vector<fs::path> candidates(folders_.begin(), folders_.end());
    if (include.quoted) candidates.insert(candidates.begin(), folder);
    for (const fs::path& candidate : candidates) {
      const auto status = file_status(candidate / include.name);
      if (status && status->regular) return candidate / include.name;
    }
    return std::nullopt;
  }

  void add(const Include& include, const fs::path& folder) {
    const auto path = locate(include, folder);
    if (!path) return;
    const std::string text = read_source(*path);
    const auto known = std::ranges::find(headers, include.name, &jit::Header::name);
    if (known != headers.end()) {
      if (known->text == text) return;
      fail(ErrorCode::kInvalidArgument,
           "two different files are included as '{}', one of them {}: give them distinct names",
           include.name, path->string());
    }
    if (headers.size() == kMaxHeaders) {
      fail(ErrorCode::kUnsupported, "the source includes more than {} headers", kMaxHeaders);
    }
    headers.push_back({include.name, text});
    scan(text, path->parent_path());
  }

  const std::vector<std::string>& folders_;
};

}  // namespace

std::string read_source(const fs::path& path) try {
  File file = path == "-" ? File::standard_input() : File::open(path);
  std::string text;
  file.read_chunks([&](std::string_view chunk) {
    text += chunk;
    if (std::ssize(text) > kMaxFileBytes) {
      fail(ErrorCode::kUnsupported, "{} is larger than 32 MiB", path.string());
    }
  });
  return text;
} catch (const Error& error) {
  throw Error(ErrorCode::kInvalidArgument, error.what());
}

std::vector<Header> gather_headers(std::string_view source, const fs::path& folder,
                                   const std::vector<std::string>& folders) {
  HeaderCollector collector(folders);
  collector.scan(source, folder);
  return collector.headers;
}

}  // namespace attnjit::jit
