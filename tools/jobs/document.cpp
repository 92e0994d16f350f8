#include "jobs/document.hpp"

#include <algorithm>
#include <set>

namespace attnjit::jobs {
namespace {

constexpr std::string_view kMergeKey = "<<";

std::string describe(const Node& node) {
  if (node.kind == Node::Kind::kScalar) return quote(node.scalar);
  if (node.kind == Node::Kind::kList) return "a list";
  return node.kind == Node::Kind::kMap ? "a set of fields" : "nothing";
}

bool same_name(std::string_view a, std::string_view b) {
  const auto fold = [](unsigned char c) { return std::tolower(c); };
  return std::ranges::equal(trim(a), b, {}, fold, fold);
}

}  // namespace

std::string_view Node::text(std::string_view what) const {
  if (kind != Kind::kScalar) fail_at(where, "{} must be text, not {}", what, describe(*this));
  if (trim(scalar).empty()) fail_at(where, "{} is empty", what);
  return trim(scalar);
}

int64_t Node::number(std::string_view what, int64_t low, int64_t high) const {
  const auto value = parse_whole_number(scalar);
  if (!value || *value < low || *value > high) {
    fail_at(where, "{} must be a whole number from {} to {}, not {}", what, low, high,
            describe(*this));
  }
  return *value;
}

std::vector<Node::Member> Node::members(std::string_view what) const {
  if (kind != Kind::kMap)
    fail_at(where, "{} must be a set of fields, not {}", what, describe(*this));
  std::vector<Member> result;
  for (size_t i = 0; i < children.size(); i += 2) {
    if (children[i]->scalar != kMergeKey) result.push_back({children[i], children[i + 1]});
  }
  const Node* merges = find(kMergeKey);
  if (merges == nullptr) return result;
  std::set<std::string_view> names;
  for (const Member& member : result) names.insert(member.key->scalar);
  for (const Node* merged : merges->one_or_many()) {
    for (const Member& member : merged->members("what '<<' merges")) {
      if (names.insert(member.key->scalar).second) result.push_back(member);
    }
  }
  return result;
}

std::vector<const Node*> Node::one_or_many() const {
  return kind == Kind::kList ? children : std::vector{this};
}

const Node* Node::find(std::string_view name) const {
  if (kind != Kind::kMap) return nullptr;
  const Node* found = nullptr;
  for (size_t i = 0; i < children.size(); i += 2) {
    if (!same_name(children[i]->scalar, name)) continue;
    const Node* value = children[i + 1];
    const bool repeats = found && value->kind == Kind::kScalar && value->scalar == found->scalar;
    if (found && !repeats) {
      fail_at(children[i]->where, "'{}' is given twice, here and on line {}", name,
              found->where.line);
    }
    found = value;
  }
  if (found) return found->kind == Kind::kNull ? nullptr : found;
  if (const Node* merges = name == kMergeKey ? nullptr : find(kMergeKey)) {
    for (const Node* merged : merges->one_or_many()) {
      if (const Node* inherited = merged->find(name)) return inherited;
    }
  }
  return nullptr;
}

const Node& Node::at(std::string_view name) const {
  if (const Node* member = find(name)) return *member;
  if (kind == Kind::kMap) fail_at(where, "'{}' is missing", name);
  fail_at(where, "expected a set of fields with '{}', not {}", name, describe(*this));
}

}  // namespace attnjit::jobs
