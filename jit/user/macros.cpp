#include "jit/user/macros.hpp"

#include <fnmatch.h>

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

std::vector<std::string_view> words_in(std::string_view text) {
  std::vector<std::string_view> words;
  for (size_t length = 0; !text.empty(); text.remove_prefix(std::max<size_t>(length, 1))) {
    length = word_length(text);
    if (length > 0) words.push_back(text.substr(0, length));
  }
  return words;
}

// Pasting may make a longer word of this one.
bool starts_any(std::string_view word, const Words& words) {
  const auto next = words.lower_bound(word);
  return next != words.end() && next->starts_with(word);
}

// Past a name and the brackets that follow it.
template <typename Iterator>
Iterator end_of_use(Iterator name, Iterator end) {
  Iterator token = name + 1;
  for (int depth = 0; token != end && (depth > 0 || token->text == "("); ++token) {
    depth += (token->text == "(") - (token->text == ")");
  }
  return token;
}

template <typename Iterator>
bool may_lead(Iterator first, Iterator last, const Words& leads) {
  return std::any_of(first, last,
                     [&](const Token& token) { return starts_any(token.text, leads); });
}

// Expands under one choice of definitions after another.
class Expander {
 public:
  explicit Expander(const Macros& macros) : macros_(macros) {}

  // Adds what the tokens expand to under each choice. With `leads`, see expansions_toward().
  void expand_all(const Tokens& tokens, const Words* leads, Expansions& results) {
    for (int choice = 0; choice < kMaxChoices; ++choice) {
      results.texts.insert(text_of(expand(tokens, leads)));
      results.complete &= steps_left_ > 0;
      if (!next_choice()) return;
    }
    results.complete = false;
  }

  Tokens expand(const Tokens& input, const Words* leads = nullptr) {
    Tokens output, ahead(input.rbegin(), input.rend());
    while (!ahead.empty() && --steps_left_ > 0) {
      const auto macro = macros_.find(ahead.back().text);
      const bool wanted =
          macro != macros_.end() &&
          (leads == nullptr ||
           may_lead(ahead.rbegin(), end_of_use(ahead.rbegin(), ahead.rend()), *leads));
      Token token = std::move(ahead.back());
      ahead.pop_back();
      const bool visible = wanted && std::ranges::count(token.hidden, token.text) == 0;
      const std::string* definition = visible ? chosen(macro->second) : nullptr;
      // Undefined, it would lead nowhere, and the rest would be expanded all over again.
      if (visible && definition == nullptr && leads != nullptr) return {};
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

  // A name that one of the compiler's macros was pasted into may turn out to be any that fits.
  void guess_name(std::string& name) {
    const auto pattern = with_any_numbers(name);
    if (!pattern) return;
    const auto [guesses, is_new] = guesses_.try_emplace(name);
    for (auto macro = macros_.begin(); is_new && macro != macros_.end(); ++macro) {
      if (fnmatch(pattern->c_str(), macro->first.c_str(), 0) != 0) continue;
      guesses->second.push_back(macro->first);
    }
    if (const std::string* guess = chosen(guesses->second)) name = *guess;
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
      if (joins) {
        result.back().text += part.front().text.substr(0, kMaxPastedBytes);
        if (following != "##") guess_name(result.back().text);
      }
      result.insert(result.end(), part.begin() + joins, part.end());
    }
    if (std::ssize(result) >= steps_left_) steps_left_ = 0;
    return result;
  }

  const Macros& macros_;
  std::map<std::string, std::vector<std::string>> guesses_;
  std::vector<Choice> choices_;
  int steps_left_ = kMaxSteps;
};

}  // namespace

Expansions expansions(std::string_view text, const Macros& macros) {
  Expansions results;
  Expander(macros).expand_all(tokens_of(text), nullptr, results);
  return results;
}

Words words_that_lead_to(Words words, const Macros& macros) {
  const auto mentions_one = [&](std::string_view text) {
    const size_t body = text.starts_with('(') ? std::min(text.find(')'), text.size()) : 0;
    const std::vector<std::string_view> parameters = words_in(text.substr(0, body));
    return std::ranges::any_of(words_in(text.substr(body)), [&](std::string_view word) {
      return starts_any(word, words) && std::ranges::count(parameters, word) == 0;
    });
  };
  for (size_t known = 0; known != words.size();) {
    known = words.size();
    for (const auto& [name, definitions] : macros) {
      if (!words.contains(name) && std::ranges::any_of(definitions, mentions_one))
        words.insert(name);
    }
  }
  return words;
}

Words macros_that_name(const Words& words, const Macros& macros) {
  Words found;
  const auto names_one = [&](std::string_view definition) {
    return std::ranges::any_of(words_in(definition), [&](std::string_view word) {
      return words.contains(word) || found.contains(word);
    });
  };
  for (bool grew = true; std::exchange(grew, false);) {
    for (const auto& [name, definitions] : macros) {
      if (found.contains(name) || !std::ranges::any_of(definitions, names_one)) continue;
      found.insert(name);
      grew = true;
    }
  }
  return found;
}

std::vector<std::string> uses_of(const Words& names, std::string_view code) {
  std::vector<std::string> uses;
  const auto is_there = [&](const std::string& name) { return code.find(name) != code.npos; };
  if (std::ranges::none_of(names, is_there)) return uses;
  const Tokens tokens = tokens_of(code);
  for (auto token = tokens.begin(); token != tokens.end(); ++token) {
    if (!names.contains(token->text)) continue;
    uses.push_back(text_of({token, end_of_use(token, tokens.end())}));
  }
  return uses;
}

Expansions expansions_toward(const Words& leads, std::string_view condition, const Macros& macros) {
  Expansions results;
  const Tokens tokens = tokens_of(condition);
  // One use at a time, so that their choices do not multiply.
  for (auto name = tokens.begin(); name != tokens.end();) {
    const auto end = macros.contains(name->text) ? end_of_use(name, tokens.end()) : name + 1;
    if (macros.contains(name->text) && may_lead(name, end, leads)) {
      Expander(macros).expand_all({name, end}, &leads, results);
    }
    name = end;
  }
  return results;
}

std::optional<std::string> with_any_numbers(std::string_view text) {
  std::string pattern;
  bool found = false;
  while (!text.empty()) {
    const bool own = text.starts_with("__") || text.starts_with("HIP") || text.starts_with("CUDA");
    // In "name___LINE__", the macro starts at the second underscore.
    if (own && !text.starts_with("___")) {
      found = true;
      pattern += "[0-9]*";
      text.remove_prefix(word_length(text));
      continue;
    }
    if (std::string_view("*?[\\").find(text[0]) != std::string_view::npos) pattern += '\\';
    pattern += text[0];
    text.remove_prefix(1);
  }
  return found ? std::optional(pattern) : std::nullopt;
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
