#include "run/report_file.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::run {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

// One of our own streams may lead to a file that holds the job's output.
bool is_own_stream(const fs::path& path) {
  return path == "/dev/stdout" || path == "/dev/stderr" || path.parent_path() == "/dev/fd" ||
         path.parent_path() == "/proc/self/fd";
}

}  // namespace

ReportFile::ReportFile(const std::string& name) try : path_(name) {
  if (name == "-") fail(ErrorCode::kStorage, "standard output is the command's; name a file");
  if (is_folder(path_) || !path_.has_filename()) fail(ErrorCode::kStorage, "{} is a folder", name);
  const auto status = file_status(path_);
  if (status || is_own_stream(path_)) require_writable(path_);
  // write_file() writes through a link or a device, and replaces anything else.
  if (status && (!status->regular || fs::is_symlink(path_))) return;
  const fs::path folder = path_.parent_path();
  const TempFile probe(fs::is_symlink(path_) ? (folder / fs::read_symlink(path_)).parent_path()
                                             : folder);
} catch (const std::runtime_error& error) {
  fail(ErrorCode::kInvalidArgument, "--report: {}", error.what());
}

void ReportFile::write(const Outcome& outcome, int status, std::string_view version) const {
  Json report = {{"versions", Json::object()}, {"gpus", Json::array()}, {"parts", Json::object()}};
  if (!outcome.report.details.empty()) report.update(Json::parse(outcome.report.details));
  if (!report["versions"].is_object()) report["versions"] = Json::object();
  report["versions"]["attnjit"] = version;
  report["status"] = status;
  report["prewarmed"] = outcome.prewarmed;
  const std::string text = report.dump(2, ' ', /*ensure_ascii=*/true) + '\n';
  if (!is_own_stream(path_)) return write_file(path_, text);
  if (!(std::ofstream(path_, std::ios::app) << text << std::flush)) fail_errno("write", path_);
}

}  // namespace attnjit::run
