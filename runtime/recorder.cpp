#include "runtime/recorder.hpp"

#include <cerrno>
#include <fstream>

#include "runtime/source_record.hpp"
#include "support/interrupt.hpp"
#include "support/log.hpp"

namespace attnjit::runtime {

void Recorder::note(const templates::Signature& signature) {
  const templates::Variant key{.target = templates::targets().data(), .signature = signature};
  if (seen_.find(key) != nullptr || failed_ || !seen_.insert(key).second) return;
  append(to_string(signature) + "\n");
}

void Recorder::note(const jit::Request& user_request) {
  const std::lock_guard lock(sources_mutex_);  // a source must not get ahead of its texts
  const std::string lines = failed_ ? "" : source_lines(user_request, sources_written_);
  if (!lines.empty()) append(lines);
}

void Recorder::append(std::string_view lines) {
  const NoSigpipe guard;  // the file may be a pipe
  std::ofstream out(file_, std::ios::app | std::ios::ate);
  const char* heading = out.tellp() <= 0 ? "# attnjit record 1\n" : "";
  out << heading + std::string(lines) << std::flush;
  if (!out && !failed_.exchange(true)) {
    log(LogLevel::kWarn, "cannot record to {}: {}", file_.string(),
        std::generic_category().message(errno));
  }
}

}  // namespace attnjit::runtime
