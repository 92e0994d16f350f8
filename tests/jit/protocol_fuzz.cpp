// The libFuzzer target for the worker protocol. CI runs it on seeded mutations. To fuzz by hand:
//
//   ./dev exec clang++ -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -DFMT_HEADER_ONLY -I.
//       -I.env/include tests/jit/protocol_fuzz.cpp jit/protocol.cpp -o fuzz
//   ./fuzz -max_total_time=60

#include <cstdint>
#include <cstdlib>

#include "jit/protocol.hpp"
#include "support/error.hpp"

// Bytes are refused with an Error, or else are just what the encoder makes of what they decode to.
// Gives the number of decoders that took them.
int check_protocol_message(std::string_view message) {
  using namespace attnjit::jit;
  int accepted = 0;
  try {
    const std::optional<Request> request = decode_order(message);
    if ((request ? encode_compile_order(*request) : encode_version_order()) != message) {
      std::abort();
    }
    ++accepted;
  } catch (const attnjit::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is right too
  }
  try {
    if (encode_reply(decode_reply(message)) != message) std::abort();
    ++accepted;
  } catch (const attnjit::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is right too
  }
  return accepted;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  check_protocol_message(bytes);
  // Again behind a sound prefix, which few inputs would have by chance.
  std::string framed = "AJW1";
  for (int shift = 0; shift < 32; shift += 8) framed += static_cast<char>(size >> shift);
  check_protocol_message(framed.append(bytes));
  return 0;
}
