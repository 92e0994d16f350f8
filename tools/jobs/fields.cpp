#include "jobs/fields.hpp"

#include <fmt/ranges.h>

#include <span>

namespace attnjit::jobs {

const Node* find_any(const Node& node, Names names) {
  for (const std::string_view name : names) {
    if (const Node* member = node.find(name)) return member;
  }
  return nullptr;
}

const Node& at_any(const Node& node, Names names) {
  if (const Node* member = find_any(node, names)) return *member;
  fail_at(node.where, "'{}' is missing", fmt::join(std::span(names), "' or '"));
}

std::vector<const Node*> items_of(const Node& node, std::string_view name) {
  const Node* member = node.find(name);
  return member ? member->one_or_many() : std::vector<const Node*>{};
}

Code read_code(const Node& node) {
  std::string code = upper_case(node.text("a CCD code"));
  if (code.starts_with("CCD_")) code.erase(0, 4);
  return {code, node.where};
}

std::vector<std::string> read_ids(const Node& ids, Notes& notes) {
  std::vector<std::string> names;
  for (const Node* id : ids.one_or_many()) {
    if (id->text("a chain id").find_first_of(",; ") != std::string_view::npos) {
      notes.warn(id->where, "{} names one chain; write several ids as a list", quote(id->scalar));
    }
    names.push_back(id->scalar);
  }
  if (names.empty()) fail_at(ids.where, "the list of chain ids is empty");
  return names;
}

void read_ligand(const Node& fields, Names code_names, Chain& chain) {
  const Node* smiles = fields.find("smiles");
  const Node* codes = find_any(fields, code_names);
  if (codes && codes->one_or_many().empty()) codes = nullptr;
  if ((smiles == nullptr) == (codes == nullptr)) {
    fail_at(fields.where, "a ligand needs either 'smiles' or CCD codes ('{}'){}",
            fmt::join(std::span(code_names), "', '"), smiles ? ", not both" : "");
  }
  if (smiles) {
    chain.smiles = smiles->text("'smiles'");
    chain.where = smiles->where;
  } else {
    for (const Node* code : codes->one_or_many()) chain.components.push_back(read_code(*code));
  }
}

}  // namespace attnjit::jobs
