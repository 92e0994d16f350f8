#include "prewarm/sources.hpp"

#include <algorithm>
#include <map>

#include "runtime/user_request.hpp"
#include "support/error.hpp"

namespace attnjit::prewarm {
namespace {

std::string features_of(const std::string& target) {
  return target.substr(std::min(target.find(':'), target.size()));
}

// With the features that the user names, or else with those that were recorded.
std::vector<std::string> with_features(const templates::Target& target,
                                       const std::vector<std::string>& names,
                                       const std::string& recorded) {
  const std::string bare(target.name);
  std::vector<std::string> result;
  for (const std::string& name : names) {
    if (!features_of(name).empty() && &templates::find_target(name) == &target) {
      result.push_back(bare + features_of(name));
    }
  }
  // Of the targets that prewarm knows, only these have features.
  if (result.empty()) result.push_back(bare + (bare.starts_with("gfx9") ? recorded : ""));
  return result;
}

}  // namespace

Sources::Sources(const std::vector<std::string>& lines,
                 const std::vector<const templates::Target*>& targets,
                 const std::vector<std::string>& names, Shard shard, const Say& warn) {
  std::vector<const std::string*> sources;
  for (const std::string& line : lines) {
    if (!reader_.add_text(line)) sources.push_back(&line);
  }
  std::map<cache::Key, Item> unique;
  int unmatched = 0;
  for (const std::string* line : sources) {
    const jit::Request source = reader_.read(*line);
    bool matched = targets.empty();
    for (const templates::Target* target : targets) {
      if (jit::platform_of(target->name) != jit::platform_of(source.target)) continue;
      matched = true;
      for (const std::string& id : with_features(*target, names, features_of(source.target))) {
        unique.emplace(content_digest(runtime::for_target(source, id)), Item{*line, id});
      }
    }
    unmatched += !matched;
  }
  if (unmatched > 0) {
    warn(fmt::format("skipping {} of the recorded sources: no target is of their GPU's vendor",
                     unmatched));
  }
  for (int position = 0; auto& [digest, item] : unique) {
    if (position++ % shard.count == shard.index) items_.push_back(std::move(item));
  }
}

jit::Request Sources::request(int64_t index) const {
  return runtime::for_target(reader_.read(items_[index].line), items_[index].target);
}

int64_t Sources::count_cached(jit::Jit& jit, const Say& explain) const {
  int64_t cached = 0;
  for (int64_t index = 0; index < size(); ++index) {
    const bool tell = explain && cached == index;
    const jit::Request wanted = request(index);
    try {
      if (jit.is_cached(wanted)) {
        ++cached;
      } else if (tell) {
        explain(jit.explain_miss(wanted));
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kCompiler) throw;
      if (tell) explain(error.what());  // with no runtime there is no key
    }
  }
  return cached;
}

}  // namespace attnjit::prewarm
