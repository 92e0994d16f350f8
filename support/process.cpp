#include "support/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>
#include <thread>
#include <utility>

#include "support/error.hpp"

namespace attnjit {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kPollMilliseconds = 20;

std::string error_text(int number) { return std::generic_category().message(number); }

// Sockets, because a write to a closed pipe would raise SIGPIPE in the host.
std::pair<Channel, Channel> channel_pair(const std::string& program) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
    // A host that closed its standard streams would give us the numbers that the child's take.
    const Channel first(ends[0]), second(ends[1]);
    Channel ours(fcntl(ends[0], F_DUPFD_CLOEXEC, kChannelDescriptor + 1));
    Channel theirs(fcntl(ends[1], F_DUPFD_CLOEXEC, kChannelDescriptor + 1));
    if (ours.descriptor() >= 0 && theirs.descriptor() >= 0) {
      return {std::move(ours), std::move(theirs)};
    }
  }
  fail(ErrorCode::kCompiler, "cannot start {}: {}", program, error_text(errno));
}

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

enum class Received { kBytes, kNothing, kEnd };

// Appends what has arrived, and discards what is past the limit.
Received receive(const Channel& channel, std::string& into, size_t limit) {
  char buffer[32 << 10];
  const ssize_t count = recv(channel.descriptor(), buffer, sizeof buffer, MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return Received::kNothing;
  if (count <= 0) return Received::kEnd;
  into.append(buffer, std::min<size_t>(count, limit - into.size()));
  return Received::kBytes;
}

enum class ChildState { kRunning, kEnded, kReapedByHost };

// Leaves an ended child unreaped, so that its id cannot be reused before we are done with it.
ChildState state_of(int pid) {
  siginfo_t info{};
  if (waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return ChildState::kReapedByHost;
  return info.si_pid == 0 ? ChildState::kRunning : ChildState::kEnded;
}

}  // namespace

ChildProcess::ChildProcess(const std::vector<std::string>& command,
                           const std::vector<std::string>& environment) {
  auto [channel, child_channel] = channel_pair(command[0]);
  auto [output, child_output] = channel_pair(command[0]);
  const std::vector<char*> arguments = c_strings(command);
  const std::vector<char*> variables = c_strings(environment);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, child_output.descriptor(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, child_output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, child_output.descriptor(), STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&files, child_channel.descriptor(), kChannelDescriptor);

  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  const int error =
      posix_spawn(&pid_, arguments[0], &files, &attributes, arguments.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) fail(ErrorCode::kCompiler, "cannot start {}: {}", command[0], error_text(error));
  channel_ = std::move(channel);
  output_ = std::move(output);
  shutdown(output_.descriptor(), SHUT_WR);  // the child's stdin is empty
}

void ChildProcess::lower_priority() const {
  constexpr int kNicest = 19;
  setpriority(PRIO_PGRP, pid_, kNicest);  // a group's holds for all its threads
}

ChildProcess::~ChildProcess() {
  // Only describing the ending can fail, once the child is gone.
  if (pid_ != 0) suppress<std::exception>([&] { finish(0ms); });
}

ChildProcess::Outcome ChildProcess::exchange(Exchange& exchange) {
  Clock::duration time_left = exchange.timeout;
  Clock::time_point last_look = Clock::now();
  std::string_view unsent = exchange.request;
  bool channel_open = true;
  bool output_open = true;
  bool ended = false;
  for (;;) {
    if (exchange.cancelled && exchange.cancelled()) return Outcome::kCancelled;
    // A long gap means that this process was suspended, which is not the child's fault.
    const Clock::time_point now = Clock::now();
    time_left -= std::min<Clock::duration>(now - std::exchange(last_look, now), 500ms);
    if (time_left < 0s) return Outcome::kTimedOut;

    bool progress = false;
    if (!unsent.empty()) {
      const ssize_t count =
          send(channel_.descriptor(), unsent.data(), unsent.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
      if (count > 0) unsent.remove_prefix(count);
    }
    if (output_open) {
      const Received received = receive(output_, exchange.output, exchange.output_limit);
      output_open = received != Received::kEnd;
      progress |= received == Received::kBytes;
    }
    if (channel_open) {
      const Received received = receive(channel_, exchange.reply, exchange.reply.max_size());
      channel_open = received != Received::kEnd;
      progress |= received == Received::kBytes;
      if (received == Received::kBytes && exchange.complete && exchange.complete(exchange.reply)) {
        return Outcome::kReplied;
      }
    }
    if (progress) continue;
    if (ended || (!channel_open && !output_open)) return Outcome::kEnded;

    // A fork of the host can hold the child's ends open, so the streams alone do not tell.
    ended = state_of(pid_) != ChildState::kRunning;
    const short events = unsent.empty() ? POLLIN : POLLIN | POLLOUT;
    pollfd waits[] = {{channel_open ? channel_.descriptor() : -1, events, 0},
                      {output_open ? output_.descriptor() : -1, POLLIN, 0}};
    if (!ended) poll(waits, 2, kPollMilliseconds);
  }
}

ChildProcess::Ending ChildProcess::finish(std::chrono::milliseconds grace) {
  const int pid = std::exchange(pid_, 0);
  const auto deadline = Clock::now() + grace;
  while (state_of(pid) == ChildState::kRunning && Clock::now() < deadline) {
    std::this_thread::sleep_for(1ms);
  }
  if (state_of(pid) == ChildState::kReapedByHost) return {false, "ended"};
  kill(-pid, SIGKILL);
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0) return {false, "ended"};
  if (WIFSIGNALED(status)) {
    const int signal = WTERMSIG(status);
    return {false, fmt::format("was killed by signal {} ({})", signal, strsignal(signal))};
  }
  return {WEXITSTATUS(status) == 0, fmt::format("exited with status {}", WEXITSTATUS(status))};
}

}  // namespace attnjit
