#include "frame/command.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

namespace attnjit::cli {
namespace {

struct Entry {
  std::string_view name;
  std::string_view summary;
  void (*define)(Command&);
};

std::vector<Entry>& registry() {
  static std::vector<Entry> entries;
  return entries;
}

// The help lists the commands in the order in which a user meets them, then any others by name.
auto help_order(const Entry& entry) {
  static constexpr std::string_view kFirst[] = {
      "prewarm", "bundle", "cache", "doctor", "selftest", "bench", "tune", "inspect", "compile"};
  return std::pair(std::ranges::find(kFirst, entry.name), entry.name);
}

void add_common_options(Command& command, Context& context) {
  command.option("--cache-dir", "DIR", &context.cache_dir,
                 "The cache (default: $ATTNJIT_CACHE_DIR, else $XDG_CACHE_HOME/attnjit)");
  command.flag("--json", &context.json, "Print the result as JSON");
  for (Command& subcommand : command.subcommands) add_common_options(subcommand, context);
}

}  // namespace

Option& Option::required() {
  is_required = true;
  return *this;
}

Option& Option::comma_list() {
  splits_at_commas = true;
  return *this;
}

Option& Option::range(int64_t low, int64_t high) {
  lowest = low;
  highest = high;
  return *this;
}

Option& Option::choices(std::vector<std::string> words) {
  only_suggestions = true;
  return suggest(std::move(words));
}

Option& Option::suggest(std::vector<std::string> words) {
  suggestions = std::move(words);
  return *this;
}

Command& Command::subcommand(std::string name, std::string summary) {
  return subcommands.emplace_back(Command{std::move(name), std::move(summary)});
}

Option& Command::option(std::string names, std::string value_name, Option::Value value,
                        std::string help) {
  return options.emplace_back(
      Option{std::move(names), std::move(value_name), std::move(help), value});
}

Option& Command::flag(std::string names, bool* value, std::string help) {
  return option(std::move(names), "", value, std::move(help));
}

Option& Command::argument(std::string name, Option::Value value, std::string help) {
  return option(std::move(name), "", value, std::move(help));
}

Registration::Registration(const char* name, const char* summary, void (*define)(Command&)) {
  registry().push_back({name, summary, define});
}

Command make_program(Context& context) {
  Command program{"attnjit", "Attention kernels, compiled at run time and cached"};
  program.examples = {"attnjit prewarm query.json --arch gfx942",
                      "attnjit bundle export kernels.bundle", "attnjit doctor"};
  std::ranges::sort(registry(), {}, help_order);
  for (const Entry& entry : registry()) {
    entry.define(program.subcommand(std::string(entry.name), std::string(entry.summary)));
  }
  add_common_options(program, context);
  return program;
}

}  // namespace attnjit::cli
