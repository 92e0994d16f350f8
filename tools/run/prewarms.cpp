#include "run/prewarms.hpp"

#include <set>

#include "support/file.hpp"

namespace attnjit::run {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string_view>;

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

std::vector<Words> prewarms_for(const Invocation& invocation, const std::string& precision) {
  const Needs needs = needs_of(invocation);
  Words files = readable_twice(needs.files, invocation.folder);
  if (files.empty()) {
    files = readable_twice(files_named_like_jobs(invocation.arguments), invocation.folder);
  }
  Words options;
  if (!needs.preset.empty()) options.push_back("--preset=" + needs.preset);
  if (!needs.dtype.empty()) options.push_back("--dtype=" + needs.dtype);
  if (needs.backward) options.emplace_back("--backward");
  if (!precision.empty()) {
    options.push_back("--precision=" + precision);
  } else if (needs.tf32) {
    options.emplace_back(*needs.tf32 ? "--precision=tf32" : "--precision=full");
  }

  std::vector<Words> commands;
  const auto add = [&](const Words& more) {
    Words& command = commands.emplace_back(Words{"prewarm"});
    command.insert(command.end(), options.begin(), options.end());
    command.insert(command.end(), more.begin(), more.end());
  };
  // The generic kernels have a command of their own, which a wrong job file cannot stop.
  if (!needs.preset.empty()) add({});
  for (const std::string& buckets : needs.paddings) {
    for (const std::string& file : files)
      add(buckets.empty() ? Words{file} : Words{"--buckets=" + buckets, file});
  }
  return commands;
}

}  // namespace attnjit::run
