#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit {

// One end of a two-way byte stream between a process and its child.
class Channel {
 public:
  explicit Channel(int descriptor = -1) : descriptor_(descriptor) {}
  Channel(Channel&& other) noexcept;
  Channel& operator=(Channel&& other) noexcept;
  ~Channel();

  int descriptor() const { return descriptor_; }

  // Both block, and return false once the other end has gone.
  bool read_exactly(char* bytes, size_t size) const;
  bool write_all(std::string_view bytes) const;

 private:
  int descriptor_;
};

// A spawned program, never a fork of this one. It has a process group of its own, so Ctrl-C is
// left to the host. Destruction kills it.
class ChildProcess {
 public:
  // The child finds its end of the channel with parent_channel(). Throws Error(kCompiler).
  ChildProcess(const std::vector<std::string>& command,
               const std::vector<std::string>& environment);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  enum class Outcome { kReplied, kEnded, kTimedOut, kCancelled };

  struct Exchange {
    std::string_view request;
    std::function<bool(std::string_view reply)> complete;  // empty: wait for the child to end
    std::function<bool()> cancelled;                       // polled; may be empty
    std::chrono::milliseconds timeout;
    size_t output_limit = 64 << 10;

    std::string reply;
    std::string output;  // the start of what the child wrote to stdout and stderr meanwhile
  };

  // Sends the request and gathers the reply. Never blocks past the time-out.
  Outcome exchange(Exchange& exchange);

  struct Ending {
    bool success;
    std::string description;  // "was killed by signal 11 (Segmentation fault)"
  };

  // Gives the child `grace` to end, kills it and its group if it has not, and reaps it.
  Ending finish(std::chrono::milliseconds grace);

 private:
  int pid_ = 0;
  Channel channel_;
  Channel output_;
};

// For a program started as a ChildProcess. Drops what it inherited from the host, turns off core
// dumps, and runs `on_orphaned` then exits if the parent goes, even while this thread is stuck.
Channel parent_channel(std::function<void()> on_orphaned);

// Waits for bytes or the end of the stream. False if the time passed first.
bool wait_readable(const Channel& channel, std::chrono::milliseconds timeout);

// A new private folder in the first of $TMPDIR, /tmp, /dev/shm and /var/tmp that takes a file.
// Destruction removes it. Throws Error(kCompiler) if none does.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // Whether the folder's name is one that this class gives.
  static bool is_one(const std::filesystem::path& folder);

 private:
  std::filesystem::path path_;
};

// How many forks lie between this process and the one that loaded this code.
uint32_t fork_generation();

// Marks this thread, and processes that it starts, as work that should not pre-empt other threads
// when it wakes, and leaves the host's signals to the host's threads.
void become_background_thread(const char* name);

}  // namespace attnjit
