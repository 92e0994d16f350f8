#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <variant>
#include <vector>

// A command describes itself with these types. main.cpp turns the description into a parser, and
// `attnjit completion` turns it into a shell script.
namespace attnjit::cli {

constexpr int kExitDone = 0;
constexpr int kExitFailed = 1;
constexpr int kExitUsage = 2;

// The options that every command takes.
struct Context {
  std::string cache_dir;  // empty for the default
  bool json = false;
};

// Returns the exit status. An Error that it throws is printed, and gives kExitUsage if its code is
// kInvalidArgument or kUnsupported, else kExitFailed.
using Action = std::function<int(const Context&)>;

struct Option {
  // A bool is a flag. A vector takes the option many times, or many positional arguments.
  using Value =
      std::variant<bool*, int*, int64_t*, double*, std::string*, std::vector<std::string>*>;

  std::string names;       // "--arch", "-j,--jobs", or "FILE" for a positional argument
  std::string value_name;  // in the help; the shell completes TARGET with the targets
  std::string help;
  Value value;
  bool is_required = false;
  bool splits_at_commas = false;
  bool only_suggestions = false;
  std::vector<std::string> suggestions;
  int64_t lowest = 0;  // no range is checked while both bounds are 0
  int64_t highest = 0;

  bool positional() const { return !names.starts_with('-'); }

  Option& required();
  Option& comma_list();
  Option& range(int64_t low, int64_t high);
  Option& choices(std::vector<std::string> words);  // other values are refused
  Option& suggest(std::vector<std::string> words);  // for shell completion only
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<std::string> examples;  // whole command lines, shown by --help
  Action action;                      // unset in a command that only groups others
  std::list<Option> options;
  std::list<Command> subcommands;
  std::vector<std::shared_ptr<void>> states;

  Command& subcommand(std::string name, std::string summary);
  Option& option(std::string names, std::string value_name, Option::Value value, std::string help);
  Option& flag(std::string names, bool* value, std::string help);
  Option& argument(std::string name, Option::Value value, std::string help);

  // A new T that lives as long as the command, to hold the values of its options.
  template <typename T>
  T& state() {
    return *static_cast<T*>(states.emplace_back(std::make_shared<T>()).get());
  }
};

// Adds a command to the program. Each file in commands/ has one at namespace scope:
//
//   const Registration kRegistration("greet", "Say hello", [](Command& command) {
//     auto& name = command.state<std::string>();
//     command.option("--name", "TEXT", &name, "Whom to greet").required();
//     command.examples = {"attnjit greet --name world"};
//     command.action = [&name](const Context&) { ...; return kExitDone; };
//   });
struct Registration {
  Registration(const char* name, const char* summary, void (*define)(Command&));
};

// The program: every registered command, each with the common options bound to `context`.
Command make_program(Context& context);

}  // namespace attnjit::cli
