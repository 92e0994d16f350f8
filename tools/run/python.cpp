#include "run/python.hpp"

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "support/dynamic_library.hpp"
#include "support/env.hpp"
#include "support/file.hpp"

namespace attnjit::run {
namespace {

// Its fields end in a zero byte, since arguments and paths need not be UTF-8.
Notice parse_notice(const std::string& bytes) {
  std::istringstream stream(bytes);
  const auto next = [&](std::string& field) { return !std::getline(stream, field, '\0').fail(); };
  Notice notice;
  std::string field;
  next(notice.invocation.model);
  next(field);
  notice.invocation.folder = field;
  while (next(field) && !field.empty()) next(notice.toolchain[field]);
  while (next(field)) notice.invocation.arguments.push_back(field);
  return notice;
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

void Mailbox::export_to_children() const {
  setenv("ATTNJIT_PATCH", "1", 1);
  setenv("_ATTNJIT_MAILBOX", folder_.path().c_str(), 1);
  if (const auto startup = startup_folder()) {
    const auto others = get_env("PYTHONPATH");
    setenv("PYTHONPATH", (startup->native() + (others ? ':' + *others : "")).c_str(), 1);
  }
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
  if (!file_status(file)) return {};
  const auto total = nlohmann::json::parse(read_file(file));
  return {total.at("checks"), total.at("check_failed"), total.at("calls") > 0, total.at("summary")};
}

}  // namespace attnjit::run
