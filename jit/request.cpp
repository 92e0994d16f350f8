#include "jit/request.hpp"

#include <algorithm>
#include <filesystem>

#include "support/error.hpp"

namespace attnjit::jit {
namespace {

// Changes whenever Compiler makes other code of the same request.
constexpr int kRecipeVersion = 1;

constexpr size_t kMaxSourceBytes = 32 << 20;

void validate_option(std::string_view option) {
  const auto starts_with_any = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, [&](auto prefix) { return option.starts_with(prefix); });
  };
  if (starts_with_any({"-I", "-include", "--include", "--pre-include", "-imacros", "-isystem",
                       "-iquote", "-idirafter", "@"})) {
    fail(ErrorCode::kInvalidArgument,
         "the option '{}' reads files that the cache key would not cover: pass them as headers",
         option);
  }
  if (starts_with_any({"--offload-arch", "--gpu-architecture", "-arch", "-mcpu"})) {
    fail(ErrorCode::kInvalidArgument, "the option '{}' names an architecture: use the target",
         option);
  }
}

// hiprtc writes each header to a file of that name in its temporary folder.
void validate_header_name(const std::string& name) {
  const std::filesystem::path path(name);
  if (!path.has_filename() || path.is_absolute() || std::ranges::count(path, "..") != 0) {
    fail(ErrorCode::kInvalidArgument, "the header name '{}' must be a relative path without '..'",
         name);
  }
}

}  // namespace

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
  for (const Header& header : request.headers) {
    check_text(header.name, "a header's name");
    check_text(header.text, header.name);
    validate_header_name(header.name);
    if (std::ranges::count(request.headers, header.name, &Header::name) > 1) {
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
  return hasher.finish();
}

cache::Key make_key(const cache::Key& content, std::string_view runtime_version) {
  return cache::Hasher().add(content).add(runtime_version).finish();
}

}  // namespace attnjit::jit
