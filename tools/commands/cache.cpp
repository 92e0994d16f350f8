#include "cache/bundle.hpp"
#include "cache_common.hpp"
#include "frame/output.hpp"
#include "support/scratch_folder.hpp"

namespace attnjit::cli::cache_command {

using cache::Record;

// What the selection takes, without its data.
std::vector<Record> collect(const cache::Stores& stores, const fleet::Selection& selection) {
  std::vector<Record> records;
  const auto add = [&](const Record& record) {
    if (selection.takes(record.description)) records.push_back(record);
  };
  for (cache::Store* store : stores.all()) {
    const size_t before = records.size();
    store->for_each(/*with_data=*/false, add, [&] { records.resize(before); });
  }
  return records;
}

int list(const SelectionOptions& options, const Context& context) {
  const fleet::Selection selection = options.selection();
  std::vector<Record> records = collect(open_to_read(context), selection);
  if (context.json) {
    print_json({{"entries", listing_json(std::move(records), /*with_use=*/true)}});
  } else if (records.empty()) {
    print_status(options.empty() ? "the cache is empty" : "no entry matches");
  } else {
    print_listing(std::move(records), /*with_use=*/true);
  }
  return kExitDone;
}

int stats(const Context& context) {
  const cache::Stores stores = open_to_read(context);
  fleet::Census census;
  for (const Record& record : collect(stores, {})) census.add(record);
  const cache::Options options = cache::Options::from_environment();
  std::int64_t disk_bytes = 0;
  for (cache::Store* store : stores.all()) disk_bytes += store->bytes();

  Table table;
  Json report = Json::object({{"directory", Json()}, {"read_only_directory", Json()}});
  for (const cache::Store* store : stores.all()) {
    const std::string folder = store->directory();
    table.add({store->writable() ? "folder" : "read-only folder", folder});
    report[store->writable() ? "directory" : "read_only_directory"] = folder;
  }
  table.add({"entries", std::to_string(census.total().entries)});
  table.add({"on disk", fmt::format("{} of at most {}", format_bytes(disk_bytes),
                                    format_bytes(options.max_store_bytes))});

  Json bundles = Json::array();
  for (const auto& place : options.bundles) {
    for (const auto& file : cache::bundle_files(place, print_warning)) {
      try {
        const std::int64_t entries = cache::Bundle(file).manifest().entries;
        table.add({"bundle", fmt::format("{} ({})", file.string(), count_of(entries, "entry"))});
        bundles.push_back(Json::object({{"file", file.string()}, {"entries", entries}}));
      } catch (const Error& error) {
        print_warning(fmt::format("ATTNJIT_BUNDLES: {}", error.what()));
      }
    }
  }

  if (context.json) {
    report.update({{"entries", census.total().entries},
                   {"bytes", census.total().bytes},
                   {"disk_bytes", disk_bytes},
                   {"max_disk_bytes", options.max_store_bytes},
                   {"platforms", census_json(census)},
                   {"bundles", bundles}});
    print_json(report);
  } else {
    table.print();
    print_census(census);
  }
  return kExitDone;
}

int verify(const Context& context) {
  cache::Verdict total;
  const cache::Stores stores = open_to_read(context, [&](const std::string& text) {
    total.database_damaged = true;
    print_warning(text);
  });

  bool remains = false;
  for (cache::Store* store : stores.all()) {
    const cache::Verdict verdict = store->verify();
    total.sound += verdict.sound;
    total.damaged += verdict.damaged;
    total.database_damaged |= verdict.database_damaged;
    remains |= !store->writable() && (verdict.damaged > 0 || verdict.database_damaged);
  }
  const bool found = total.damaged > 0 || total.database_damaged;
  if (context.json) {
    print_json({{"sound", total.sound},
                {"damaged", total.damaged},
                {"database_damaged", total.database_damaged},
                {"repaired", found && !remains}});
  } else {
    print_line("{} sound, {} damaged{}", count_of(total.sound, "entry"), total.damaged,
               total.database_damaged ? "; the database was damaged" : "");
    if (found) {
      print_text(remains ? "the folder is read-only, so the damage remains"
                         : "the damage is removed; what was lost will be compiled again");
    }
  }
  return found ? kExitFailed : kExitDone;
}

int report_removal(const Context& context, cache::Store& store, std::int64_t removed,
                   bool dry_run) {
  if (!dry_run) {
    TempFile::remove_abandoned(store.directory());
    ScratchFolder::remove_abandoned();
  }
  if (context.json) {
    print_json({{"removed", removed}, {"disk_bytes", store.bytes()}, {"dry_run", dry_run}});
  } else {
    print_line("{} {}; the cache takes {}", dry_run ? "would remove" : "removed",
               count_of(removed, "entry"), format_bytes(store.bytes()));
  }
  return kExitDone;
}

// Elsewhere an empty variable counts as unset. Here that would empty a cache that was not meant.
void require_named_cache(const Context& context) {
  const char* const variable = std::getenv("ATTNJIT_CACHE_DIR");
  if (!context.cache_dir.empty() || variable == nullptr || *variable != '\0') return;
  fail(ErrorCode::kInvalidArgument,
       "ATTNJIT_CACHE_DIR is empty: name a folder, or unset it to mean the default cache");
}

// Returns false if there is no file that is safe to remove.
bool remove_store_file(const cache::Options& options) {
  const std::filesystem::path& folder = options.directory;
  if (folder.empty() || shared_file_system(folder) ||
      !file_status(cache::StoreFile::database_in(folder))) {
    return false;
  }
  cache::StoreFile file(folder, cache::Store::Access::kReadWrite, options.write_timeout,
                        options.settle_time, {});
  file.remove();
  return true;
}

int clear(const Context& context) {
  require_named_cache(context);
  try {
    const cache::Stores stores = open_to_change(context);
    return report_removal(context, *stores.writable, stores.writable->clear(), false);
  } catch (const Error& error) {
    // On a full disk, which is when this is needed most, not even a deletion can be logged.
    if (!remove_store_file(cache_options(context))) throw;
    print_warning(fmt::format("{}; removed the whole file", error.what()));
    if (context.json) {
      print_json({{"removed", Json()}, {"disk_bytes", 0}, {"dry_run", false}});
    }
    return kExitDone;
  }
}

struct PruneOptions {
  SelectionOptions selection;
  std::string older_than;
  std::string max_size;
  bool other_runtimes = false;
  bool dry_run = false;
};

int prune(const PruneOptions& options, const Context& context) {
  require_named_cache(context);
  const bool filtered =
      !options.selection.empty() || !options.older_than.empty() || options.other_runtimes;
  if (!filtered && options.max_size.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "say what to prune: --older-than, --max-size, --arch, --runtime, --name or "
         "--other-runtimes; attnjit cache clear removes everything");
  }
  const fleet::Selection selection = options.selection.selection();
  const std::optional<std::int64_t> before = time_ago(options.older_than);
  std::optional<std::int64_t> max_bytes;
  if (!options.max_size.empty()) max_bytes = cache::parse_size(options.max_size);

