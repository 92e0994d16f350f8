#include <nlohmann/json.hpp>
#include <utility>

#include "prewarm/plan.hpp"

namespace attnjit::prewarm {
namespace {

std::string as_json(const nlohmann::json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void format_jobs(const Plan& plan, const std::function<void(std::string_view)>& consume) {
  const std::string* path = nullptr;
  std::string file;
  consume("[");
  for (const jobs::CountedJob& job : plan.jobs) {
    consume(path == nullptr ? "\n    " : ",\n    ");
    if (std::exchange(path, job.file.get()) != job.file.get()) file = as_json(*job.file);
    consume(fmt::format(
        R"({{"name": {}, "tokens": {}, "length": {}, "file": {}, "exact": {}, "notes": {}}})",
        as_json(job.name), job.count.tokens, plan.lengths_of(job).front(), file,
        job.count.notes.exact, as_json(job.count.notes.lines)));
  }
  consume(plan.jobs.empty() ? "]" : "\n  ]");
}

}  // namespace attnjit::prewarm
