#include "jit/protocol.hpp"

#include <cstdint>
#include <ranges>

#include "support/error.hpp"

namespace attnjit::jit {
namespace {

constexpr std::string_view kMagic = "AJW1";

[[noreturn]] void malformed_message() {
  fail(ErrorCode::kCompiler,
       "a message between attnjit and attnjit-worker is malformed; are they of the same release?");
}

class Writer {
 public:
  Writer& number(size_t value) {
    for (int shift = 0; shift < 32; shift += 8) bytes_ += static_cast<char>(value >> shift);
    return *this;
  }
  Writer& field(std::string_view text) {
    number(text.size()).bytes_ += text;
    return *this;
  }
  Writer& list(const std::vector<std::string>& texts) {
    number(texts.size());
    for (const std::string& text : texts) field(text);
    return *this;
  }
  std::string message() const {
    return std::string(kMagic) + Writer().number(bytes_.size()).bytes_ + bytes_;
  }

 private:
  std::string bytes_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  static Reader of_message(std::string_view message) {
    if (message_size(message) != message.size()) malformed_message();
    return Reader(message.substr(kMessagePrefixBytes));
  }

  std::string_view take(size_t size) {
    if (size > rest_.size()) malformed_message();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  uint32_t number() {
    uint32_t value = 0;
    for (const unsigned char byte : take(4) | std::views::reverse) value = value << 8 | byte;
    return value;
  }
  std::string field() { return std::string(take(number())); }
  std::vector<std::string> list() {
    std::vector<std::string> texts;
    for (uint32_t left = number(); left > 0; --left) texts.push_back(field());
    return texts;
  }
  bool done() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

}  // namespace

size_t message_size(std::string_view prefix) {
  Reader reader(prefix);
  if (reader.take(kMagic.size()) != kMagic) malformed_message();
  const size_t size = kMessagePrefixBytes + reader.number();
  if (size > kMaxMessageBytes) malformed_message();
  return size;
}

std::string encode_version_order() { return Writer().field("version").message(); }

std::string encode_compile_order(const Request& request) {
  Writer writer;
  writer.field("compile 2").field(request.target).field(request.arch).field(request.source);
  writer.list(request.options).list(request.include_dirs).list(request.expressions);
  for (const Header& header : request.headers) writer.field(header.name).field(header.text);
  return writer.message();
}

std::optional<Request> decode_order(std::string_view message) {
  Reader reader = Reader::of_message(message);
  const std::string kind = reader.field();
  if (kind == "version" && reader.done()) return std::nullopt;
  if (kind != "compile 2") malformed_message();
  Request request{.target = reader.field(),
                  .arch = reader.field(),
                  .source = reader.field(),
                  .options = reader.list(),
                  .include_dirs = reader.list(),
                  .expressions = reader.list()};
  while (!reader.done()) request.headers.push_back({reader.field(), reader.field()});
  return request;
}

std::string encode_reply(const Reply& reply) {
  Writer writer;
  writer.field(reply.error).field(reply.result).field(reply.log);
  for (const std::string& symbol : reply.symbols) writer.field(symbol);
  return writer.message();
}

Reply decode_reply(std::string_view message) {
  Reader reader = Reader::of_message(message);
  Reply reply{reader.field(), reader.field(), reader.field()};
  while (!reader.done()) reply.symbols.push_back(reader.field());
  return reply;
}

std::vector<std::string> worker_command(const std::string& program, const std::string& scratch,
                                        const Toolchain& toolchain) {
  std::vector<std::string> command{program, scratch,
                                   toolchain.platform == Platform::kHip ? "hip" : "cuda",
                                   toolchain.runtime, toolchain.compiler};
  command.insert(command.end(), toolchain.helpers.begin(), toolchain.helpers.end());
  return command;
}

Toolchain parse_worker_arguments(const std::vector<std::string>& arguments) {
  if (arguments.size() < 3 || (arguments[0] != "hip" && arguments[0] != "cuda"))
    malformed_message();
  return {.platform = arguments[0] == "hip" ? Platform::kHip : Platform::kCuda,
          .runtime = arguments[1],
          .compiler = arguments[2],
          .helpers = {arguments.begin() + 3, arguments.end()}};
}

}  // namespace attnjit::jit
