// Makes Documents from the events of RapidJSON and yaml-cpp.
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/node/node.h>  // parser.h only declares Node, which clang-tidy takes for ours
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "frame/output.hpp"
#include "jobs/document.hpp"
#include "jobs/limits.hpp"

namespace attnjit::jobs {
namespace {

using Kind = Node::Kind;

// Makes a Document from a parser's events, within the limits.
class DocumentBuilder {
 public:
  explicit DocumentBuilder(std::string_view source) : source_(source) {}

  // A list or map stays open until close().
  const Node& add(Kind kind, int line, std::string scalar = {}) {
    Node& node = document_.nodes.emplace_back(Node{kind, {source_, line}, std::move(scalar)});
    count(node, static_cast<int>(open_.size()), node.where);
    attach(node);
    if (kind == Kind::kList || kind == Kind::kMap) open_.push_back(&node);
    return node;
  }

  void close() { open_.pop_back(); }

  void add_alias(const Node& target, int line) {
    const Location where{source_, line};
    if (++aliases_ > kMaxAliases) fail_at(where, "over the limit of {} aliases", kMaxAliases);
    if (std::ranges::find(open_, &target) != open_.end()) {
      fail_at(where, "this alias refers to a value that holds it");
    }
    count(target, static_cast<int>(open_.size()), where);
    attach(target);
  }

  Document finish() {
    if (document_.nodes.empty()) add(Kind::kNull, 1);
    return std::move(document_);
  }

 private:
  void attach(const Node& node) {
    if (!open_.empty()) {
      open_.back()->children.push_back(&node);
    } else if (&node != &document_.root() && node.kind != Kind::kNull) {
      fail_at(node.where, "a second document begins here; give each job a file of its own");
    }
  }

  // Counts an alias as if it were written out, which bounds the work of whoever reads the tree.
  void count(const Node& node, int depth, const Location& where) {
    if (depth > kMaxNesting) fail_at(where, "nested deeper than the limit of {}", kMaxNesting);
    const std::string_view cause = aliases_ > 0 ? "its aliases take the file" : "the file is";
    if (++values_ > kMaxValues) fail_at(where, "{} over the limit of {} values", cause, kMaxValues);
    bytes_ += std::ssize(node.scalar);
    if (bytes_ > kMaxFileBytes) {
      fail_at(where, "{} over the limit of {}", cause, cli::format_bytes(kMaxFileBytes));
    }
    for (const Node* child : node.children) count(*child, depth + 1, where);
  }

  std::string_view source_;
  Document document_;
  std::vector<Node*> open_;
  int64_t values_ = 0;
  int64_t bytes_ = 0;
  int aliases_ = 0;
};

// The line that holds byte `at`, from a little before that byte.
std::string_view line_around(std::string_view text, size_t at) {
  constexpr size_t kLead = 24;
  const size_t line_start = text.substr(0, at).rfind('\n') + 1;
  const size_t begin = std::max(line_start, at - std::min(at, kLead));
  return text.substr(begin, text.find('\n', at) - begin);
}

// Unlike nlohmann_json, RapidJSON gives positions, and takes strings that are not UTF-8.
class JsonEvents : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonEvents> {
 public:
  JsonEvents(DocumentBuilder& builder, std::string_view text)
      : builder_(builder), text_(text), stream_(text.data(), text.size()) {}

  rapidjson::ParseResult parse() {
    constexpr unsigned kFlags =
        rapidjson::kParseCommentsFlag | rapidjson::kParseNumbersAsStringsFlag;
    return rapidjson::Reader().Parse<kFlags>(stream_, *this);
  }

  int line_at(size_t at) {
    for (; counted_ < at; ++counted_) line_ += text_[counted_] == '\n';
    return line_;
  }

  bool Null() { return add(Kind::kNull); }
  bool Bool(bool value) { return add(Kind::kScalar, value ? "true" : "false"); }
  bool String(const char* text, unsigned size, bool) { return add(Kind::kScalar, {text, size}); }
  bool StartObject() { return add(Kind::kMap); }
  bool StartArray() { return add(Kind::kList); }
  bool EndObject(unsigned size) { return EndArray(size); }
  bool EndArray(unsigned) {
    builder_.close();
    return true;
  }

