#include "run/sharing.hpp"

#include "fleet/http.hpp"
#include "fleet/remote.hpp"
#include "support/file.hpp"

namespace attnjit::run {

void Sharing::start_pull() {
  // The first push makes a folder.
  const std::filesystem::path path = fleet::local_path(url_);
  if (path.empty() || file_status(path)) start({"bundle", "pull", "--for-job"}, pull_failure_);
}

void Sharing::start_push(const std::filesystem::path& usage_file) {
  if (!is_idle_within() && task_failure_ == &pull_failure_) abandon("the job ended first");
  const bool is_one_bundle = fleet::is_web_url(url_) ||
                             file_status(fleet::local_path(url_)).value_or(FileStatus{}).regular;
  if (is_one_bundle || usage_file.empty()) return;
  start({"bundle", "push", "--usage=" + usage_file.native()}, push_failure_);
}

void Sharing::start(Words arguments, std::string& failure) {
  if (url_.empty()) return;
  arguments.push_back(url_.starts_with('-') ? "./" + url_ : url_);
  task_.emplace(arguments);
  task_failure_ = &failure;
}

bool Sharing::is_idle_within(std::chrono::milliseconds patience) {
  if (task_ && task_->ends_within(patience)) abandon(task_->failure());
  return !task_;
}

void Sharing::abandon(const std::string& reason) {
  if (task_) *task_failure_ = reason;
  task_.reset();
}

std::string Sharing::warning() const {
  if (pull_failure_.empty() && push_failure_.empty()) return {};
  const char* action = push_failure_.empty()   ? "pull from"
                       : pull_failure_.empty() ? "push to"
                                               : "pull from or push to";
  return fmt::format("attnjit could not {} {}: {}", action, fleet::without_secrets(url_),
                     pull_failure_.empty() ? push_failure_ : pull_failure_);
}

}  // namespace attnjit::run
