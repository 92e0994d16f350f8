#include "jobs/inputs.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "jobs/formats.hpp"
#include "support/file.hpp"

namespace attnjit::jobs {
namespace {

namespace fs = std::filesystem;

// Reads the job files of one folder that the user named.
class FolderReader {
 public:
  FolderReader(fs::path root, Reading& reading) : root_(std::move(root)), reading_(reading) {}

  void read() && {
    // A link to a folder above would lead out of this one, and back into it.
    std::error_code error;
    for (fs::path above = fs::canonical(root_, error); above.has_relative_path();) {
      is_new(above = above.parent_path());
    }
    is_new(root_);
    std::vector<fs::path> folders = read_files({}, /*only_json=*/false);
    const bool as_protenix = !options_.recursive && is_for(TokenRule::kProtenix);
    const bool recursive = options_.recursive.value_or(as_protenix);
    for (size_t i = 0; i < folders.size(); ++i) {
      if (!recursive || !is_new(root_ / folders[i])) {
        skip(folders[i]);
        continue;
      }
      for (fs::path& inner : read_files(folders[i], as_protenix))
        folders.push_back(std::move(inner));
    }
    // Beside another model's jobs, alignments belong to those.
    const bool colabfold =
        is_for(TokenRule::kResidues) ||
        (options_.rules.empty() && !any_job([](auto model) { return model.has_value(); }));
    for (const std::string& path : alignments_) colabfold ? read_file(path) : skip(path);
    report(!recursive && !folders.empty() ? "; --recursive searches its subfolders" : "");
  }

 private:
  template <typename Predicate>
  bool any_job(Predicate holds) const {
    return std::ranges::any_of(inputs_.jobs.begin() + first_job_, inputs_.jobs.end(), holds,
                               &CountedJob::model);
  }

  // By the user's word, or else by the jobs so far.
  bool is_for(TokenRule rule) const {
    if (!options_.rules.empty()) return std::ranges::count(options_.rules, rule) > 0;
    return any_job([&](auto model) { return model == rule; });
  }

  bool is_new(const fs::path& folder) {
    const auto status = file_status(folder);
    return status && visited_.insert(status->identity).second;
  }

  // Paths are relative to the root. Returns the subfolders.
  std::vector<fs::path> read_files(const fs::path& folder, bool only_json) {
    std::error_code error;
    std::vector<std::string> names;
    for (fs::directory_iterator it(root_ / folder, error), end; !error && it != end;
         it.increment(error)) {
      std::string name = it->path().filename().string();
      if (!name.starts_with('.')) names.push_back(std::move(name));
    }
    if (error) {
      const std::string message =
          fmt::format("{}: cannot list the folder: {}",
                      source_name(folder.empty() ? root_ : root_ / folder), error.message());
      if (folder.empty()) throw Error(ErrorCode::kInvalidArgument, message);
      inputs_.warnings.push_back(message);
    }
    std::ranges::sort(names);
    std::vector<fs::path> subfolders;
    for (const std::string& name : names) {
      const fs::path path = folder / name;
      const fs::file_status status = fs::status(root_ / path, error);
      const auto syntax = syntax_by_name(path);
      if (fs::is_directory(status)) {
        subfolders.push_back(path);
      } else if (!fs::is_regular_file(status) || !syntax ||
                 (only_json && syntax != Syntax::kJson)) {
        skip(path);
      } else if (syntax == Syntax::kA3m) {
        alignments_.push_back(path.string());
      } else {
        read_file(path);
      }
    }
    return subfolders;
  }

  void read_file(const fs::path& path) {
    const bool read_before = std::exchange(any_read_, true);  // a broken job counts too
    reading_.attempt([&] {
      try {
        read_job_file(root_ / path, /*in_folder=*/true, reading_);
      } catch (const NotAJob& other) {
        if (other.ambiguous) inputs_.warnings.emplace_back(other.what());
        any_read_ = read_before;
        skip(path);
      }
    });
  }

  // Keeps the first few in the order of their names.
  void skip(const fs::path& path) {
    constexpr size_t kShown = 5;
    ++skipped_;
    shown_.insert(source_name(path == "-" ? "./-" : path));
    if (shown_.size() > kShown) shown_.erase(std::prev(shown_.end()));
  }

  void report(std::string_view hint) {
    const std::string name = source_name(root_);
    std::string list = fmt::to_string(fmt::join(shown_, ", "));
    if (skipped_ > shown_.size()) list += fmt::format(", and {} more", skipped_ - shown_.size());
    if (!any_read_) {
      const std::string cause = inputs_.warnings.empty() ? "" : '\n' + inputs_.warnings.back();
      fail_at({name}, "the folder has no job files{}{}{}{}", list.empty() ? "" : " among ", list,
              hint, cause);
    }
    if (skipped_ == 0) return;
    inputs_.warnings.push_back(
        fmt::format("{}: skipped what is not a job file: {}{}", name, list, hint));
  }

  fs::path root_;
  Reading& reading_;
  const ReadOptions& options_ = reading_.options;
  Inputs& inputs_ = reading_.inputs;
  int64_t first_job_ = std::ssize(inputs_.jobs);
  std::set<std::pair<uint64_t, uint64_t>> visited_;
  std::vector<std::string> alignments_;
  std::set<std::string> shown_;
  size_t skipped_ = 0;
  bool any_read_ = false;
};

}  // namespace

Inputs read_inputs(const std::vector<std::string>& paths, const ReadOptions& options) {
  Reading reading{options};
  for (const std::string& path : paths) {
    reading.attempt([&] {
      if (path != "-" && is_folder(path)) {
        FolderReader(path, reading).read();
      } else {
        read_job_file(path, /*in_folder=*/false, reading);
      }
    });
  }
  const Inputs& inputs = reading.inputs;
  if (inputs.jobs.empty() && inputs.calls.empty() && inputs.source_lines.empty() &&
      !inputs.failures.empty()) {
    const size_t more = inputs.failures.size() - 1;
    fail(ErrorCode::kInvalidArgument, "{}{}", inputs.failures.front(),
         more == 0 ? "" : fmt::format("\nand {} more; no job could be read", more));
  }
  return std::move(reading.inputs);
}

}  // namespace attnjit::jobs
