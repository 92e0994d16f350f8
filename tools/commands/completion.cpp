// Shell completion, generated from the commands' own descriptions.
#include <fmt/ranges.h>

#include <iomanip>
#include <sstream>

#include "command.hpp"
#include "frame/output.hpp"
#include "templates/target.hpp"

namespace attnjit::cli::completion_command {

bool takes_value(const CLI::Option& option) { return option.get_expected_min() > 0; }

bool is_shown(const CLI::Option* option) { return !option->get_group().empty(); }

// A validator that knows its words describes itself as "{one,two}".
Words suggestions(const CLI::Option& option) {
  Words words;
  const std::string type = option.get_type_name();
  if (const size_t open = type.find('{'); open != std::string::npos) {
    words = CLI::detail::split(type.substr(open + 1, type.find('}') - open - 1), ',');
  }
  if (option.get_option_text().starts_with("TARGET")) {
    for (const templates::Target& target : templates::targets()) words.emplace_back(target.name);
  }
  return words;
}

// What may follow the command, other than an option. If nothing, the shell offers files.
Words next_words(const CLI::App& command) {
  Words words;
  for (const CLI::App* subcommand : command.get_subcommands({}))
    words.push_back(subcommand->get_name());
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_positional())
      std::ranges::copy(suggestions(*option), std::back_inserter(words));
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

void add_bash_cases(const CLI::App& command, const std::string& line, Words& lines,
                    std::string& cases) {
  const auto add = [&](std::string_view pattern, const Words& words) {
    cases += fmt::format("    \"{}\":{}) words=\"{}\" ;;\n", line, pattern, fmt::join(words, " "));
  };
  lines.push_back('"' + line + '"');
  Words names;
  for (const CLI::Option* option : command.get_options(is_shown)) {
    const size_t first = names.size();
    for (const std::string& name : option->get_snames()) names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
    for (size_t i = first; i < names.size() && takes_value(*option); ++i)
      add(names[i] + ":*", suggestions(*option));
  }
  add("*:-*", names);
  add("*", next_words(command));
  for (const CLI::App* subcommand : command.get_subcommands({})) {
    add_bash_cases(*subcommand, line + " " + subcommand->get_name(), lines, cases);
  }
}

std::string bash_script(const CLI::App& program) {
  Words lines;
  std::string cases;
  add_bash_cases(program, program.get_name(), lines, cases);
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
  return (std::ostringstream() << std::quoted(text, '\'')).str();
}

std::string fish_option(const CLI::Option& option) {
  std::string text;
  for (const std::string& name : option.get_snames()) text += " -s " + name;
  for (const std::string& name : option.get_lnames()) text += " -l " + name;
  if (option.nonpositional() && takes_value(option)) text += " -r";
  if (const Words words = suggestions(option); !words.empty()) {
    text += fmt::format(" -f -a '{}'", fmt::join(words, " "));
  }
  return text + " -d " + fish_quote(option.get_description());
}

std::string fish_rules(const CLI::App& command, const std::string& line) {
  const std::string rule = fmt::format("complete -c attnjit -n '__attnjit_at {}'", line);
  std::string text = fmt::format("set -a __attnjit_commands '{}'\n", line);
  for (const CLI::Option* option : command.get_options(is_shown))
    text += rule + fish_option(*option) + '\n';
  for (const CLI::App* subcommand : command.get_subcommands({})) {
    text += fmt::format("{} -f -a {} -d {}\n", rule, subcommand->get_name(),
                        fish_quote(subcommand->get_description()));
    text += fish_rules(*subcommand, line + " " + subcommand->get_name());
  }
  return text;
}

std::string script_for(std::string_view shell) {
  if (shell == "fish") return std::string(kFishPreamble) + fish_rules(program(), "attnjit");
  constexpr std::string_view kZshPreamble =
      "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }\n"
      "autoload -Uz bashcompinit && bashcompinit\n";
  return std::string(shell == "zsh" ? kZshPreamble : "") + bash_script(program());
}

int run(const std::string& shell, const Context& context) {
  const std::string script = script_for(shell);
  context.json ? print_json({{"script", script}}) : write_result(script);
  return kExitDone;
}

void define(CLI::App& command) {
  std::string& shell =
      define_action(command, run,
                    {"eval \"$(attnjit completion bash)\"    # in ~/.bashrc; likewise for zsh",
                     "attnjit completion fish > ~/.config/fish/completions/attnjit.fish"});
  command.add_option("SHELL", shell, "bash, zsh or fish")
      ->required()
      ->check(CLI::IsMember({"bash", "zsh", "fish"}));
}

const Registration kRegistration("completion", "Print a script for shell completion", define);

}  // namespace attnjit::cli::completion_command
