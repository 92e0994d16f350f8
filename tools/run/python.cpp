#include "run/python.hpp"

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "runtime/usage.hpp"
#include "support/dynamic_library.hpp"
#include "support/env.hpp"
#include "support/file.hpp"

namespace attnjit::run {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kMailboxVariable = "_ATTNJIT_MAILBOX";

// A process that cannot post its figures removes this file, which takes no room on a full disk.
constexpr const char* kIntact = "intact";

// Its fields end in a zero byte, since arguments and paths need not be UTF-8.
Notice parse_notice(const std::string& bytes) {
  std::istringstream stream(bytes);
  const auto next = [&](std::string& field) { return !std::getline(stream, field, '\0').fail(); };
  Notice notice;
  std::string field;
  next(notice.invocation.model);
  next(field);
  notice.invocation.folder = field;
  while (next(field) && !field.empty()) next(notice.variables[field]);
  while (next(field)) notice.invocation.arguments.push_back(field);
  return notice;
}

// Python writes a number that is not finite, such as a failed check's error, in words that JSON
// does not have.
std::string with_nulls_for_nan(std::string text) {
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (text[i] == '\\') ++i;
    if (in_string) continue;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (text.compare(i, word.size(), word) == 0) text.replace(i, word.size(), "null");
    }
  }
  return text;
}

// A field that is damaged spoils no other.
Report parse_report(const std::string& text) {
  Report report;
  const Json fields = Json::parse(with_nulls_for_nan(text), nullptr, /*allow_exceptions=*/false);
  bool damaged = !fields.is_object();
  const auto read = [&](const char* name, auto& value) {
    try {
      if (fields.contains(name) && !fields[name].is_null()) fields[name].get_to(value);
    } catch (const Json::exception&) {
      damaged = true;
    }
  };
  int64_t calls = 0, layer_calls = 0;
  read("checks", report.checks);
  read("check_failed", report.check_failed);
  read("calls", calls);
  read("layer_calls", layer_calls);
  read("summary", report.summary);
  read("strict_failure", report.strict_failure);
  report.called = calls > 0 || layer_calls > 0;
  if (fields.contains("report") && fields["report"].is_object())
    report.details = fields["report"].dump();
  // Checks without their verdict must not pass.
  if (damaged || (!report.checks.empty() && !fields.contains("check_failed"))) {
    report.loss = "the job's report is damaged";
  }
  return report;
}

}  // namespace

std::optional<std::filesystem::path> startup_folder() {
  // We are attnjit/_native/bin/attnjit in a wheel, and bin/attnjit in a build tree.
  for (const char* package : {"../..", "../python/attnjit"}) {
    const auto folder = (own_binary().parent_path() / package / "_startup").lexically_normal();
    if (file_status(folder / "_attnjit_hook.py")) return folder;
  }
  return std::nullopt;
}

void export_patch() {
  setenv("ATTNJIT_PATCH", "1", 1);
  unsetenv(kMailboxVariable);
  if (const auto startup = startup_folder()) {
    const auto others = get_env("PYTHONPATH");
    setenv("PYTHONPATH", (startup->native() + (others ? ':' + *others : "")).c_str(), 1);
  }
}

Mailbox::Mailbox() { File::create(folder_.path() / kIntact); }

void Mailbox::export_to_children() const { setenv(kMailboxVariable, folder_.path().c_str(), 1); }

std::filesystem::path Mailbox::export_usage_file() const {
  std::filesystem::path file = folder_.path() / "usage";
  File::create(file);
  setenv(runtime::kUsageVariable, file.c_str(), 1);
  return file;
}

std::vector<Notice> Mailbox::take_notices() const {
  std::vector<Notice> notices;
  std::error_code ignored;  // the job may have emptied the temporary folder
  for (const auto& entry : std::filesystem::directory_iterator(folder_.path(), ignored)) {
    if (entry.path().extension() != ".notice") continue;
    notices.push_back(parse_notice(read_file(entry.path())));
    remove_if_present(entry.path());
  }
  return notices;
}

Report Mailbox::report() const {
  const std::filesystem::path file = folder_.path() / "report.json";
  Report report;
  try {
    if (const auto status = file_status(file))
      report = parse_report(status->regular ? read_file(file) : "");
  } catch (const std::exception& error) {
    report.loss = error.what();
  }
  if (!file_status(folder_.path() / kIntact)) {
    report.loss = fmt::format("{} was removed, or a process of the job could not write to it",
                              folder_.path().string());
  }
  return report;
}

}  // namespace attnjit::run
