#include "run/prewarms.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <set>

#include "jobs/text.hpp"
#include "support/file.hpp"

namespace attnjit::run {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string_view>;

// The value of the last of these options, given as `--name value` or `--name=value`.
std::string option_value(const Words& arguments, const Names& names) {
  std::string value;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    const size_t equals = word.find('=');
    if (!names.contains(word.substr(0, equals))) continue;
    if (equals != word.npos) value = word.substr(equals + 1);
    if (equals == word.npos && i + 1 < arguments.size()) value = arguments[i + 1];
  }
  return value;
}

// As click reads a boolean.
bool is_false(std::string_view value) {
  return Names{"0", "false", "f", "no", "n", "off"}.contains(jobs::lower_case(value));
}

struct Needs {
  Words options;  // prewarm's
  Words files;
  std::optional<bool> tf32;  // whether the model asks for it; empty for the preset's precisions
};

Needs boltz_needs(const Invocation& run) {
  const bool first = option_value(run.arguments, {"--model"}) == "boltz1";
  Needs needs{{first ? "--preset=boltz1" : "--preset=boltz"}};
  // Its input has no option, and may stand anywhere among them.
  const Names other_paths{"--out_dir", "--cache", "--checkpoint", "--affinity_checkpoint"};
  const auto predict = std::ranges::find(run.arguments, "predict");
  for (auto word = predict; word != run.arguments.end(); ++word) {
    if (word != predict && !other_paths.contains(word[-1])) needs.files.push_back(*word);
  }
  return needs;
}

// From Lightning's name for the precision, such as "bf16-mixed".
std::string runner_dtype(const fs::path& runner_yaml) try {
  if (!file_status(runner_yaml).value_or(FileStatus{}).regular) return "fp32";
  const YAML::Node settings = YAML::LoadFile(runner_yaml);
  const auto precision = settings["pl_trainer_args"]["precision"].as<std::string>();
  return precision.starts_with("bf16") ? "bf16" : precision.starts_with("16") ? "fp16" : "fp32";
} catch (const std::exception&) {
  return "fp32";  // the model's default, if it runs at all
}

Needs openfold3_needs(const Invocation& run) {
  const fs::path yaml =
      run.folder / option_value(run.arguments, {"--runner-yaml", "--runner_yaml"});
  Needs needs{{"--preset=openfold3", "--dtype=" + runner_dtype(yaml)},
              {option_value(run.arguments, {"--query-json", "--query_json"})}};
  // Only `predict` turns TF32 on unasked. A script of the user's own may do either.
  const std::string tf32 = option_value(run.arguments, {"--use_tf32"});
  if (!tf32.empty() || std::ranges::count(run.arguments, "predict") > 0)
    needs.tf32 = !is_false(tf32);
  return needs;
}

Needs protenix_needs(const Invocation& run) {
  const bool second = option_value(run.arguments, {"-n", "--model_name"}) == "protenix-v2";
  Needs needs{{second ? "--preset=protenix-v2" : "--preset=protenix"},
              {option_value(run.arguments, {"-i", "--input", "--input_json_path"})},
              !is_false(option_value(run.arguments, {"--enable_tf32"}))};
  const std::string dtype = option_value(run.arguments, {"-d", "--dtype"});
  if (dtype == "fp32" || dtype == "fp16") needs.options.push_back("--dtype=" + dtype);
  return needs;
}

struct Model {
  Names programs;  // and modules, for `python -m`
  Needs (*needs)(const Invocation&);
};

const std::map<std::string, Model> kModels = {
    {"boltz", {{"boltz", "boltz.main"}, boltz_needs}},
    {"openfold3", {{"run_openfold", "run_openfold.py", "openfold3.run_openfold"}, openfold3_needs}},
    {"protenix", {{"protenix", "runner.inference"}, protenix_needs}},
};

// For a script of the user's own. prewarm will refuse those that hold no job.
Words files_named_like_jobs(const Words& arguments) {
  const Names endings{".json", ".yaml", ".yml", ".fasta", ".fa"};
  Words files;
  for (const std::string& word : arguments) {
    const std::string name = word.starts_with("--") ? word.substr(word.find('=') + 1) : word;
    if (endings.contains(fs::path(name).extension().native())) files.push_back(name);
  }
  return files;
}

// A pipe is left out: what we read from it, the job would miss.
Words readable_twice(const Words& names, const fs::path& folder) {
  Words paths;
  for (const std::string& name : names) {
    const fs::path path = folder / name;
    const auto status = name.empty() ? std::nullopt : file_status(path);
    if (status && (status->regular || is_folder(path))) paths.push_back(path);
  }
  return paths;
}

}  // namespace

Invocation recognise(const Words& command) {
  std::error_code ignored;
  const fs::path folder = fs::current_path(ignored);
  for (auto word = command.begin(); word != command.end(); ++word) {
    for (const auto& [name, model] : kModels) {
      if (!model.programs.contains(fs::path(*word).filename().native())) continue;
      return {name, {word + 1, command.end()}, folder};
    }
  }
  return {"", command, folder};
}

std::vector<Words> prewarms_for(const Invocation& invocation, const std::string& precision) {
  const auto model = kModels.find(invocation.model);
  Needs needs = model == kModels.end() ? Needs{} : model->second.needs(invocation);
  Words files = readable_twice(needs.files, invocation.folder);
  if (files.empty()) {
    files = readable_twice(files_named_like_jobs(invocation.arguments), invocation.folder);
  }
  if (!precision.empty()) {
    needs.options.push_back("--precision=" + precision);
  } else if (needs.tf32) {
    needs.options.emplace_back(*needs.tf32 ? "--precision=tf32" : "--precision=full");
  }

  std::vector<Words> commands;
  const auto add = [&](const Words& more) {
    Words& command = commands.emplace_back(Words{"prewarm"});
    command.insert(command.end(), needs.options.begin(), needs.options.end());
    command.insert(command.end(), more.begin(), more.end());
  };
  // The generic kernels have a command of their own, which a wrong job file cannot stop.
  if (model != kModels.end()) add({});
  for (const std::string& file : files) add({file});
  return commands;
}

}  // namespace attnjit::run
