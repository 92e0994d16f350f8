#include "support/channel.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>
#include <vector>

#include "support/error.hpp"

namespace attnjit {

using namespace std::chrono_literals;

Channel::Channel(Channel&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

Channel& Channel::operator=(Channel&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

Channel::~Channel() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool Channel::read_exactly(char* bytes, size_t size) const {
  while (size > 0) {
    const ssize_t count = TEMP_FAILURE_RETRY(recv(descriptor_, bytes, size, 0));
    if (count <= 0) return false;
    bytes += count;
    size -= count;
  }
  return true;
}

bool Channel::write_all(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (count < 0) return false;
    bytes.remove_prefix(count);
  }
  return true;
}

Channel parent_channel(std::function<void()> on_orphaned) {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(kChannelDescriptor, SOL_SOCKET, SO_TYPE, &type, &size) != 0) {
    fail(ErrorCode::kInvalidArgument, "this program is started by attnjit, not by hand");
  }
  fcntl(kChannelDescriptor, F_SETFD, FD_CLOEXEC);

  // The host's files, sockets and GPU handles must not stay open on our account.
  std::vector<int> inherited;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    inherited.push_back(std::atoi(entry.path().filename().c_str()));
  }
  for (const int descriptor : inherited) {
    if (descriptor > kChannelDescriptor) close(descriptor);
  }

  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(SIGPIPE, SIG_IGN);

  // Not PR_SET_PDEATHSIG: that fires when the spawning thread ends.
  // At the process limit, the end of the channel still stops a worker that is not stuck.
  suppress<std::system_error>([&] {
    std::thread([parent = getppid(), on_orphaned = std::move(on_orphaned)] {
      while (getppid() == parent) std::this_thread::sleep_for(250ms);
      on_orphaned();
      _exit(1);
    }).detach();
  });
  return Channel(kChannelDescriptor);
}

bool wait_readable(const Channel& channel, std::chrono::milliseconds timeout) {
  pollfd wait{channel.descriptor(), POLLIN, 0};
  return poll(&wait, 1, static_cast<int>(timeout.count())) != 0;
}

}  // namespace attnjit
