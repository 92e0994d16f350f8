#include "jit/macros.hpp"

#include <algorithm>
#include <utility>

namespace attnjit::jit {
namespace {

constexpr int kMaxChoices = 2048;
constexpr int kMaxSteps = 2048;  // of one expansion
constexpr size_t kMaxPastedBytes = 4096;

struct Token {
  std::string text;
  bool spaced = false;                   // blanks came before it
  std::vector<std::string_view> hidden;  // the macros that it came out of
};
using Tokens = std::vector<Token>;

Tokens tokens_of(std::string_view text) {
  Tokens tokens;
  for (size_t start = 0; (start = text.find_first_not_of(" \t")) != std::string_view::npos;) {
    text.remove_prefix(start);
    const size_t mark = text.starts_with("...") ? 3 : text.starts_with("##") ? 2 : 1;
    const size_t length = std::max({word_length(text), literal_length(text), mark});
    tokens.push_back({std::string(text.substr(0, length)), start > 0});
    text.remove_prefix(length);
  }
  return tokens;
}

std::string text_of(const Tokens& tokens) {
  std::string text;
  for (const Token& token : tokens) text += (token.spaced && !text.empty() ? " " : "") + token.text;
  return text;
}

// Expands under one choice of definitions after another.
class Expander {
 public:
  explicit Expander(const Macros& macros) : macros_(macros) {}

  Tokens expand(const Tokens& input) {
    Tokens output, ahead(input.rbegin(), input.rend());
    while (!ahead.empty() && --steps_left_ > 0) {
      Token token = std::move(ahead.back());
      ahead.pop_back();
      const auto macro = macros_.find(token.text);
      const bool visible =
          macro != macros_.end() && std::ranges::count(token.hidden, token.text) == 0;
      const std::string* definition = visible ? chosen(macro->second) : nullptr;
      const bool function = definition != nullptr && definition->starts_with('(');
      if (definition == nullptr || (function && (ahead.empty() || ahead.back().text != "("))) {
        output.push_back(std::move(token));
        continue;
      }
      Tokens body = tokens_of(*definition);
      const Arguments arguments = function ? take_arguments(body, ahead) : Arguments();
      body = substitute(body, arguments);
      steps_left_ -= static_cast<int>(body.size());
      token.hidden.push_back(macro->first);
      for (Token& made : body) {
        made.hidden.insert(made.hidden.end(), token.hidden.begin(), token.hidden.end());
      }
      if (!body.empty()) body.front().spaced = token.spaced;
      ahead.insert(ahead.end(), body.rbegin(), body.rend());
    }
    return output;
  }

  // Counts like an odometer, whose wheels are the macros in the order that they were met.
  bool next_choice() {
    steps_left_ = kMaxSteps;
    while (!choices_.empty() && ++choices_.back().second > choices_.back().first->size()) {
      choices_.pop_back();
    }
    return !choices_.empty();
  }

 private:
  using Arguments = std::map<std::string, Tokens>;
  using Choice = std::pair<const std::vector<std::string>*, size_t>;

  const std::string* chosen(const std::vector<std::string>& definitions) {
    auto choice = std::ranges::find(choices_, &definitions, &Choice::first);
    if (choice == choices_.end()) choice = choices_.emplace(choice, &definitions, 0);
    return choice->second < definitions.size() ? &definitions[choice->second] : nullptr;
  }

  // Removes the parameters from a definition, and the arguments from the tokens ahead.
  Arguments take_arguments(Tokens& definition, Tokens& ahead) {
    std::vector<std::string> names;
    auto token = definition.begin() + 1;
    for (; token != definition.end() && token->text != ")"; ++token) {
      if (token->text != ",") names.push_back(token->text == "..." ? "__VA_ARGS__" : token->text);
    }
    definition.erase(definition.begin(), token + (token != definition.end()));

    Arguments arguments;
    for (const std::string& name : names) arguments[name];
    ahead.pop_back();
    size_t position = 0;
    for (int depth = 1; depth > 0 && !ahead.empty(); ahead.pop_back(), --steps_left_) {
      const std::string& text = ahead.back().text;
      depth += (text == "(") - (text == ")");
      if (depth == 1 && text == "," && position + 1 < names.size()) {
        ++position;
      } else if (depth > 0 && !names.empty()) {
        arguments[names[position]].push_back(ahead.back());
      }
    }
    return arguments;
  }

  Tokens substitute(const Tokens& body, const Arguments& arguments) {
    Tokens result;
    bool pasting = false, left_is_empty = false;
    for (size_t at = 0; at < body.size() && std::ssize(result) < steps_left_; ++at) {
      if (body[at].text == "##") {
        pasting = true;
        continue;
      }
      const std::string following = at + 1 < body.size() ? body[at + 1].text : "";
      Tokens part{body[at]};
      const bool spaced = body[at].spaced;
      if (body[at].text == "#" && arguments.contains(following)) {
        part = {{'"' + text_of(arguments.at(body[++at].text)).substr(0, kMaxPastedBytes) + '"'}};
      } else if (const auto argument = arguments.find(body[at].text); argument != arguments.end()) {
        part = pasting || following == "##" ? argument->second : expand(argument->second);
      }
      const bool joins = std::exchange(pasting, false) && !left_is_empty && !result.empty();
      left_is_empty = part.empty() && !joins;
      if (part.empty()) continue;
      part.front().spaced = spaced;
      if (joins) result.back().text += part.front().text.substr(0, kMaxPastedBytes);
      result.insert(result.end(), part.begin() + joins, part.end());
    }
    return result;
  }

  const Macros& macros_;
  std::vector<Choice> choices_;
  int steps_left_ = kMaxSteps;
};

}  // namespace

std::set<std::string> expansions(std::string_view text, const Macros& macros) {
  const Tokens tokens = tokens_of(text);
  std::set<std::string> results;
  Expander expander(macros);
  for (int choice = 0; choice < kMaxChoices; ++choice) {
    results.insert(text_of(expander.expand(tokens)));
    if (!expander.next_choice()) break;
  }
  return results;
}

size_t word_length(std::string_view text) {
  const auto in_word = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  };
  return std::ranges::find_if_not(text, in_word) - text.begin();
}

size_t literal_length(std::string_view text) {
  if (!text.starts_with('"') && !text.starts_with('\'')) return 0;
  for (size_t at = 1; at < text.size() && text[at] != '\n'; at += text[at] == '\\' ? 2 : 1) {
    if (text[at] == text[0]) return at + 1;
  }
  return 0;
}

}  // namespace attnjit::jit
