// Shell completion, generated from the commands' own descriptions.
#include <fmt/ranges.h>

#include "frame/command.hpp"
#include "frame/json.hpp"
#include "frame/output.hpp"
#include "jobs/text.hpp"
#include "templates/target.hpp"

namespace attnjit::cli {
namespace {

using Words = std::vector<std::string>;

bool takes_value(const Option& option) { return !std::holds_alternative<bool*>(option.value); }

Words suggestions(const Option& option) {
  Words words = option.suggestions;
  if (option.value_name.starts_with("TARGET")) {
    for (const templates::Target& target : templates::targets()) words.emplace_back(target.name);
  }
  return words;
}

// What may follow the command, other than an option. If nothing, the shell offers files.
Words next_words(const Command& command) {
  Words words;
  for (const Command& subcommand : command.subcommands) words.push_back(subcommand.name);
  for (const Option& option : command.options) {
    if (option.positional())
      words.insert(words.end(), option.suggestions.begin(), option.suggestions.end());
  }
  return words;
}

// ---- bash, whose script zsh can run too ----

constexpr std::string_view kBashScript = R"(_attnjit() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD-1]}}
  local line=attnjit head= words= i
  [[ ${{COMP_WORDS[0]}} == *prewarm-cache ]] && line="attnjit prewarm"
  for ((i = 1; i < COMP_CWORD; i++)); do
    case "$line ${{COMP_WORDS[i]}}" in
      {}) line="$line ${{COMP_WORDS[i]}}" ;;
    esac
  done
  # bash splits --arch=gfx942 into three words.
  [[ $word == = ]] && word=
  [[ $previous == = ]] && previous=${{COMP_WORDS[COMP_CWORD-2]}}
  [[ $word == *,* ]] && head=${{word%,*}},
  case "$line:$previous:$word" in
{}  esac
  COMPREPLY=($(compgen -P "$head" -W "$words" -- "${{word##*,}}"))
}}
complete -o default -F _attnjit attnjit prewarm-cache
)";

void add_bash_cases(const Command& command, const std::string& line, Words& lines,
                    std::string& cases) {
  const auto add = [&](std::string_view pattern, const Words& words) {
    cases += fmt::format("    \"{}\":{}) words=\"{}\" ;;\n", line, pattern, fmt::join(words, " "));
  };
  lines.push_back('"' + line + '"');
  Words names = {"--help"};
  for (const Option& option : command.options) {
    if (option.positional()) continue;
    for (const std::string_view name : jobs::split(option.names, ",")) {
      names.emplace_back(name);
      if (takes_value(option)) add(fmt::format("{}:*", name), suggestions(option));
    }
  }
  add("*:-*", names);
  add("*", next_words(command));
  for (const Command& subcommand : command.subcommands) {
    add_bash_cases(subcommand, line + " " + subcommand.name, lines, cases);
  }
}

std::string bash_script(const Command& program) {
  Words lines;
  std::string cases;
  add_bash_cases(program, program.name, lines, cases);
  return fmt::format(kBashScript, fmt::join(lines, " | "), cases);
}

// ---- fish ----

constexpr std::string_view kFishPreamble = R"(function __attnjit_at
    set -l line attnjit
    for word in (commandline -opc)[2..-1]
        if contains -- "$line $word" $__attnjit_commands
            set line "$line $word"
        end
    end
    test "$line" = "$argv"
end
complete -c prewarm-cache -w 'attnjit prewarm'
set -g __attnjit_commands
)";

std::string fish_quote(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) {
    if (c == '\'' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + "'";
}

std::string fish_option(const Option& option) {
  std::string text;
  if (!option.positional()) {
    for (const std::string_view name : jobs::split(option.names, ",")) {
      text += name.starts_with("--") ? fmt::format(" -l {}", name.substr(2))
                                     : fmt::format(" -s {}", name.substr(1));
    }
    if (takes_value(option)) text += " -r";
  }
  if (const Words words = suggestions(option); !words.empty()) {
    text += fmt::format(" -f -a '{}'", fmt::join(words, " "));
  }
  return text + " -d " + fish_quote(option.help);
}

std::string fish_rules(const Command& command, const std::string& line) {
  const std::string rule = fmt::format("complete -c attnjit -n '__attnjit_at {}'", line);
  std::string text = fmt::format("set -a __attnjit_commands '{}'\n", line);
  for (const Option& option : command.options) text += rule + fish_option(option) + '\n';
  for (const Command& subcommand : command.subcommands) {
    text +=
        fmt::format("{} -f -a {} -d {}\n", rule, subcommand.name, fish_quote(subcommand.summary));
    text += fish_rules(subcommand, line + " " + subcommand.name);
  }
  return text;
}

std::string script_for(std::string_view shell) {
  Context unused;
  const Command program = make_program(unused);
  if (shell == "fish") return std::string(kFishPreamble) + fish_rules(program, program.name);
  constexpr std::string_view kZshPreamble =
      "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }\n"
      "autoload -Uz bashcompinit && bashcompinit\n";
  return std::string(shell == "zsh" ? kZshPreamble : "") + bash_script(program);
}

void define(Command& command) {
  auto& shell = command.state<std::string>();
  command.argument("SHELL", &shell, "bash, zsh or fish")
      .required()
      .choices({"bash", "zsh", "fish"});
  command.examples = {"eval \"$(attnjit completion bash)\"    # in ~/.bashrc; likewise for zsh",
                      "attnjit completion fish > ~/.config/fish/completions/attnjit.fish"};
  command.action = [&shell](const Context& context) {
    const std::string script = script_for(shell);
    context.json ? print_json(Json::object({{"script", script}})) : write_result(script);
    return kExitDone;
  };
}

const Registration kRegistration("completion", "Print a script for shell completion", define);

}  // namespace
}  // namespace attnjit::cli
