#include "runtime/source_record.hpp"

#include <algorithm>
#include <charconv>

#include "support/error.hpp"

namespace attnjit::runtime {
namespace {

constexpr size_t kDigestDigits = 32;

// Sources need not be UTF-8, and their line ends are in the key, so a record holds only ASCII.
std::string percent_encoded(std::string_view text, bool keep_spaces = false) {
  std::string result;
  for (const char c : text) {
    const bool plain = (c > ' ' && c <= '~' && c != '%') || (c == ' ' && keep_spaces);
    result += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return result;
}

std::string percent_decoded(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<unsigned char>(text[at]);
    if (byte == '%' && at + 2 < text.size()) {
      std::from_chars(&text[at + 1], &text[at + 1] + 2, byte, 16);
      at += 2;
    }
    result += static_cast<char>(byte);
  }
  return result;
}

std::string sealed(const std::string& line) {
  return fmt::format("{} {}\n", line, cache::hash(line).hex());
}

// The line without its digest.
std::string_view unsealed(std::string_view line) {
  const std::string_view body = line.substr(0, line.rfind(' '));
  if (line.substr(body.size()) != ' ' + cache::hash(body).hex()) {
    fail(ErrorCode::kInvalidArgument,
         "the record's line '{}...' was cut short or edited: remove it, or record the job again",
         line.substr(0, 40));
  }
  return body;
}

}  // namespace

std::string source_lines(const jit::Request& request, std::set<cache::Key>& written) {
  if (!written.insert(content_digest(request)).second) return {};
  std::string texts, line = "source";
  const auto add = [&](std::string_view field, std::string_view value) {
    line += fmt::format(" {}={}", field, percent_encoded(value));
  };
  const auto add_text = [&](const std::string& text) {
    const cache::Key digest = cache::hash(text);
    if (written.insert(digest).second) texts += sealed("text " + percent_encoded(text, true));
    return digest.hex();
  };
  const std::string& arch = arch_of(request);
  add("name", request.name);
  add("target", request.target + arch.substr(std::min(arch.find(':'), arch.size())));
  add("text", add_text(request.source));
  for (const auto& [name, text] : request.headers) add("header", add_text(text) + name);
  for (const std::string& folder : request.include_dirs) add("folder", folder);
  for (const std::string& option : request.options) add("option", option);
  for (const std::string& expression : request.expressions) add("expression", expression);
  if (request.open_includes) add("standard", "1");
  return texts + sealed(line);
}

bool SourceReader::add_text(std::string_view line) {
  constexpr std::string_view kStart = "text ";
  if (!line.starts_with(kStart)) return false;
  const std::string_view body = unsealed(line);
  std::string text = percent_decoded(body.substr(std::min(kStart.size(), body.size())));
  const std::string digest = cache::hash(text).hex();
  texts_[digest] = std::move(text);
  return true;
}

jit::Request SourceReader::read(std::string_view line) const {
  jit::Request request;
  const auto text_of = [&](std::string_view value) {
    const auto found = texts_.find(value.substr(0, kDigestDigits));
    if (found != texts_.end()) return found->second;
    fail(ErrorCode::kInvalidArgument,
         "the record lacks a `text` line of the source {}: record the job again", request.name);
  };
  line = unsealed(line);
  for (size_t space = 0; (space = line.find(' ')) != std::string_view::npos;) {
    line.remove_prefix(space + 1);
    const std::string_view word = line.substr(0, line.find(' '));
    const std::string_view field = word.substr(0, word.find('='));
    const std::string value = percent_decoded(word.substr(word.find('=') + 1));
    if (field == "name") {
      request.name = value;
    } else if (field == "target") {
      request.target = value;
    } else if (field == "text") {
      request.source = text_of(value);
    } else if (field == "header") {
      std::string text = text_of(value);
      request.headers.push_back({value.substr(kDigestDigits), std::move(text)});
    } else if (field == "folder") {
      request.include_dirs.push_back(value);
    } else if (field == "option") {
      request.options.push_back(value);
    } else if (field == "expression") {
      request.expressions.push_back(value);
    } else if (field == "standard") {
      request.open_includes = true;
    } else {
      fail(ErrorCode::kInvalidArgument,
           "the record has a source with the field '{}', which a later attnjit wrote", field);
    }
  }
  return request;
}

}  // namespace attnjit::runtime
