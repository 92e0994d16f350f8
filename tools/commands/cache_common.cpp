#include "cache_common.hpp"

#include <algorithm>
#include <tuple>

#include "frame/output.hpp"
#include "prewarm/selection.hpp"
#include "templates/target.hpp"

namespace attnjit::cli {
namespace {

cache::Stores open(const Context& context, bool must_store, const cache::Warn& on_repair = {}) {
  cache::Options options = cache_options(context);
  options.must_store = must_store;
  cache::Stores stores = cache::open_stores(options, on_repair ? on_repair : options.warn);
  if (!stores.fallback.empty()) print_warning(stores.fallback);
  if (!must_store && !stores.unreadable.empty()) fail(ErrorCode::kStorage, "{}", stores.unreadable);
  return stores;
}

// `attnjit compile` stores code for targets that have no attention kernels, so those pass too.
std::string canonical_target(const std::string& name) {
  try {
    return std::string(templates::find_target(name).name);
  } catch (const Error&) {
    if (!name.starts_with("gfx") && !name.starts_with("sm_")) throw;
    return name.substr(0, name.find(':'));
  }
}

std::string format_age(std::int64_t used) {
  const std::int64_t minutes =
      (cache::now() - std::clamp<std::int64_t>(used, 0, cache::now())) / 60'000'000;
  if (minutes <= 0) return "just now";
  if (minutes < 120) return fmt::format("{} min ago", minutes);
  if (minutes < 48 * 60) return fmt::format("{} h ago", minutes / 60);
  return fmt::format("{} days ago", minutes / (24 * 60));
}

auto listing_order(const cache::Record& record) {
  const cache::Description& description = record.description;
  return std::tie(description.target, description.runtime, description.name, record.key);
}

}  // namespace

cache::Options cache_options(const Context& context) {
  auto options = cache::Options::from_environment(print_warning);
  if (!context.cache_dir.empty()) options.directory = user_path(context.cache_dir);
  return options;
}

cache::Stores open_to_read(const Context& context, const cache::Warn& on_repair) {
  return open(context, false, on_repair);
}
cache::Stores open_to_change(const Context& context) { return open(context, true); }

void SelectionOptions::add_to(CLI::App& command, bool with_names) {
  add_list(command, "--arch", "TARGET", targets, "Only entries for these targets");
  add_list(command, "--runtime", "VERSION", runtimes,
           "Only entries for these runtime versions, such as 6.3 or 'NVRTC 13.0'");
  if (!with_names) return;
  add_value(command, "--name", "TEXT", names,
            "Only entries with this in their name; * is any text");
}

fleet::Selection SelectionOptions::selection() const {
  fleet::Selection selection{.runtimes = runtimes, .names = names};
  for (const std::string& target : targets) selection.targets.push_back(canonical_target(target));
  return selection;
}

std::vector<std::string> Node::targets() {
  // No kernel can be for a GPU that is not supported.
  return prewarm::names_of(prewarm::choose_targets({}, [](std::string_view) {}));
}

const std::string& Node::runtime(const std::string& target) {
  const jit::Platform platform = jit::platform_of(target);
  const auto [place, is_new] = runtimes_.try_emplace(platform);
  if (!is_new) return place->second;
  if (!jit_) {
    // It is asked in the middle of transactions, so it must stay out of the store.
    auto options = jit::Options::from_environment();
    options.cache = {};
    jit_.emplace(std::move(options));
  }
  std::string& version = place->second;
  suppress<Error>([&] { version = jit_->runtime_version(platform); });  // the node may have none
  return version;
}

Json census_json(const fleet::Census& census) {
  Json list = Json::array();
  for (const auto& [platform, counts] : census.platforms()) {
    list.push_back(Json::object({{"target", platform.first},
                                 {"runtime", platform.second},
                                 {"entries", counts.entries},
                                 {"values", counts.values},
                                 {"bytes", counts.bytes}}));
  }
  return list;
}

void print_census(const fleet::Census& census) {
  if (census.platforms().empty()) return;
  print_text("");
  Table table({"target", "runtime", "kernels", "values", "unpacked"});
  for (const auto& [platform, counts] : census.platforms()) {
    table.add({platform.first, platform.second, std::to_string(counts.entries - counts.values),
               std::to_string(counts.values), format_bytes(counts.bytes)});
  }
  table.print();
}

Json listing_json(std::vector<cache::Record> records, bool with_use) {
  std::ranges::sort(records, {}, listing_order);
  Json list = Json::array();
  for (const cache::Record& record : records) {
    const cache::Description& description = record.description;
    Json parts = Json::object();
    for (const cache::Part& part : description.parts) parts[part.label] = part.value;
    Json entry = Json::object({{"key", record.key.hex()},
                               {"kind", description.kind == cache::Kind::kValue ? "value" : "code"},
                               {"name", description.name},
                               {"target", description.target},
                               {"runtime", description.runtime},
                               {"compiler", description.compiler},
                               {"parts", parts},
                               {"bytes", record.size}});
    if (with_use) entry.update({{"imported", record.imported}, {"used", record.used / 1'000'000}});
    list.push_back(entry);
  }
  return list;
}

void print_listing(std::vector<cache::Record> records, bool with_use) {
  std::ranges::sort(records, {}, listing_order);
  std::vector<std::string> headings = {"key", "target", "runtime", "size"};
  if (with_use) headings.insert(headings.end(), {"origin", "used"});
  headings.emplace_back("name");
  Table table(headings);
  for (const cache::Record& record : records) {
    const cache::Description& description = record.description;
    std::vector<std::string> cells = {record.key.hex().substr(0, 12), description.target,
                                      description.runtime, format_bytes(record.size)};
    if (with_use) {
      cells.insert(cells.end(), {record.imported ? "imported" : "local", format_age(record.used)});
    }
    cells.push_back(description.name);
    table.add(cells);
  }
  table.print();
}

std::optional<std::int64_t> time_ago(const std::string& age) {
  if (age.empty()) return std::nullopt;
  return cache::now() - std::chrono::microseconds(cache::parse_age(age)).count();
}

}  // namespace attnjit::cli
