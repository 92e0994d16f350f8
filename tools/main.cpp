// Parses the command line and runs one of commands/. This is the only file that includes CLI11.
#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "frame/command.hpp"
#include "frame/output.hpp"
#include "support/error.hpp"

namespace attnjit::cli {
namespace {

// CLI11 would read 076 as octal.
std::string drop_leading_zeros(std::string text) {
  while (text.size() > 1 && text[0] == '0' && std::isdigit(static_cast<unsigned char>(text[1]))) {
    text.erase(0, 1);
  }
  return text;
}

void declare(CLI::App& app, const Option& option) {
  CLI::Option* declared = std::visit(
      [&]<typename T>(T* value) {
        if constexpr (std::is_same_v<T, bool>) {
          return app.add_flag(option.names, *value, option.help);
        } else {
          CLI::Option* added = app.add_option(option.names, *value, option.help);
          if constexpr (std::is_integral_v<T>) added->transform(drop_leading_zeros);
          // `--arch gfx942 job.json` has one target and one file.
          if (!option.positional()) added->allow_extra_args(false);
          return added;
        }
      },
      option.value);
  declared->required(option.is_required);
  declared->option_text(option.value_name + (option.is_required ? " (required)" : " "));
  if (option.splits_at_commas) declared->delimiter(',');
  if (option.lowest != 0 || option.highest != 0) {
    declared->check(CLI::Range(option.lowest, option.highest));
  }
  if (option.only_suggestions) declared->check(CLI::IsMember(option.suggestions));
}

void declare(CLI::App& app, const Command& command) {
  for (const Option& option : command.options) declare(app, option);
  std::string footer = command.examples.empty() ? "" : "Examples:";
  for (const std::string& example : command.examples) footer += "\n  " + example;
  app.footer(footer);
  app.require_subcommand(0, 1);
  for (const Command& subcommand : command.subcommands) {
    declare(*app.add_subcommand(subcommand.name, subcommand.summary), subcommand);
  }
}

// Runs the innermost command on the command line.
int dispatch(const CLI::App& app, const Command& command, const Context& context) {
  for (const Command& subcommand : command.subcommands) {
    const CLI::App& parsed = *app.get_subcommand(subcommand.name);
    if (parsed.parsed()) return dispatch(parsed, subcommand, context);
  }
  if (command.action) return command.action(context);
  print_status(app.help(app.get_parent() == nullptr ? "" : "attnjit"));
  print_error("a command is required");
  return kExitUsage;
}

std::string innermost_command(const CLI::App& app) {
  const auto parsed = app.get_subcommands();
  return app.get_name() + (parsed.empty() ? "" : " " + innermost_command(*parsed.front()));
}

int run(int argc, char** argv) {
  Context context;
  const Command program = make_program(context);
  CLI::App app(program.summary, program.name);
  app.get_formatter()->column_width(28);
#if CLI11_VERSION_MAJOR > 2 || CLI11_VERSION_MINOR >= 6
  app.get_formatter()->right_column_width(72);
  app.get_formatter()->enable_footer_formatting(false);
#endif
  app.set_version_flag("--version", "attnjit " ATTNJIT_VERSION, "Print the version and exit");
  declare(app, program);

  std::vector<std::string> reversed;  // as CLI11 takes them
  for (int i = argc - 1; i > 0; --i) reversed.emplace_back(argv[i]);
  if (argc > 0 && std::filesystem::path(argv[0]).filename() == "prewarm-cache") {
    reversed.emplace_back("prewarm");
  }
  try {
    app.parse(reversed);
  } catch (const CLI::Success& request) {
    return app.exit(request);  // --help or --version
  } catch (const CLI::ParseError& error) {
    print_error(fmt::format("{}\nSee `{} --help`.", error.what(), innermost_command(app)));
    return kExitUsage;
  }
  return dispatch(app, program, context);
}

}  // namespace
}  // namespace attnjit::cli

int main(int argc, char** argv) {
  using namespace attnjit;
  try {
    const int status = cli::run(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      fail(ErrorCode::kStorage, "cannot write to standard output: {}", std::strerror(errno));
    }
    return status;
  } catch (const Error& error) {
    cli::print_error(error.what());
    const bool bad_input =
        error.code() == ErrorCode::kInvalidArgument || error.code() == ErrorCode::kUnsupported;
    return bad_input ? cli::kExitUsage : cli::kExitFailed;
  } catch (const std::exception& error) {
    cli::print_error(error.what());
    return cli::kExitFailed;
  }
}
