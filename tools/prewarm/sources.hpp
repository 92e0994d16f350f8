#pragma once

#include <string>
#include <vector>

#include "jit/jit.hpp"
#include "prewarm/selection.hpp"
#include "runtime/source_record.hpp"

namespace attnjit::prewarm {

// Users' own sources from records, each for every target of the platform that it was recorded on.
class Sources {
 public:
  using Say = std::function<void(std::string_view)>;

  Sources() = default;

  // `names` are the targets as the user gave them, perhaps with features. Throws
  // Error(kInvalidArgument) for a damaged line.
  Sources(const std::vector<std::string>& lines,
          const std::vector<const templates::Target*>& targets,
          const std::vector<std::string>& names, Shard shard, const Say& warn);

  int64_t size() const { return std::ssize(items_); }

  // Requests are made as they are needed, since each has a copy of its headers.
  jit::Request request(int64_t index) const;

  // How many are cached. `explain`, if set, is told why the first that is not is missing.
  int64_t count_cached(jit::Jit& jit, const Say& explain) const;

 private:
  struct Item {
    std::string line;
    std::string target;
  };

  runtime::SourceReader reader_;
  std::vector<Item> items_;
};

}  // namespace attnjit::prewarm