  Node node;
  if (options.other_runtimes && node.runtime("gfx").empty() && node.runtime("sm_").empty()) {
    fail(ErrorCode::kCompiler,
         "this machine has no HIP runtime or NVRTC to compare with; name versions with --runtime");
  }
  const auto unwanted = [&](const Record& record) {
    const cache::Description& description = record.description;
    if (!filtered || !selection.takes(description)) return false;
    if (before && record.used >= *before) return false;
    if (!options.other_runtimes) return true;
    const std::string& here = node.runtime(description.target);
    return !here.empty() && here != description.runtime;
  };
  const cache::Stores stores = open_to_change(context);
  const std::int64_t removed = stores.writable->prune(unwanted, max_bytes, options.dry_run);
  return report_removal(context, *stores.writable, removed, options.dry_run);
}

void define_prune(CLI::App& command) {
  PruneOptions& options =
      define_action(command, prune,
                    {"attnjit cache prune --older-than 30d", "attnjit cache prune --max-size 200M",
                     "attnjit cache prune --arch gfx90a --other-runtimes --dry-run"});
  add_value(command, "--older-than", "AGE", options.older_than,
            "Only entries unused for this long, such as 12h or 30d");
  options.selection.add_to(command);
  command.add_flag("--other-runtimes", options.other_runtimes,
                   "Only entries for another HIP or NVRTC version than this machine's");
  add_value(command, "--max-size", "SIZE", options.max_size,
            "Then remove the least recently used kernels down to this size, such as 500M");
  command.add_flag("--dry-run", options.dry_run, "Count the entries and remove none");
}

const Registration kRegistration("cache", "Look at and tidy the local cache", [](CLI::App& group) {
  CLI::App& lister = *group.add_subcommand("list", "List the entries");
  define_action(lister, list, {"attnjit cache list", "attnjit cache list --arch gfx942 --name 590"})
      .add_to(lister);
  define_action(*group.add_subcommand("stats", "Show the cache's place, size and targets"), stats,
                {"attnjit cache stats", "attnjit cache stats --json"});
  define_action(*group.add_subcommand(
                    "verify", "Check every entry and remove damage; exit 1 if there was any"),
                verify, {"attnjit cache verify"});
  define_prune(
      *group.add_subcommand("prune", "Remove the entries that meet all the given conditions"));
  define_action(*group.add_subcommand("clear", "Remove all entries"), clear,
                {"attnjit cache clear"});
});

}  // namespace attnjit::cli::cache_command
