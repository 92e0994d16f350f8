#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "jobs/document.hpp"
#include "jobs/job.hpp"

// Fields that the models' JSON and YAML have in common.
namespace attnjit::jobs {

using Names = std::initializer_list<std::string_view>;

const Node* find_any(const Node& node, Names names);
const Node& at_any(const Node& node, Names names);

// The items of an optional list.
std::vector<const Node*> items_of(const Node& node, std::string_view name);

Code read_code(const Node& node);

// One id or a list of them.
std::vector<std::string> read_ids(const Node& ids, Notes& notes);

// Reads a ligand's SMILES or codes.
void read_ligand(const Node& fields, Names code_names, Chain& chain);

}  // namespace attnjit::jobs