 private:
  bool add(Kind kind, std::string scalar = {}) {
    builder_.add(kind, line_at(stream_.Tell()), std::move(scalar));
    return true;
  }

  DocumentBuilder& builder_;
  std::string_view text_;
  rapidjson::MemoryStream stream_;
  size_t counted_ = 0;
  int line_ = 1;
};

class YamlEvents final : public YAML::EventHandler {
 public:
  explicit YamlEvents(DocumentBuilder& builder) : builder_(builder) {}

  void OnDocumentStart(const YAML::Mark& mark) override {
    // yaml-cpp does not consume a stray comma between documents, and would report them for ever.
    if (std::exchange(document_start_, mark.pos) == mark.pos) {
      throw YAML::ParserException(mark, "unexpected character");
    }
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add(Kind::kNull, mark, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    builder_.add_alias(*anchors_.at(anchor), mark.line + 1);
  }
  void OnScalar(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                const std::string& value) override {
    add(Kind::kScalar, mark, anchor, value);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    add(Kind::kList, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    add(Kind::kMap, mark, anchor);
  }
  void OnSequenceEnd() override { builder_.close(); }
  void OnMapEnd() override { builder_.close(); }

 private:
  void add(Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor, std::string scalar = {}) {
    anchors_[anchor] = &builder_.add(kind, mark.line + 1, std::move(scalar));
  }

  DocumentBuilder& builder_;
  std::map<YAML::anchor_t, const Node*> anchors_;
  int document_start_ = -1;
};

// Text that was copied from a web page has no-break spaces, which YAML takes for letters. One that
// follows a letter is part of a sequence, where Boltz counts it.
std::string with_plain_spaces(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  std::string plain;
  for (size_t at = 0; (at = text.find(kNoBreakSpace)) != std::string_view::npos;) {
    const bool kept = at > 0 && is_letter(text[at - 1]);
    plain.append(text.substr(0, at)).append(kept ? kNoBreakSpace : " ");
    text.remove_prefix(at + kNoBreakSpace.size());
  }
  return plain.append(text);
}

}  // namespace

Document Document::from_json(std::string_view text, std::string_view source) {
  DocumentBuilder builder(source);
  JsonEvents events(builder, text);
  const rapidjson::ParseResult result = events.parse();
  if (!result.IsError()) return builder.finish();
  const size_t at = result.Offset();
  const Location where{source, events.line_at(at)};
  if (at >= text.size()) fail_at(where, "not valid JSON: it is cut short");
  if ((text[at] == '}' || text[at] == ']') && trim(text.substr(0, at)).ends_with(',')) {
    fail_at(where, "not valid JSON: remove the comma before '{}'", text[at]);
  }
  fail_at(where, "not valid JSON near {}: {}", quote(trim(line_around(text, at))),
          rapidjson::GetParseError_En(result.Code()));
}

Document Document::from_yaml(std::string_view text, std::string_view source) {
  if (std::ssize(text) > kMaxYamlBytes) {
    fail_at({source}, "the file is over the limit of {} for YAML",
            cli::format_bytes(kMaxYamlBytes));
  }
  DocumentBuilder builder(source);
  YamlEvents events(builder);
  std::istringstream stream(with_plain_spaces(text));
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(events)) {
    }
  } catch (const YAML::Exception& error) {
    const auto lines = split(text, "\n");
    const std::string_view line =
        lines[std::clamp<int64_t>(error.mark.line, 0, std::ssize(lines) - 1)];
    const bool tab = line.find('\t') < line.find_first_not_of(" \t");
    fail_at({source, error.mark.line + 1}, "not valid YAML: {}, near {}",
            tab ? "indent with spaces, not tabs" : error.msg, quote(trim(line)));
  }
  return builder.finish();
}

}  // namespace attnjit::jobs
