#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>
#include <set>

#include "jit/request.hpp"
#include "runtime/variant_table.hpp"

namespace attnjit::runtime {

// Appends each signature and each source of its own that a job uses to a file that `attnjit
// prewarm` accepts. Every line is written at once and whole, so processes can share the file and a
// killed job loses nothing.
class Recorder {
 public:
  explicit Recorder(const std::filesystem::path& file) : file_(file) {}

  // Takes no lock for a signature that it has seen. A file that cannot be written is one warning.
  void note(const templates::Signature& signature);

  void note(const jit::Request& user_request);

 private:
  struct Seen {};

  void append(std::string_view lines);

  const std::filesystem::path file_;
  VariantTable<Seen> seen_;
  std::atomic<bool> failed_ = false;
  std::mutex sources_mutex_;
  std::set<cache::Key> sources_written_;
};

}  // namespace attnjit::runtime
