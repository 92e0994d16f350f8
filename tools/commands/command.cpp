#include "command.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "frame/output.hpp"
#include "support/file.hpp"

namespace attnjit::cli {
namespace {

struct Entry {
  std::string name, summary;
  void (*define)(CLI::App&);
};

std::vector<Entry>& registry() {
  static std::vector<Entry> entries;
  return entries;
}

Context common_options;
std::map<const CLI::App*, std::function<int(const Context&)>> actions;

// The help lists the commands in the order in which a user meets them, then any others by name.
auto help_order(const Entry& entry) {
  static constexpr std::string_view kFirst[] = {"run",     "prewarm",  "bundle", "cache",
                                                "doctor",  "selftest", "bench",  "tune",
                                                "inspect", "compile"};
  return std::pair(std::ranges::find(kFirst, entry.name), entry.name);
}

// CLI11 would read 076 as octal.
std::string drop_leading_zeros(std::string text) {
  while (text.size() > 1 && text[0] == '0' && std::isdigit(static_cast<unsigned char>(text[1]))) {
    text.erase(0, 1);
  }
  return text;
}

// A shell leaves the ~ of --cache-dir=~/kernels alone.
std::string expand_home(const std::string& path) {
  return path.starts_with('~') ? user_path(path).native() : path;
}

// An unset shell variable must not turn a filter off, or mean the default cache.
std::string refuse_empty(const std::string& value) {
  return value.empty() ? "the value is empty" : "";
}

// CLI11 turns these into no value at all, before any check sees them: "{}", "[]" and "," are empty
// lists, and --name= takes the next argument.
void refuse_hidden_empty(const Words& arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument == "--") return;
    const std::size_t equals = argument.starts_with("--") ? argument.find('=') : argument.npos;
    const std::string value = equals == argument.npos ? argument : argument.substr(equals + 1);
    if (!argument.empty() && value.find_first_not_of("{}[],") == value.npos) {
      const bool follows_option = i > 0 && equals == argument.npos && arguments[i - 1][0] == '-';
      const std::string option = follows_option ? arguments[i - 1] + ' ' : "";
      throw CLI::ValidationError(fmt::format("'{}{}'", option, argument), refuse_empty(""));
    }
  }
}

// CLI11 would rewrite or drop some of a job's arguments, so it never sees them.
Words split_off_job(Words& arguments) {
  const auto dashes = std::ranges::find(arguments, "--");
  const auto name = std::find_if(arguments.begin(), dashes, [](const std::string& word) {
    return std::ranges::count(registry(), word, &Entry::name) > 0;
  });
  if (dashes == arguments.end() || name == dashes || *name != "run") return {};
  Words job(dashes + 1, arguments.end());
  arguments.erase(dashes, arguments.end());
  return job;
}

// Adds what all commands, and all of their options, have in common.
void complete(CLI::App& command) {
  add_value(command, "--cache-dir", "DIR", common_options.cache_dir,
            "The cache (default: $ATTNJIT_CACHE_DIR, else $XDG_CACHE_HOME/attnjit)");
  CLI::Option* json = command.add_flag("--json", common_options.json, "Print the result as JSON");
  if (command.get_name() == "run") json->group("");  // hidden: it only says why it refuses that
  command.set_version_flag("--version", "attnjit " ATTNJIT_VERSION, "Print the version and exit");
  for (CLI::Option* option : command.get_options()) {
    if (option->get_type_name().starts_with("INT")) option->transform(drop_leading_zeros);
    for (const char* path : {"DIR", "FILE", "URL"}) {
      if (option->get_option_text() == path) option->transform(expand_home);
    }
    if (option->get_expected_min() > 0) option->check(refuse_empty);
    // `--arch gfx942 job.json` has one target and one file.
    if (option->nonpositional()) option->allow_extra_args(false);
    option->option_text(option->get_option_text() + (option->get_required() ? " (required)" : " "));
  }
  command.require_subcommand(0, 1);
  for (CLI::App* subcommand : command.get_subcommands({})) complete(*subcommand);
}

std::string footer_of(const Words& examples) {
  return fmt::format("Examples:\n  {}", fmt::join(examples, "\n  "));
}

}  // namespace

Registration::Registration(const char* name, const char* summary, void (*define)(CLI::App&)) {
  registry().push_back({name, summary, define});
}

void define_action(CLI::App& command, std::function<int(const Context&)> action,
                   const Words& examples) {
  actions[&command] = std::move(action);
  command.footer(footer_of(examples));
}

CLI::Validator suggest(const Words& words) {
  return CLI::Validator(fmt::format("{{{}}}", fmt::join(words, ",")));
}

CLI::App& program() {
  static CLI::App app("Fused GPU kernels, compiled at run time and cached", "attnjit");
  return app;
}

int run_program(Words arguments) {
  CLI::App& app = program();
  app.get_formatter()->column_width(28);
#if CLI11_VERSION_MAJOR > 2 || CLI11_VERSION_MINOR >= 6
  app.get_formatter()->right_column_width(72);
  app.get_formatter()->enable_footer_formatting(false);
#endif
  std::ranges::sort(registry(), {}, help_order);
  for (const Entry& entry : registry())
    entry.define(*app.add_subcommand(entry.name, entry.summary));
  app.footer(
      footer_of({"attnjit run -- boltz predict jobs/", "attnjit prewarm query.json --arch gfx942",
                 "attnjit bundle export kernels.bundle", "attnjit doctor"}));
  complete(app);

  std::string problem;
  try {
    common_options.job = split_off_job(arguments);
    refuse_hidden_empty(arguments);
    std::ranges::reverse(arguments);  // as CLI11 takes them
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    return app.exit(request);  // --help or --version
  } catch (const CLI::ParseError& error) {
    problem = error.what();
  }
  const CLI::App* command = &app;
  std::string line = app.get_name();
  while (!command->get_subcommands().empty()) {
    command = command->get_subcommands().front();
    line += " " + command->get_name();
  }
  if (problem.empty() && actions.contains(command)) return actions[command](common_options);
  if (problem.empty()) print_status(command->help(command == &app ? "" : app.get_name()));
  print_error(problem.empty() ? "a command is required"
                              : fmt::format("{}\nSee `{} --help`.", problem, line));
  return kExitUsage;
}

void print_json(const Json& value) {
  write_result(value.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n');
}

}  // namespace attnjit::cli
