#include "jit/request.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "jit/user/standard_headers.hpp"
#include "support/error.hpp"

namespace attnjit::jit {
namespace {

// Changes whenever Compiler makes other code of the same request.
constexpr int kRecipeVersion = 1;

constexpr int kMaxLevelsUp = 64;

void validate_option(std::string_view option) {
  const auto starts_with_any = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, [&](auto prefix) { return option.starts_with(prefix); });
  };
  // The worker would find none of these files, but the compilers are silent about some.
  if (starts_with_any({"-I", "-include", "--include", "--pre-include", "-imacros", "-isystem",
                       "-iquote", "-idirafter", "--embed-dir", "@"})) {
    fail(ErrorCode::kInvalidArgument,
         "the option '{}' reads files that the cache key would not cover: pass them as headers, or "
         "give their folder with the command's own -I or in the C API's include_dirs",
         option);
  }
  if (starts_with_any({"-fplugin", "-fpass-plugin", "--hipspv-pass-plugin", "-load", "--load"})) {
    fail(ErrorCode::kInvalidArgument,
         "the option '{}' loads a plugin, which the cache key would not cover", option);
  }
  if (starts_with_any({"-Wp,", "-Wl,", "-Xclang=", "-mllvm="})) {
    option.remove_prefix(option.find_first_of(",=") + 1);
    for (size_t end = 0; end != std::string_view::npos; option.remove_prefix(end + 1)) {
      end = option.find(',');
      validate_option(option.substr(0, end));
    }
    return;
  }
  if (starts_with_any({"--offload-arch", "--gpu-architecture", "-arch", "-mcpu"})) {
    fail(ErrorCode::kInvalidArgument, "the option '{}' names an architecture: use the target",
         option);
  }
}

}  // namespace

int levels_up(const std::string& name) {
  return static_cast<int>(std::ranges::count(std::filesystem::path(name).lexically_normal(), ".."));
}

void validate(const Request& request) {
  if (request.target.empty()) fail(ErrorCode::kInvalidArgument, "no target was given");
  size_t bytes = 0;
  const auto check_text = [&](const std::string& text, std::string_view what) {
    if (text.find('\0') != std::string::npos) {
      fail(ErrorCode::kInvalidArgument, "{} holds a zero byte: it must be UTF-8 text", what);
    }
    bytes += text.size() + 1;
  };
  check_text(request.source, "the source");
  for (const std::string& option : request.options) {
    check_text(option, "an option");
    validate_option(option);
  }
  for (const std::string& expression : request.expressions) {
    check_text(expression, "a name expression");
    if (expression.find_first_not_of(" &") == std::string::npos ||
        expression.find_first_of("\r\n") != std::string::npos) {
      fail(ErrorCode::kInvalidArgument,
           "'{}' is no name expression: give one such as 'scale<float>', on one line", expression);
    }
  }
  for (const std::string& folder : request.include_dirs) {
    if (folder.starts_with('/') || levels_up(folder) != 0) {
      fail(ErrorCode::kInvalidArgument, "the folder '{}' is not among the headers", folder);
    }
  }
  std::set<std::string_view> names;
  for (const Header& header : request.headers) {
    check_text(header.name, "a header's name");
    check_text(header.text, header.name);
    // The worker writes each header to a file of that name.
    if (!std::filesystem::path(header.name).lexically_normal().has_filename() ||
        levels_up(header.name) > kMaxLevelsUp) {
      fail(ErrorCode::kInvalidArgument, "the header name '{}' is not a file's", header.name);
    }
    if (!names.insert(header.name).second) {
      fail(ErrorCode::kInvalidArgument, "two headers are named '{}'", header.name);
    }
  }
  if (bytes > kMaxSourceBytes) {
    fail(ErrorCode::kUnsupported, "the source and headers have {} bytes; the limit is {}", bytes,
         kMaxSourceBytes);
  }
}

cache::Key content_digest(const Request& request) {
  cache::Hasher hasher;
  hasher.add(kRecipeVersion).add(request.abi_version).add(request.target);
  hasher.add(arch_of(request)).add(request.source);
  hasher.add(std::ssize(request.headers));
  for (const Header& header : request.headers) hasher.add(header.name).add(header.text);
  hasher.add(std::ssize(request.options));
  for (const std::string& option : request.options) hasher.add(option);
  // Each only if it is used, which leaves other requests the keys that they have in bundles.
  for (const std::string& folder : request.include_dirs) hasher.add("folder").add(folder);
  for (const std::string& expression : request.expressions) hasher.add("name").add(expression);
  if (request.open_includes) hasher.add("standard").add(standard_headers_digest());
  return hasher.finish();
}

cache::Key make_key(const cache::Key& content, std::string_view runtime_version) {
  return cache::Hasher().add(content).add(runtime_version).finish();
}

}  // namespace attnjit::jit
