#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jit/request.hpp"
#include "jit/toolchain.hpp"

// What a host and its compile worker say to each other: an order, then a reply, in turn.
//
//   message = "AJW1" u32(size of the rest) field*
//   field   = u32(size) bytes                             (integers are little-endian)
//   order   = "version"
//           | "compile 2" target arch source list(option) list(include-dir) list(expression)
//             (header-name header-text)*
//   list(x) = u32(count) x*
//   reply   = error result log symbol*
//
// The decoders throw Error(kCompiler) for anything else.
namespace attnjit::jit {

constexpr size_t kMessagePrefixBytes = 8;
constexpr size_t kMaxMessageBytes = 256 << 20;
constexpr size_t kMaxLogBytes = 64 << 10;

struct Reply {
  std::string error;  // empty on success
  std::string result;
  std::string log;
  std::vector<std::string> symbols;  // one for each of the request's expressions
  bool crashed = false;              // never sent: the worker ended in place of replying
};

std::string encode_version_order();
std::string encode_compile_order(const Request& request);
std::optional<Request> decode_order(std::string_view message);  // nothing for the version order

std::string encode_reply(const Reply& reply);
Reply decode_reply(std::string_view message);

// The size of the whole message, from its first kMessagePrefixBytes.
size_t message_size(std::string_view prefix);

// A worker serves one toolchain, which its arguments name.
std::vector<std::string> worker_command(const std::string& program, const std::string& scratch,
                                        const Toolchain& toolchain);
Toolchain parse_worker_arguments(const std::vector<std::string>& arguments);  // after `scratch`

}  // namespace attnjit::jit
