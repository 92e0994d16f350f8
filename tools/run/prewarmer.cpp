#include "run/prewarmer.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/env.hpp"
#include "support/log.hpp"

namespace attnjit::run {

void Prewarmer::add(const std::vector<Words>& commands) {
  waiting_.insert(waiting_.end(), commands.begin(), commands.end());
}

void Prewarmer::replace(const std::vector<Words>& commands) {
  if (std::ranges::find(commands, current_) == commands.end()) end_task();
  waiting_.assign(commands.begin(), commands.end());
}

void Prewarmer::reset() {
  replace({});
  started_.clear();
}

void Prewarmer::advance() {
  // The job is loading meanwhile, and under a CPU quota a lower priority gives it no more time.
  constexpr int kMostCompiles = 8;  // each takes memory that the job may need
  if (task_ && task_->ends_within({})) end_task();
  for (; !task_ && !waiting_.empty(); waiting_.pop_front()) {
    if (!started_.insert(waiting_.front()).second) continue;
    Words arguments = current_ = waiting_.front();
    log(LogLevel::kInfo, "in the background: attnjit {}", fmt::join(arguments, " "));
    arguments.push_back(fmt::format("--jobs={}", std::clamp(usable_cores() / 2, 1, kMostCompiles)));
    arguments.insert(arguments.end(), {"--json", "--for-job"});
    task_.emplace(arguments);
  }
}

void Prewarmer::end_task() {
  if (!task_) return;
  if (!task_->ends_within({})) {
    task_->interrupt();
  } else if (const std::string failure = task_->failure(); !failure.empty()) {
    log(LogLevel::kInfo, "the prewarm failed: {}", failure);
    // A kernel that fails is counted in the output, and a wrong job file has another status.
    if (task_->exited_with(1) && task_->output().empty()) obstacle_ = failure;
  }
  const auto result = nlohmann::json::parse(task_->output(), nullptr, /*allow_exceptions=*/false);
  if (result.is_object()) compiled_ += result.value("compiled", 0);
  task_.reset();
}

}  // namespace attnjit::run
