#include "jit/user/directives.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace attnjit::jit {
namespace {

constexpr std::string_view kBlanks = " \t\v\f";
constexpr std::string_view kProbes[] = {"__has_include", "__has_include_next", "__has_embed"};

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

void add_probes(std::string_view line, bool from_macro, std::vector<Include>& includes) {
  for (size_t at = 0; (at = line.find("__has_")) != std::string_view::npos;) {
    line.remove_prefix(at);
    const std::string_view word = take_word(line);
    const bool next = word.ends_with("_next");
    skip_blanks(line);
    if (std::ranges::count(kProbes, word) == 0 || !line.starts_with('(')) continue;
    size_t end = 1;
    for (int depth = 1; end < line.size(); ++end) {
      depth += (line[end] == '(') - (line[end] == ')');
      if (depth == 0) break;
    }
    std::string_view operand = line.substr(1, end - 1);
    skip_blanks(operand);
    includes.push_back({std::string(operand), next, /*probe=*/true, from_macro});
    line.remove_prefix(end);
  }
}

[[noreturn]] void refuse_probe(std::string_view text) {
  fail(ErrorCode::kUnsupported,
       "cannot tell which headers '{}' asks about, since its macros expand in too many ways: write "
       "__has_include with the header's plain name",
       text.substr(0, 200));
}

}  // namespace

Scan Directives::read(std::string_view text) {
  Scan scan;
  const std::string joined = spliced(text);
  for (std::string_view rest = joined; !rest.empty();) {
    const std::string code = take_code_line(rest);
    std::string_view line = code;
    skip_blanks(line);
    // NVRTC takes a probe outside a directive too.
    add_probes(line, /*from_macro=*/false, scan.includes);
    if (!line.starts_with('#') && !line.starts_with("%:")) {
      scan.code.append(line).push_back(' ');
      continue;
    }
    line.remove_prefix(line[0] == '#' ? 1 : 2);
    const std::string_view directive = take_word(line);
    skip_blanks(line);
    if (directive == "include" || directive == "include_next" || directive == "import") {
      scan.includes.push_back({std::string(line), directive == "include_next"});
    } else if (directive == "define") {
      define(line);
    } else if (directive == "if" || directive == "elif") {
      scan.conditions.emplace_back(line);
    }
  }
  return scan;
}

void Directives::define(std::string_view definition) {
  std::vector<std::string>& known = macros_[std::string(take_word(definition))];
  if (std::ranges::find(known, definition) == known.end()) known.emplace_back(definition);
  probing_words_.clear();
  probing_macros_.reset();
}

std::vector<std::string> Directives::conditions_in(std::string_view code) {
  if (!probing_macros_) {
    probing_macros_ = macros_that_name({std::begin(kProbes), std::end(kProbes)}, macros_);
  }
  return uses_of(*probing_macros_, code);
}

std::vector<Include> Directives::probes_behind_macros(std::string_view condition) {
  if (probing_words_.empty()) {
    probing_words_ = words_that_lead_to({std::begin(kProbes), std::end(kProbes)}, macros_);
  }
  const Expansions expanded = expansions_toward(probing_words_, condition, macros_);
  if (!expanded.complete) refuse_probe(condition);
  std::vector<Include> probes;
  for (const std::string& text : expanded.texts) add_probes(text, /*from_macro=*/true, probes);
  return probes;
}

std::set<std::string> Directives::spellings(const Include& include) const {
  const Expansions expanded = include.computed() ? expansions(include.operand, macros_)
                                                 : Expansions{.texts = {include.operand}};
  if (include.probe && !expanded.complete) refuse_probe(include.operand);
  std::set<std::string> found;
  for (const std::string& text : expanded.texts) {
    if (!text.starts_with('"') && !text.starts_with('<')) continue;
    const size_t end = text.find(text[0] == '<' ? '>' : '"', 1);
    if (end != std::string::npos && end > 1) found.insert(text.substr(0, end + 1));
  }
  return found;
}

}  // namespace attnjit::jit
