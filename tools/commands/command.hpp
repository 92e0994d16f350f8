#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

// What a command needs besides CLI11. Its file has one Registration at namespace scope:
//
//   const Registration kRegistration("greet", "Say hello", [](CLI::App& command) {
//     Options& options = define_action(command, run, {"attnjit greet --name world"});
//     add_value(command, "--name", "TEXT", options.name, "Whom to greet");
//   });
namespace attnjit::cli {

using Json = nlohmann::ordered_json;
using Words = std::vector<std::string>;

constexpr int kExitDone = 0;
constexpr int kExitFailed = 1;
constexpr int kExitUsage = 2;

// The options that every command takes.
struct Context {
  std::string cache_dir;  // empty for the default
  bool json = false;
  Words job;  // for `run`: all that follows --, as it was given
};

struct Registration {
  Registration(const char* name, const char* summary, void (*define)(CLI::App&));
};

// An action returns the exit status. An Error that it throws is printed, and gives kExitUsage if
// its code is kInvalidArgument or kUnsupported, else kExitFailed. `examples` are shown by --help.
void define_action(CLI::App& command, std::function<int(const Context&)> action,
                   const Words& examples);

// The same, with a place for the values of the command's options.
template <typename Options>
Options& define_action(CLI::App& command, int (*action)(const Options&, const Context&),
                       const Words& examples) {
  const auto options = std::make_shared<Options>();
  define_action(command, [=](const Context& c) { return action(*options, c); }, examples);
  return *options;
}

// An option that the help shows as "`name` `placeholder`".
CLI::Option* add_value(CLI::App& command, const char* name, const char* placeholder, auto& value,
                       const std::string& help) {
  return command.add_option(name, value, help)->option_text(placeholder);
}

// The same, for values that commas may separate.
inline CLI::Option* add_list(CLI::App& command, const char* name, const char* placeholder,
                             Words& values, const std::string& help) {
  return add_value(command, name, placeholder, values, help)->delimiter(',');
}

// Accepts any value, and has the shell offer these.
CLI::Validator suggest(const Words& words);

// Every registered command, each with the common options.
CLI::App& program();

// Parses the arguments, which follow the program's name, and runs the command that they name.
int run_program(Words arguments);

// Writes indented ASCII and a newline to stdout. Bytes that are not UTF-8 become U+FFFD.
void print_json(const Json& value);

}  // namespace attnjit::cli
