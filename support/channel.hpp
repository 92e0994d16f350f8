#pragma once

#include <chrono>
#include <functional>
#include <string_view>

namespace attnjit {

constexpr int kChannelDescriptor = 3;  // where a child finds its end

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

// For a program started as a ChildProcess. Drops what it inherited from the host, turns off core
// dumps, and runs `on_orphaned` then exits if the parent goes, even while this thread is stuck.
Channel parent_channel(std::function<void()> on_orphaned);

// Waits for bytes or the end of the stream. False if the time passed first.
bool wait_readable(const Channel& channel, std::chrono::milliseconds timeout);

}  // namespace attnjit
