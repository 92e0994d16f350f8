#include "cache/bundle.hpp"

#include <algorithm>
#include <set>

#include "cache/format.hpp"
#include "cache_common.hpp"
#include "fleet/http.hpp"
#include "fleet/spool.hpp"
#include "fleet/sync.hpp"
#include "frame/output.hpp"
#include "prewarm/runtimes.hpp"
#include "runtime/usage.hpp"

namespace attnjit::cli::bundle_command {

using cache::Record;
using fleet::Inputs;

// An entry serves only nodes with its runtime, so each command that carries entries names it.
std::string for_platforms(const fleet::Census& census) {
  return census.platforms().empty() ? "" : ", for " + census.summary();
}

Json platforms_json(const fleet::Census& census) {
  Json list = Json::array();
  for (const auto& [platform, counts] : census.platforms()) {
    list.push_back(Json::object({{"target", platform.first}, {"runtime", platform.second}}));
  }
  return list;
}

// The runtime that this node has for each vendor of these targets, and where it was found.
void print_own_runtimes(const Words& targets, const prewarm::RuntimeOrigins& origins) {
  Node node;
  std::set<jit::Platform> seen;
  for (const std::string& target : targets) {
    const jit::Platform platform = jit::platform_of(target);
    if (!seen.insert(platform).second || node.runtime(target).empty()) continue;
    print_line("this node has {}, from {}", node.runtime(target), origins.of(platform));
  }
}

Words targets_of(const fleet::Census& census) {
  Words targets;
  for (const auto& [platform, counts] : census.platforms()) targets.push_back(platform.first);
  return targets;
}

// Writes what `source` passes on as the bundle `name`, and reports it.
int write_bundle(const Context& context, const std::string& name,
                 const std::function<void(const cache::Visit&)>& source) {
  fleet::Census census;
  const auto counting = [&](const cache::Visit& add) {
    source([&](const Record& record) {
      census.add(record);
      add(record);
    });
  };
  const auto [manifest, size] = fleet::write_bundle(name, cache_options(context), counting);
  const bool to_stdout = fleet::is_standard_output(name);
  if (manifest.entries == 0) print_warning("no entry was selected, so the bundle is empty");
  if (context.json && !to_stdout) {
    print_json({{"file", name},
                {"entries", manifest.entries},
                {"file_bytes", size},
                {"digest", manifest.digest.hex()},
                {"platforms", platforms_json(census)}});
  } else {
    (to_stdout ? print_status : print_text)(fmt::format(
        "wrote {} ({}) to {}{}", count_of(manifest.entries, "entry"), format_bytes(size),
        to_stdout ? "standard output" : name, for_platforms(census)));
    if (!to_stdout) print_own_runtimes(targets_of(census), {});
  }
  return kExitDone;
}

std::string describe(const std::vector<std::string>& targets, Node& node) {
  std::string text;
  for (const std::string& target : targets) {
    const std::string& runtime = node.runtime(target);
    text += (text.empty() ? "" : ", ") + target + (runtime.empty() ? "" : " under " + runtime);
  }
  return text;
}

// A machine with no GPU may be preparing for any target, so only its runtimes count.
void warn_of_unfit(Inputs& inputs) {
  Node node;
  const fleet::Selection here{.targets = Node::targets(), .node_runtime = [&](const auto& target) {
                                return node.runtime(target);
                              }};
  for (const Inputs::Input& input : inputs.all()) {
    const auto& platforms = input.census.platforms();
    const bool fits = std::ranges::any_of(platforms, [&](const auto& platform) {
      return here.takes_platform(platform.first.first, platform.first.second);
    });
    if (fits || platforms.empty()) continue;
    print_warning(fmt::format(
        "nothing in {} fits this node: it holds {}, and this node has {}; run attnjit prewarm here",
        input.name, input.census.summary(),
        here.targets.empty() ? node.runtime(platforms.begin()->first.first)
                             : describe(here.targets, node)));
  }
}

struct Options {
  std::string place;  // the output file, or the URL
  std::vector<std::string> files;
  SelectionOptions selection;
  std::string used_within;
  std::string usage_file;
  bool all = false;
  bool list = false;
  bool for_job = false;
};

// A job falls back on another store where a command would fail.
cache::Stores stores_to_fill(const Options& options, const Context& context) {
  if (!options.for_job) return open_to_change(context);
  cache::Stores stores = cache::open_stores(cache_options(context), print_warning);
  if (!stores.writable) fail(ErrorCode::kStorage, "{}", stores.fallback);
  return stores;
}

// `census` gets the entries that were selected.
cache::ImportCounts import_all(cache::Store& store, Inputs& inputs,
                               const fleet::Selection& selection, fleet::Census& census) {
  std::int64_t file_bytes = 0;
  for (const Inputs::Input& input : inputs.all()) file_bytes += input.bundle.file_bytes();
  const auto source = [&](const cache::Visit& add) {
    inputs.for_each(selection, [&](const Record& record) {
      census.add(record);
      add(record);
    });
  };
  return store.import(source, file_bytes);
}

int export_bundle(const Options& options, const Context& context) {
  const fleet::Selection selection = options.selection.selection();
  const std::optional<std::int64_t> since = time_ago(options.used_within);
  const auto wanted = [&](const Record& record) {
    return selection.takes(record.description) && (!since || record.used >= *since);
  };
  const cache::Stores stores = open_to_read(context);
  return write_bundle(context, options.place, [&](const cache::Visit& add) {
    fleet::for_each_sound(stores, wanted, print_warning, add);
  });
}

int import_bundles(const Options& options, const Context& context) {
  const prewarm::RuntimeOrigins origins;
  const fleet::Selection selection = options.selection.selection();
  Inputs inputs(cache_options(context));
  for (const std::string& file : options.files) inputs.add(file);
  fleet::Census census;
  const cache::ImportCounts counts =
      import_all(*open_to_change(context).writable, inputs, selection, census);
  if (counts.added + counts.present == 0) {
    print_warning(options.selection.empty() ? "there was no entry to import" : "no entry matches");
  }
  warn_of_unfit(inputs);
  if (context.json) {
    print_json({{"imported", counts.added}, {"present", counts.present}});
  } else {
    print_line("imported {}; {} already present{}", count_of(counts.added, "entry"), counts.present,
               for_platforms(census));
    print_own_runtimes(targets_of(census), origins);
  }
  return kExitDone;
}

int merge_bundles(const Options& options, const Context& context) {
  const fleet::Selection selection = options.selection.selection();
  Inputs inputs(cache_options(context));
  for (const std::string& file : options.files) inputs.add(file);
  return write_bundle(context, options.place,
                      [&](const cache::Visit& add) { inputs.for_each(selection, add); });
}

int inspect_bundle(const Options& options, const Context& context) {
  if (is_folder(options.place)) {
    fail(ErrorCode::kInvalidArgument, "{} is a folder, not a bundle", options.place);
  }
  Inputs inputs(cache_options(context));
  inputs.add(options.place);
  std::vector<Record> listed;  // without their data
  inputs.for_each({}, [&](const Record& record) {
    if (!options.list) return;
    listed.push_back({.key = record.key, .description = record.description, .size = record.size});
  });
  const auto& [name, bundle, census] = inputs.all().front();
  const cache::Manifest& manifest = bundle.manifest();
  const std::int64_t size = bundle.file_bytes();
  if (context.json) {
    Json report = Json::object({{"file", options.place},
                                {"format", cache::kFormat},
                                {"digest", manifest.digest.hex()},
                                {"entries", manifest.entries},
                                {"bytes", manifest.bytes},
                                {"file_bytes", size},
                                {"platforms", census_json(census)}});
    if (options.list) report["list"] = listing_json(std::move(listed), /*with_use=*/false);
    print_json(report);
  } else {
    Table table;
    table.add({"bundle", name});
    table.add({"format", std::to_string(cache::kFormat)});
    table.add({"digest", manifest.digest.hex()});
    table.add({"entries", fmt::format("{}, all sound", manifest.entries)});
    table.add({"size", format_bytes(size)});
    table.print();
    print_census(census);
    if (!listed.empty()) {
      print_text("");
      print_listing(std::move(listed), /*with_use=*/false);
    }
  }
  warn_of_unfit(inputs);
  return kExitDone;
}

int push_bundles(const Options& options, const Context& context) {
  const fleet::Selection selection = options.selection.selection();
  std::optional<runtime::Usage> usage;
  if (!options.usage_file.empty()) usage.emplace(options.usage_file);
  fleet::Census census;
  const auto wanted = [&](const Record& record) {
    const bool taken = selection.takes(record.description) && (!usage || usage->has(record));
    if (taken) census.add(record);
    return taken;
  };
  const auto remote = fleet::open_remote(options.place);
  const fleet::PushCounts counts =
      fleet::push(open_to_read(context), *remote, wanted,
                  fleet::scratch_folder(cache_options(context)), print_warning);
  if (counts.entries + counts.present + counts.failed == 0)
    print_warning("there was no entry to push");
  if (context.json) {
    print_json({{"pushed", counts.entries},
                {"present", counts.present},
                {"objects", counts.objects},
                {"bytes", counts.bytes},
                {"failed", counts.failed}});
  } else {
    print_line("pushed {} in {} ({}); {} already there{}", count_of(counts.entries, "entry"),
               count_of(counts.objects, "object"), format_bytes(counts.bytes), counts.present,
               for_platforms(census));
  }
  if (counts.failed == 0) return kExitDone;
  print_error(fmt::format("{} could not be uploaded", count_of(counts.failed, "object")));
  return kExitFailed;
}

// Pulls from a single bundle, on the web or on disk, or else from a remote's objects.
fleet::PullCounts pull_from(const Options& options, const Context& context,
                            const fleet::Selection& selection) {
  const std::string& url = options.place;
  const std::filesystem::path path = fleet::local_path(url);
  const auto status = file_status(path);
  if (!path.empty() && is_absent(path)) {
    fail(ErrorCode::kInvalidArgument, "there is no folder {}", path.string());
  }
  if (!fleet::is_web_url(url) && !(status && status->regular)) {
    const auto remote = fleet::open_remote(url);
    return fleet::pull(*stores_to_fill(options, context).writable, *remote, selection,
                       print_warning);
  }
  if (url.starts_with("http://")) {
    print_warning("a bundle holds GPU code, and over http:// it can be replaced on the way");
  }
  Inputs inputs(cache_options(context));
  status ? inputs.add(path) : inputs.add_download(url);
  fleet::Census taken;
  fleet::PullCounts counts{
      .objects = 1,
      .entries = import_all(*stores_to_fill(options, context).writable, inputs, selection, taken)};
  counts.unfit.insert(inputs.all().front().census.summary());
  return counts;
}

int pull_bundles(const Options& options, const Context& context) {
  if (options.all && !options.selection.empty()) {
    fail(ErrorCode::kInvalidArgument, "--all does not go with --arch or --runtime");
  }
  const prewarm::RuntimeOrigins origins;
  Node node;
  fleet::Selection selection = options.selection.selection();
  if (!options.all && selection.targets.empty()) {
    selection.targets = Node::targets();
    if (selection.targets.empty()) print_status("found no GPU, so pulling for every target");
  }
  if (!options.all && selection.runtimes.empty()) {
    selection.node_runtime = [&](const std::string& target) { return node.runtime(target); };
  }

  const fleet::PullCounts counts = pull_from(options, context, selection);
  if (counts.entries.added + counts.entries.present + counts.skipped + counts.failed +
          counts.gone ==
      0) {
    std::string text = "nothing in " + fleet::without_secrets(options.place) + " fits";
    if (selection.node_runtime && !selection.targets.empty()) {
      text += " " + describe(selection.targets, node);
    }
    const char* separator = ": it holds ";
    for (const std::string& platform : counts.unfit) {
      if (text.size() < 600) text.append(std::exchange(separator, ", ")).append(platform);
    }
    print_warning(text);
  }
  if (context.json) {
    print_json({{"imported", counts.entries.added},
                {"present", counts.entries.present},
                {"objects", counts.objects},
                {"skipped", counts.skipped},
                {"failed", counts.failed}});
  } else {
    print_line("imported {} from {}; {} already here", count_of(counts.entries.added, "entry"),
               count_of(counts.objects, "object"), count_of(counts.skipped, "object"));
    if (selection.node_runtime) print_own_runtimes(selection.targets, origins);
  }
  if (counts.failed == 0) return kExitDone;
  print_error(fmt::format("{} could not be used; the others were imported",
                          count_of(counts.failed, "object")));
  return kExitFailed;
}

void define(CLI::App& group) {
  static Options options;  // of the one subcommand that runs
  const auto add = [&](const char* name, const char* summary, auto run, const Words& examples) {
    CLI::App* command = group.add_subcommand(name, summary);
    define_action(*command, std::bind_front(run, std::cref(options)), examples);
    return command;
  };
  const char* const output = "The bundle to write, or - for stdout";
  const char* const inputs = "Bundles, folders of them, or - for stdin";

  CLI::App* command =
      add("export", "Write the cache's entries to a bundle", export_bundle,
          {"attnjit bundle export kernels.bundle",
           "attnjit bundle export - --arch gfx942 | ssh node attnjit bundle import -"});
  command->add_option("FILE", options.place, output)->required();
  options.selection.add_to(*command);
  add_value(*command, "--used-within", "AGE", options.used_within,
            "Only entries used this recently, such as 12h or 30d");

  command = add("import", "Add bundles to the cache: all, or none", import_bundles,
                {"attnjit bundle import kernels.bundle"});
  command->add_option("FILE", options.files, inputs)->required();
  options.selection.add_to(*command);

  command = add("inspect", "Check a bundle and show what it holds", inspect_bundle,
                {"attnjit bundle inspect kernels.bundle --list"});
  command->add_option("FILE", options.place, "The bundle, or - for stdin")->required();
  command->add_flag("--list", options.list, "List every entry");

  command = add("merge", "Combine bundles into one", merge_bundles,
                {"attnjit bundle merge all.bundle amd.bundle nvidia.bundle"});
  command->add_option("OUT", options.place, output)->required();
  command->add_option("FILE", options.files, inputs)->required();
  options.selection.add_to(*command);

  command =
      add("push", "Upload the entries that a shared place lacks", push_bundles,
          {"attnjit bundle push s3://my-bucket/kernels", "attnjit bundle push /shared/kernels"});
  command->add_option("URL", options.place, "A folder or s3://BUCKET/PREFIX")->required();
  command->add_option("--usage", options.usage_file)->group("");  // hidden: `run` passes it
  options.selection.add_to(*command);

  command = add("pull", "Import what fits this node from a shared place", pull_bundles,
                {"attnjit bundle pull s3://my-bucket/kernels",
                 "attnjit bundle pull https://example.org/kernels.bundle --arch gfx942"});
  command->add_option("URL", options.place, "A folder, s3://BUCKET/PREFIX, or a bundle's https URL")
      ->required();
  options.selection.add_to(*command, /*with_names=*/false);
  command->add_flag("--all", options.all, "Every target and runtime, not only this node's");
  command->add_flag("--for-job", options.for_job)->group("");  // hidden: `run` passes it
}

const Registration kRegistration("bundle", "Carry kernels between machines", define);

}  // namespace attnjit::cli::bundle_command
