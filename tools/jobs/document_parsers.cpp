// Feeds the events of nlohmann_json and yaml-cpp to a DocumentBuilder.
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <istream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "frame/output.hpp"
#include "jobs/document.hpp"
#include "jobs/limits.hpp"

namespace attnjit::jobs {
namespace {

using Kind = Node::Kind;

// The line that holds byte `at`, from a little before that byte.
std::string_view line_around(std::string_view text, size_t at) {
  constexpr size_t kLead = 24;
  const size_t line_start = text.substr(0, at).rfind('\n') + 1;
  const size_t begin = std::max(line_start, at - std::min(at, kLead));
  return text.substr(begin, text.find('\n', at) - begin);
}

// nlohmann_json's events carry no position. It reads this buffer a byte at a time, though, so the
// buffer knows the line.
class LineCountingBuffer : public std::streambuf {
 public:
  explicit LineCountingBuffer(std::string_view text) : counted_(text.data()) {
    char* begin = const_cast<char*>(text.data());
    setg(begin, begin, begin + text.size());
  }

  // The last byte read is left out: after a number, it is one that the parser only peeked at.
  int line() {
    for (; counted_ + 1 < gptr(); ++counted_) line_ += *counted_ == '\n';
    return line_;
  }

 private:
  const char* counted_;
  int line_ = 1;
};

class JsonEvents final : public nlohmann::json::json_sax_t {
 public:
  JsonEvents(DocumentBuilder& builder, LineCountingBuffer& buffer, std::string_view text,
             std::string_view source)
      : builder_(builder), buffer_(buffer), text_(text), source_(source) {}

  bool null() override { return add(Kind::kNull); }
  bool boolean(bool value) override { return add(Kind::kScalar, value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return add(Kind::kScalar, std::to_string(value)); }
  bool number_unsigned(uint64_t value) override {
    return add(Kind::kScalar, std::to_string(value));
  }
  bool number_float(double, const std::string& text) override { return add(Kind::kScalar, text); }
  bool string(std::string& text) override { return add(Kind::kScalar, text); }
  bool key(std::string& text) override { return add(Kind::kScalar, text); }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return add(Kind::kMap); }
  bool start_array(size_t) override { return add(Kind::kList); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    builder_.close();
    return true;
  }

  bool parse_error(size_t bytes_read, const std::string&,
                   const nlohmann::json::exception& error) override {
    const Location where{source_, buffer_.line()};
    const size_t at = std::min(bytes_read - 1, text_.size());
    if (at < text_.size() && (text_[at] == '}' || text_[at] == ']') &&
        trim(text_.substr(0, at)).ends_with(',')) {
      fail_at(where, "not valid JSON: remove the comma before '{}'", text_[at]);
    }
    // The library's message has a prefix of its own and may quote a whole sequence.
    std::string_view cause = error.what();
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == std::string_view::npos ? cause.find("] ") + 2 : dash + 3);
    cause = cause.substr(0, std::min<size_t>(cause.find("; last read"), 200));
    if (at == text_.size()) fail_at(where, "not valid JSON: {}", cause);
    fail_at(where, "not valid JSON: {}, near {}", cause, quote(trim(line_around(text_, at))));
  }

 private:
  bool add(Kind kind, std::string scalar = {}) {
    builder_.add(kind, buffer_.line(), std::move(scalar));
    return true;
  }

  DocumentBuilder& builder_;
  LineCountingBuffer& buffer_;
  std::string_view text_;
  std::string_view source_;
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

// Text that was copied from a web page has no-break spaces, which YAML takes for letters.
std::string with_plain_spaces(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  std::string plain;
  for (size_t at; (at = text.find(kNoBreakSpace)) != std::string_view::npos;) {
    plain.append(text.substr(0, at)) += ' ';
    text.remove_prefix(at + kNoBreakSpace.size());
  }
  return plain.append(text);
}

}  // namespace

Document Document::from_json(std::string_view text, std::string_view source) {
  DocumentBuilder builder(source);
  LineCountingBuffer buffer(text);
  std::istream stream(&buffer);
  JsonEvents events(builder, buffer, text, source);
  nlohmann::json::sax_parse(stream, &events, nlohmann::json::input_format_t::json, /*strict=*/true,
                            /*ignore_comments=*/true);
  return builder.finish();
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
