#include "prewarm/selection.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>
#include <unordered_set>

#include "jobs/text.hpp"
#include "runtime/driver.hpp"
#include "templates/source.hpp"

namespace attnjit::prewarm {

using templates::Target;
using templates::Variant;

std::vector<const Target*> choose_targets(const std::vector<std::string>& names,
                                          const std::function<void(std::string_view)>& warn) {
  std::vector<const Target*> targets;
  const auto add = [&](const Target& target) {
    if (std::ranges::find(targets, &target) == targets.end()) targets.push_back(&target);
  };
  for (const std::string& name : names) add(templates::find_target(name));
  if (!names.empty()) return targets;
  for (const runtime::Device* device : runtime::all_devices()) {
    try {
      add(device->target());
    } catch (const Error& error) {  // such as the integrated GPU beside the real ones
      warn(fmt::format("skipping {}: {}", device->info().name, error.what()));
    }
  }
  return targets;
}

std::vector<std::string> names_of(const std::vector<const Target*>& targets) {
  const auto names = targets | std::views::transform(&Target::name);
  return {names.begin(), names.end()};
}

Shard parse_shard(std::string_view text) {
  constexpr int kMaxShards = 1'000'000;
  const auto parts = jobs::split(text, "/");
  const int64_t index = jobs::parse_whole_number(parts.front()).value_or(-1);
  const int64_t count = jobs::parse_whole_number(parts.back()).value_or(0);
  if (parts.size() != 2 || count < 1 || count > kMaxShards || index < 0 || index > count) {
    fail(ErrorCode::kInvalidArgument,
         "--shard must be I/N, with N from 1 to {} and I from 0 to N, not {}", kMaxShards,
         jobs::quote(text));
  }
  return {static_cast<int>(index % count), static_cast<int>(count)};
}

std::vector<Variant> select_kernels(const std::vector<const Target*>& targets,
                                    const std::vector<templates::Signature>& calls, Shard shard) {
  std::unordered_set<Variant, templates::VariantHash> unique;
  for (const Target* target : targets) {
    for (const templates::Signature& call : calls) {
      for (const Variant& variant : templates::variants_for(*target, call)) unique.insert(variant);
    }
  }
  // Kernels that take alike long to compile are neighbours, so dealing them out balances the
  // shards.
  std::map<std::tuple<bool, std::string_view, std::string>, Variant> ordered;
  for (const Variant& variant : unique) {
    ordered.emplace(
        std::tuple(!variant.generic(), variant.target->name, templates::kernel_name(variant)),
        variant);
  }
  std::vector<Variant> selected;
  for (int position = 0; const auto& [order, variant] : ordered) {
    if (position++ % shard.count == shard.index) selected.push_back(variant);
  }
  return selected;
}

}  // namespace attnjit::prewarm
