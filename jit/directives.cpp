#include "jit/directives.hpp"

#include <algorithm>

namespace attnjit::jit {
namespace {

constexpr std::string_view kBlanks = " \t\v\f";

void skip_blanks(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
}

std::string_view take_word(std::string_view& text) {
  skip_blanks(text);
  const std::string_view word = text.substr(0, word_length(text));
  text.remove_prefix(word.size());
  return word;
}

// With '\n' alone for a line's end, and continued lines joined.
std::string spliced(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::string result;
  result.reserve(text.size());
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r' && text[at] != '\n') {
      result += text[at];
      continue;
    }
    const bool continued = at > 0 && text[at - 1] == '\\';
    if (text.substr(at, 2) == "\r\n") ++at;
    continued ? result.pop_back() : result.push_back('\n');
  }
  return result;
}

// Removes the first line from `text`, and gives it without its comments.
std::string take_code_line(std::string_view& text) {
  std::string line;
  while (!text.empty() && text[0] != '\n') {
    size_t length = 0;
    if (text.starts_with("//")) {
      length = text.find('\n');
    } else if (text.starts_with("/*")) {
      length = std::min(text.find("*/", 2), text.size()) + 2;
      line += ' ';
    } else {
      length = std::max<size_t>(literal_length(text), 1);
      length = text.find_first_of("\n/\"'", length);
      line += text.substr(0, length);
    }
    text.remove_prefix(std::min(length, text.size()));
  }
  if (!text.empty()) text.remove_prefix(1);
  return line;
}

void add_probes(std::string_view line, std::vector<Include>& includes) {
  for (size_t at = 0; (at = line.find("__has_include")) != std::string_view::npos;) {
    line.remove_prefix(at);
    const bool next = take_word(line).ends_with("_next");
    skip_blanks(line);
    if (!line.starts_with('(')) continue;
    size_t end = 1;
    for (int depth = 1; end < line.size(); ++end) {
      depth += (line[end] == '(') - (line[end] == ')');
      if (depth == 0) break;
    }
    std::string_view operand = line.substr(1, end - 1);
    skip_blanks(operand);
    includes.push_back({std::string(operand), next, /*probe=*/true});
    line.remove_prefix(end);
  }
}

}  // namespace

std::vector<Include> Directives::read(std::string_view text) {
  std::vector<Include> includes;
  const std::string joined = spliced(text);
  for (std::string_view rest = joined; !rest.empty();) {
    const std::string code = take_code_line(rest);
    std::string_view line = code;
    skip_blanks(line);
    if (!line.starts_with('#')) continue;
    line.remove_prefix(1);
    const std::string_view directive = take_word(line);
    skip_blanks(line);
    if (directive == "include" || directive == "include_next" || directive == "import") {
      includes.push_back({std::string(line), directive == "include_next"});
    } else {
      if (directive == "define") define(line);
      add_probes(line, includes);
    }
  }
  return includes;
}

void Directives::define(std::string_view definition) {
  std::vector<std::string>& known = macros_[std::string(take_word(definition))];
  if (std::ranges::find(known, definition) == known.end()) known.emplace_back(definition);
}

std::set<std::string> Directives::spellings(const Include& include) const {
  std::set<std::string> found;
  for (const std::string& text :
       include.computed() ? expansions(include.operand, macros_) : std::set{include.operand}) {
    if (!text.starts_with('"') && !text.starts_with('<')) continue;
    const size_t end = text.find(text[0] == '<' ? '>' : '"', 1);
    if (end != std::string::npos && end > 1) found.insert(text.substr(0, end + 1));
  }
  return found;
}

}  // namespace attnjit::jit
