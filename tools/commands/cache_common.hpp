#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cache/location.hpp"
#include "command.hpp"
#include "fleet/selection.hpp"
#include "jit/jit.hpp"

// What `attnjit cache` and `attnjit bundle` share.
namespace attnjit::cli {

cache::Options cache_options(const Context& context);

// The stores that a job would use, with a warning if that is a fallback. Throws if one cannot be
// read in full, since it must not pass for empty. Repairs are warned of, or told to `on_repair`.
cache::Stores open_to_read(const Context& context, const cache::Warn& on_repair = {});
// Throws unless Stores::writable is set.
cache::Stores open_to_change(const Context& context);

// --arch, --runtime and --name.
struct SelectionOptions {
  std::vector<std::string> targets;
  std::vector<std::string> runtimes;
  std::vector<std::string> names;

  void add_to(CLI::App& command, bool with_names = true);
  bool empty() const { return targets.empty() && runtimes.empty() && names.empty(); }
  fleet::Selection selection() const;
};

// This machine's GPUs and runtimes, each looked for when it is first asked about.
class Node {
 public:
  static std::vector<std::string> targets();
  // The runtime version that keys hold here for the target's vendor; empty if there is none.
  const std::string& runtime(const std::string& target);

 private:
  std::optional<jit::Jit> jit_;
  std::map<jit::Platform, std::string> runtimes_;
};

Json census_json(const fleet::Census& census);
void print_census(const fleet::Census& census);

// Entries sorted by target, runtime and name, as JSON or as a table.
Json listing_json(std::vector<cache::Record> records, bool with_use);
void print_listing(std::vector<cache::Record> records, bool with_use);

// The time, in the unit of Record::used, that lies `age` ("7d") back. Nothing if `age` is empty.
std::optional<std::int64_t> time_ago(const std::string& age);

}  // namespace attnjit::cli
