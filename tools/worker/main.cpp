// attnjit-worker SCRATCH_FOLDER PLATFORM RUNTIME COMPILER [HELPER...]
//
// Compiles for the attnjit process that started it, so that a compiler's crash or hang ends here.

#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>
#include <optional>

#include "confinement.hpp"
#include "jit/compiler.hpp"
#include "support/channel.hpp"
#include "support/error.hpp"
#include "support/scratch_folder.hpp"

namespace attnjit::jit {
namespace {

// A loaded compiler holds a few hundred megabytes, which a long job should get back.
constexpr auto kIdleTime = std::chrono::seconds(60);

std::optional<std::string> read_message(const Channel& channel) {
  std::string message(kMessagePrefixBytes, '\0');
  if (!wait_readable(channel, kIdleTime) || !channel.read_exactly(message.data(), message.size())) {
    return std::nullopt;
  }
  message.resize(message_size(message));
  if (!channel.read_exactly(&message[kMessagePrefixBytes], message.size() - kMessagePrefixBytes)) {
    return std::nullopt;
  }
  return message;
}

void serve(const Channel& channel, const Toolchain& toolchain,
           const std::filesystem::path& scratch) {
  std::optional<Compiler> compiler;
  while (const auto message = read_message(channel)) {
    Reply reply;
    try {
      if (const std::optional<Request> request = decode_order(*message)) {
        if (!compiler) compiler.emplace(toolchain);
        const Confinement confinement(scratch);
        // By a relative path, which is the same in every worker and so may end up in the code.
        reply = compiler->compile(*request, "headers");
      } else {
        reply.result = query_version(toolchain);
      }
    } catch (const Error& error) {
      reply.error = error.what();
    }
    if (!channel.write_all(encode_reply(reply))) return;
  }
}

[[noreturn]] void serve_until_exit(const std::vector<std::string>& arguments) {
  umask(077);  // the compilers' files hold the user's source
  const std::filesystem::path scratch = arguments.empty() ? "" : arguments[0];
  // The parent removes the folder too, unless it was killed.
  const auto clean_up = [scratch] {
    std::error_code ignored;
    if (ScratchFolder::is_one(scratch)) std::filesystem::remove_all(scratch, ignored);
  };
  const Channel channel = parent_channel(clean_up);
  if (arguments.empty()) fail(ErrorCode::kInvalidArgument, "no arguments were given");
  serve(channel, parse_worker_arguments({arguments.begin() + 1, arguments.end()}), scratch);
  clean_up();
  std::_Exit(0);  // the compilers' destructors are slow, and some crash
}

}  // namespace
}  // namespace attnjit::jit

int main(int argc, char** argv) try {
  attnjit::jit::serve_until_exit({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "attnjit-worker: %s\n", error.what());
  return 2;
}
