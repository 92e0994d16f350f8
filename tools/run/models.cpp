#include "run/models.hpp"

#include <fnmatch.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <span>

#include "jobs/text.hpp"
#include "support/embedded.hpp"
#include "support/file.hpp"

namespace attnjit {
std::span<const EmbeddedFile> model_commands();  // each is named PACKAGE/command.yaml
}

namespace attnjit::run {
namespace {

std::string package_of(const EmbeddedFile& file) {
  return std::string(file.name.substr(0, file.name.find('/')));
}

YAML::Node description_in(const EmbeddedFile& file) { return YAML::Load(std::string(file.bytes)); }

bool has_word(const Words& words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

// The value of the last of the rule's options, given as `--name value` or `--name=value`.
std::string option_value(const Words& arguments, const YAML::Node& rule) {
  const auto names = rule["options"].as<Words>(Words{});
  std::string value;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    const size_t equals = word.find('=');
    if (!has_word(names, word.substr(0, equals))) continue;
    if (equals != word.npos) value = word.substr(equals + 1);
    if (equals == word.npos && i + 1 < arguments.size()) value = arguments[i + 1];
  }
  return value;
}

// Empty if the file has no such value. The model then takes its default, if it runs at all.
std::string value_in_file(const std::filesystem::path& yaml, const Words& keys) try {
  if (!file_status(yaml).value_or(FileStatus{}).regular) return "";
  YAML::Node node = YAML::LoadFile(yaml);
  for (const std::string& key : keys) node.reset(node[key]);
  return node.as<std::string>("");
} catch (const std::exception&) {
  return "";
}

// The rule's value for the first of its patterns that matches what the user has given.
std::string chosen(const Invocation& run, const YAML::Node& rule) {
  if (!rule) return "";
  std::string given = option_value(run.arguments, rule);
  if (const YAML::Node keys = rule["in_that_file"]) {
    given = value_in_file(run.folder / given, keys.as<Words>());
  }
  for (const auto& entry : rule["values"]) {
    if (fnmatch(entry.first.Scalar().c_str(), given.c_str(), 0) == 0) return entry.second.Scalar();
  }
  return rule["default"].as<std::string>("");
}

// As click reads a boolean.
bool is_false(std::string_view value) {
  return has_word({"0", "false", "f", "no", "n", "off"}, jobs::lower_case(value));
}

std::optional<bool> asks_for_tf32(const Words& arguments, const YAML::Node& rule) {
  if (!rule) return std::nullopt;
  const std::string given = option_value(arguments, rule);
  const YAML::Node subcommand = rule["unasked_in"];
  if (given.empty() && subcommand && !has_word(arguments, subcommand.Scalar())) return std::nullopt;
  return !is_false(given);
}

Words first_path(const Invocation& run, const Words& other_paths) {
  const Words& words = run.arguments;
  for (size_t i = 0; i < words.size(); ++i) {
    const bool is_other = i > 0 && has_word(other_paths, words[i - 1]);
    if (!is_other && !words[i].empty() && file_status(run.folder / words[i])) return {words[i]};
  }
  return {};
}

Words paddings(const Words& arguments, const YAML::Node& rule) {
  if (!rule) return {""};
  std::string given = option_value(arguments, rule);
  if (given.empty()) given = rule["default"].Scalar();
  Words values{rule["prefix"].as<std::string>("") + given};
  if (rule["also"]) values.push_back(rule["also"].Scalar());
  return values;
}

Words job_files(const Invocation& run, const YAML::Node& rule) {
  const Words& arguments = run.arguments;
  const auto other_paths = rule["other_paths"].as<Words>(Words{});
  if (rule["first_path"].as<bool>(false)) return first_path(run, other_paths);
  if (!rule["after"]) return {option_value(arguments, rule)};
  const auto subcommand = std::ranges::find(arguments, rule["after"].Scalar());
  Words files;
  for (auto word = subcommand; word != arguments.end(); ++word) {
    if (word != subcommand && !has_word(other_paths, word[-1])) files.push_back(*word);
  }
  return files;
}

}  // namespace

Invocation recognise(const Words& command) {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::current_path(ignored);
  std::vector<std::pair<std::string, Words>> programs;  // of each model
  for (const EmbeddedFile& file : model_commands()) {
    programs.emplace_back(package_of(file), description_in(file)["programs"].as<Words>());
  }
  for (auto word = command.begin(); word != command.end(); ++word) {
    for (const auto& [model, names] : programs) {
      if (!has_word(names, std::filesystem::path(*word).filename().native())) continue;
      return {model, {word + 1, command.end()}, folder};
    }
  }
  return {"", command, folder};
}

Needs needs_of(const Invocation& invocation) {
  for (const EmbeddedFile& file : model_commands()) {
    if (package_of(file) != invocation.model) continue;
    const YAML::Node model = description_in(file);
    return {chosen(invocation, model["preset"]),
            chosen(invocation, model["dtype"]),
            asks_for_tf32(invocation.arguments, model["tf32"]),
            job_files(invocation, model["jobs"]),
            paddings(invocation.arguments, model["buckets"]),
            model["backward"].as<bool>(false)};
  }
  return {};
}

}  // namespace attnjit::run
