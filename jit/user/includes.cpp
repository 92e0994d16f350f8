#include "jit/user/includes.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "jit/user/directives.hpp"
#include "jit/user/standard_headers.hpp"
#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxHeaders = 4096;

fs::path real_path(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path.empty() ? "." : path, ignored);
}

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

std::string include_line(const std::string& name) {
  return name.find('"') == std::string::npos ? fmt::format("#include \"{}\"\n", name)
                                             : fmt::format("#include <{}>\n", name);
}

// The names below `folder` that fit a pattern for fnmatch().
std::vector<fs::path> names_matching(const fs::path& folder, const fs::path& pattern) {
  std::vector<fs::path> names(1);
  for (const fs::path& step : pattern) {
    std::vector<fs::path> longer;
    for (const fs::path& name : names) {
      if (step.native().find_first_of("*\\") == std::string::npos) {
        longer.push_back(name / step);
        continue;
      }
      std::error_code error;
      for (fs::directory_iterator item(folder / name, error), end; item != end;
           item.increment(error)) {
        const fs::path last = item->path().filename();
        if (fnmatch(step.c_str(), last.c_str(), 0) == 0) longer.push_back(name / last);
      }
    }
    names = std::move(longer);
  }
  return names;
}

class Gatherer {
 public:
  Gatherer(Request& request, const SearchPath& search) : request_(request) {
    for (const Header& header : request.headers) {
      given_[fs::path(header.name).lexically_normal()] = &header.text;
    }
    for (const fs::path& folder : search.folders) {
      const fs::path real = real_path(user_path(folder.native()));
      if (!real.empty() && std::ranges::count(folders_, real) == 0) folders_.push_back(real);
    }
    read_options();
    Unit& source = units_.emplace_back(Unit{.text = request.source});
    if (search.source_file) {
      source.path = real_path(search.source_file->parent_path()) / search.source_file->filename();
      source.place = source.path;
    }
  }

  void run() {
    // A header may define a macro by which an earlier one includes, so look again while any come.
    for (size_t scanned = 0; scanned < units_.size();) {
      for (; scanned < units_.size(); ++scanned) {
        Unit& unit = units_[scanned];
        request_.open_includes |= names_runtime_macro(unit.text);
        Scan scan = directives_.read(unit.text);
        unit.conditions = std::move(scan.conditions);
        unit.code = std::move(scan.code);
        for (Include& include : scan.includes) {
          include.computed() ? unit.computed.push_back(std::move(include)) : follow(unit, include);
        }
      }
      for (size_t i = 0; i < scanned; ++i) {
        for (const Include& include : units_[i].computed) follow(units_[i], include);
        std::vector<std::string> conditions = directives_.conditions_in(units_[i].code);
        conditions.insert(conditions.end(), units_[i].conditions.begin(),
                          units_[i].conditions.end());
        for (const std::string& condition : conditions) {
          for (const Include& probe : directives_.probes_behind_macros(condition)) {
            follow(units_[i], probe);
          }
        }
      }
    }
    if (files_.empty()) return;
    names_suffice() ? add_by_name() : add_as_tree();
  }

 private:
  // The source, a given header, or a file.
  struct Unit {
    std::string text;
    fs::path path;                  // a file's, as the system resolves it
    fs::path place;                 // the same without "..", or a given header's name
    const Unit* same_as = nullptr;  // a link led to this file before
    std::vector<Include> computed;
    std::vector<std::string> conditions;
    std::string code;
  };

  struct Edge {
    const Unit* from;
    std::string name;
    bool quoted;
    const Unit* to;  // null if there is no such file
  };

  void read_options() {
    std::string previous;
    for (const std::string& option : request_.options) {
      std::string definition = previous == "-D" || previous == "--define-macro" ? option : "";
      for (const std::string_view prefix : {"-D", "--define-macro="}) {
        if (option.starts_with(prefix)) definition = option.substr(prefix.size());
      }
      previous = option;
      request_.open_includes |= names_runtime_macro(option);
      if (definition.empty()) {
        request_.open_includes |= option.find_first_of("./") != std::string::npos;
      } else if (const size_t sign = definition.find('='); sign != std::string::npos) {
        directives_.define(definition.replace(sign, 1, " "));
      } else {
        directives_.define(definition + " 1");
      }
    }
  }

