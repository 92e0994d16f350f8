// Feeds the events of nlohmann_json and yaml-cpp to a DocumentBuilder.
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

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
  JsonEvents(DocumentBuilder& builder, LineCountingBuffer& buffer, std::string_view source)
      : builder_(builder), buffer_(buffer), source_(source) {}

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

  bool parse_error(size_t, const std::string& token,
                   const nlohmann::json::exception& error) override {
    // The library's message has a prefix of its own and may quote a whole sequence.
    std::string_view cause = error.what();
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == std::string_view::npos ? cause.find("] ") + 2 : dash + 3);
    const size_t last_read = cause.find("; last read");
    const std::string_view tail =
        std::string_view(token).substr(token.size() - std::min<size_t>(token.size(), 20));
    fail_at({source_, buffer_.line()}, "not valid JSON: {}{}",
            cause.substr(0, std::min<size_t>(last_read, 200)),
            last_read == std::string_view::npos ? "" : ", at " + quote(tail));
  }

 private:
  bool add(Kind kind, std::string scalar = {}) {
    builder_.add(kind, buffer_.line(), std::move(scalar));
    return true;
  }

  DocumentBuilder& builder_;
  LineCountingBuffer& buffer_;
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

}  // namespace

Document Document::from_json(std::string_view text, std::string_view source) {
  DocumentBuilder builder(source);
  LineCountingBuffer buffer(text);
  std::istream stream(&buffer);
  JsonEvents events(builder, buffer, source);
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
  std::istringstream stream{std::string(text)};
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(events)) {
    }
  } catch (const YAML::Exception& error) {
    fail_at({source, error.mark.line + 1}, "not valid YAML: {}", error.msg);
  }
  return builder.finish();
}

}  // namespace attnjit::jobs
