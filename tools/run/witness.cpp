#include "run/witness.hpp"

#include <dlfcn.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "support/dynamic_library.hpp"
#include "support/error.hpp"

namespace attnjit::run {

Witness::Witness() {
  const std::string program = own_binary();
  Dl_info loader{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (dladdr(reinterpret_cast<void*>(getauxval(AT_BASE)), &loader) == 0) {
    fail(ErrorCode::kInternal, "cannot find the dynamic loader");
  }
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    fail(ErrorCode::kInternal, "cannot make a socket: {}", std::strerror(errno));
  }
  channel_ = Channel(ends[0]);
  const Channel theirs(ends[1]);
  process_ = std::make_unique<Child>([&] {
    dup2(theirs.descriptor(), STDIN_FILENO);
    return execute(loader.dli_fname, {std::string(kName), program, std::string(kName)});
  });
}

bool Witness::saw(int signal) const {
  if (process_->is_stopped()) return false;  // by SIGSTOP, which cannot be blocked
  char byte = static_cast<char>(signal);
  return channel_.write_all({&byte, 1}) && channel_.read_exactly(&byte, 1) && byte != 0;
}

int Witness::answer_questions(char* program) {
  std::memset(program, 0, std::strlen(program));
  // A scheduler signals a job's processes one after another.
  constexpr timespec kPatience{.tv_nsec = 50'000'000};
  const Channel channel(STDIN_FILENO);
  for (char byte = 0; channel.read_exactly(&byte, 1);) {
    sigset_t asked;
    sigemptyset(&asked);
    sigaddset(&asked, byte);
    byte = TEMP_FAILURE_RETRY(sigtimedwait(&asked, nullptr, &kPatience)) > 0 ? 1 : 0;
    channel.write_all({&byte, 1});
  }
  return 0;
}

}  // namespace attnjit::run
