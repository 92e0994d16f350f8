#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "jobs/text.hpp"

namespace attnjit::jobs {

// A value of a JSON or YAML file that knows its line. Accessors throw with that line.
// Scalars stay text, so that the ligands `NO` and `001` are not taken for a boolean and a number.
struct Node {
  enum class Kind : uint8_t { kNull, kScalar, kList, kMap };
  struct Member {
    const Node* key;
    const Node* value;
  };

  Kind kind = Kind::kNull;
  Location where;
  std::string scalar;
  std::vector<const Node*> children;  // of a map: key, value, key, value

  // In each of these, `what` names the value in a message.
  std::string_view text(std::string_view what) const;  // trimmed and not empty
  int64_t number(std::string_view what, int64_t low, int64_t high) const;
  std::vector<Member> members(std::string_view what) const;  // follows YAML's merge key

  // The items of a list, or else this value alone.
  std::vector<const Node*> one_or_many() const;

  // The member with this name, in any case. A null counts as absent, as does all of a non-map.
  const Node* find(std::string_view name) const;
  const Node& at(std::string_view name) const;
};

// Owns the nodes of one file. `source` must outlive it.
struct Document {
  static Document from_json(std::string_view text, std::string_view source);
  static Document from_yaml(std::string_view text, std::string_view source);

  const Node& root() const { return nodes.front(); }

  std::deque<Node> nodes;
};

}  // namespace attnjit::jobs