  void follow(const Unit& from, const Include& include) {
    request_.open_includes |= include.computed() || include.next;
    for (const std::string& spelling : directives_.spellings(include)) {
      const std::string name = spelling.substr(1, spelling.size() - 2);
      const bool quoted = spelling[0] == '"';
      follow_name(from, include, name, quoted);
      const auto pattern =
          include.probe && include.computed() ? with_any_numbers(name) : std::nullopt;
      if (!pattern) continue;
      for (const fs::path& match : names_in_reach(from, *pattern)) {
        follow_name(from, include, match, quoted);
      }
    }
  }

  void follow_name(const Unit& from, const Include& include, const std::string& name, bool quoted) {
    const Unit* to = include.next ? find_all(name) : find(from, name, quoted);
    request_.open_includes |= name[0] == '/' || (to == nullptr && !is_runtime_header(name));
    if (to != nullptr || !quoted || include.probe) edges_.push_back({&from, name, quoted, to});
    needs_tree_ |= include.next && to != nullptr;
  }

  std::set<fs::path> names_in_reach(const Unit& from, const std::string& pattern) const {
    std::set<fs::path> names;
    std::vector<fs::path> folders = folders_;
    folders.push_back(from.path.parent_path());
    for (const fs::path& folder : folders) {
      for (fs::path& name : names_matching(folder, pattern)) names.insert(std::move(name));
    }
    for (const auto& [name, text] : given_) {
      if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) names.insert(name);
    }
    return names;
  }

  const Unit* find(const Unit& from, const fs::path& name, bool quoted) {
    const Unit* found = nullptr;
    if (quoted && name.is_relative()) {
      found = from.path.empty() ? given(from.place.parent_path() / name)
                                : file(from.path.parent_path(), name);
      beside_source_ |= found != nullptr && &from == &units_[0] && !from.path.empty();
    }
    if (found == nullptr) found = given(name);
    if (found == nullptr && name.is_absolute()) {
      found = file(name.parent_path(), name.filename());
      if (found != nullptr) absolute_names_[name] = found;
      return found;
    }
    for (auto folder = folders_.begin(); found == nullptr && folder != folders_.end(); ++folder) {
      found = file(*folder, name);
      if (found != nullptr) used_folders_.insert(*folder);
    }
    return found;
  }

  const Unit* find_all(const fs::path& name) {
    const Unit* last = nullptr;
    for (const fs::path& folder : folders_) {
      if (const Unit* found = file(folder, name)) {
        used_folders_.insert(folder);
        last = found;
      }
    }
    return last;
  }

  const Unit* given(const fs::path& name) {
    const auto header = given_.find(name.lexically_normal());
    if (header == given_.end()) return nullptr;
    const Unit*& unit = given_units_[header->first];
    if (unit == nullptr) unit = &units_.emplace_back(Unit{*header->second, {}, header->first});
    return unit;
  }

  const Unit* file(const fs::path& folder, const fs::path& name) {
    const fs::path path = folder / name;
    const auto status = file_status(path);
    if (!status || !status->regular) return nullptr;

    fs::path walked = folder;
    for (const fs::path& step : name) {
      if (walked == folder || step == "..") note_folder(walked);
      walked /= step;
      if (step == "..") note_folder(walked);
    }
    const Unit*& unit = files_[path.lexically_normal()];
    const Unit*& first = by_real_path_[real_path(path)];
    if (unit != nullptr && unit != first && (first == nullptr || unit->same_as != first)) {
      fail(ErrorCode::kUnsupported,
           "{} is not {}, since '..' follows a link there: include it by a path without '..'",
           path.string(), unit->path.string());
    }
    if (unit != nullptr) return unit;
    std::string text = first == nullptr ? read_source(path) : "";
    bytes_ += text.size();
    if (files_.size() > kMaxHeaders || bytes_ > kMaxSourceBytes) {
      fail(ErrorCode::kUnsupported, "the source includes more than {} files or {} MiB", kMaxHeaders,
           kMaxSourceBytes >> 20);
    }
    unit = &units_.emplace_back(Unit{std::move(text), path, path.lexically_normal(), first});
    if (first == nullptr) first = unit;
    return unit;
  }

  void note_folder(const fs::path& folder) {
    walked_.insert((folder / "").lexically_normal().parent_path());
  }

  // Whether each file has one name, which means that file wherever it is written.
  bool names_suffice() const {
    if (needs_tree_ || !given_.empty()) return false;
    std::map<fs::path, const Unit*> by_name;
    std::map<const Unit*, fs::path> names;
    for (const Edge& edge : edges_) {
      if (edge.to == nullptr) continue;
      const fs::path name = edge.name;
      if (name.is_absolute() || name != name.lexically_normal() || *name.begin() == ".." ||
          edge.to->same_as != nullptr || names.emplace(edge.to, name).first->second != name) {
        return false;
      }
      by_name.emplace(name, edge.to);
    }
    return std::ranges::all_of(edges_, [&](const Edge& edge) {
      auto found = by_name.end();
      if (edge.quoted) found = by_name.find(names[edge.from].parent_path() / edge.name);
      if (found == by_name.end()) found = by_name.find(edge.name);
      return (found == by_name.end() ? nullptr : found->second) == edge.to;
    });
  }

  void add_by_name() {
    std::set<const Unit*> added{nullptr};
    for (const Edge& edge : edges_) {
      if (added.insert(edge.to).second) request_.headers.push_back({edge.name, edge.to->text});
    }
  }

  // The files keep their places below the highest folders that any include reached. Those are
  // named @0, @1 and so on.
  std::string name_in_tree(const fs::path& place) {
    const fs::path& top =
        *std::ranges::find_if(walked_, [&](const fs::path& at) { return is_within(place, at); });
    const size_t number = tops_.emplace(top, tops_.size()).first->second;
    if (place == top) return fmt::format("@{}", number);
    return fmt::format("@{}/{}", number, place.lexically_relative(top).string());
  }

  void add_as_tree() {
    std::map<std::string, std::string> headers;
    for (const Unit& unit : units_) {
      if (unit.path.empty() || (&unit == &units_[0] && !beside_source_)) continue;
      // Under #pragma once, a copy would count as another file.
      headers.emplace(name_in_tree(unit.place),
                      unit.same_as ? include_line(name_in_tree(unit.same_as->place)) : unit.text);
    }
    for (const auto& [name, unit] : absolute_names_) {
      headers.emplace(name, include_line(name_in_tree(unit->place)));
    }
    // ".." leads only out of a folder that exists.
    for (const fs::path& folder : walked_) {
      const std::string prefix = name_in_tree(folder) + "/";
      const auto next = headers.lower_bound(prefix);
      if (next == headers.end() || !next->first.starts_with(prefix)) headers[prefix + ".keep"];
    }
    for (const fs::path& folder : folders_) {
      if (used_folders_.contains(folder)) request_.include_dirs.push_back(name_in_tree(folder));
    }
    if (beside_source_) request_.source = include_line(name_in_tree(units_[0].place));
    for (auto& [name, text] : headers) request_.headers.push_back({name, std::move(text)});
  }

  Request& request_;
  Directives directives_;
  std::map<fs::path, const std::string*> given_;
  std::vector<fs::path> folders_;

  std::deque<Unit> units_;  // the source first
  std::vector<Edge> edges_;
  std::map<fs::path, const Unit*> given_units_, files_, by_real_path_, absolute_names_;
  std::set<fs::path> used_folders_, walked_;
  std::map<fs::path, size_t> tops_;
  size_t bytes_ = 0;
  bool beside_source_ = false;
  bool needs_tree_ = false;
};

}  // namespace

std::string read_source(const fs::path& path) try {
  File file = path == "-" ? File::standard_input() : File::open(path);
  std::string text;
  file.read_chunks([&](std::string_view chunk) {
    text += chunk;
    if (text.size() > kMaxSourceBytes) {
      fail(ErrorCode::kUnsupported, "{} is larger than {} MiB", path.string(),
           kMaxSourceBytes >> 20);
    }
  });
  return text;
} catch (const Error& error) {
  throw Error(ErrorCode::kInvalidArgument, error.what());
}

void gather_headers(Request& request, const SearchPath& search) { Gatherer(request, search).run(); }

}  // namespace attnjit::jit
