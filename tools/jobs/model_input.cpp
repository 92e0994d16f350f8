// The JSON and YAML inputs of the folding models. Fields that add no token are not checked.
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "jobs/formats.hpp"
#include "jobs/limits.hpp"
#include "support/file.hpp"

namespace attnjit::jobs {
namespace {

using Names = std::initializer_list<std::string_view>;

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

// The items of an optional list.
std::vector<const Node*> items_of(const Node& node, std::string_view name) {
  const Node* member = node.find(name);
  return member ? member->one_or_many() : std::vector<const Node*>{};
}

Code read_code(const Node& node) {
  std::string code = upper_case(node.text("a CCD code"));
  if (code.starts_with("CCD_")) code.erase(0, 4);
  return {code, node.where};
}

int64_t count_ids(const Node& ids) {
  const auto items = ids.one_or_many();
  if (items.empty()) fail_at(ids.where, "the list of chain ids is empty");
  for (const Node* id : items) {
    if (id->text("a chain id").find(',') != std::string_view::npos) {
      fail_at(id->where, "{} would be one chain; write several ids as a list", quote(id->scalar));
    }
  }
  return std::ssize(items);
}

void read_sequence(const Node& fields, Chain& chain) {
  const Node& sequence = fields.at("sequence");
  chain.residues = count_residues(sequence.text("'sequence'"), sequence.where);
  if (chain.residues == 0) fail_at(sequence.where, "'sequence' is empty");
}

void add_modification(const Node& position, const Node& code, Chain& chain) {
  const int64_t at = position.number("the position of a modified residue", 1, chain.residues);
  chain.modifications.insert_or_assign(at, read_code(code));
}

// A ligand has SMILES or codes.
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

void add_uncounted(const Node& node, std::string_view what, Job& job) {
  job.doubts.push_back(fmt::format("{}: {} is left out of the count", to_string(node.where), what));
}

// ---- OpenFold3 ----

Molecule openfold3_molecule(const Node& node) {
  const std::string type = lower_case(node.text("'molecule_type'"));
  if (type == "protein" || type == "0") return Molecule::kProtein;
  if (type == "rna" || type == "dna" || type == "1" || type == "2") return Molecule::kNucleicAcid;
  if (type == "ligand" || type == "3") return Molecule::kLigand;
  fail_at(node.where, "'molecule_type' must be protein, rna, dna or ligand, not {}", quote(type));
}

Job read_query(const Node::Member& query) {
  Job job{query.key->scalar, query.key->where};
  for (const Node* fields : query.value->at("chains").one_or_many()) {
    Chain chain{openfold3_molecule(fields->at("molecule_type")), fields->where,
                count_ids(fields->at("chain_ids"))};
    if (chain.molecule != Molecule::kLigand) {
      read_sequence(*fields, chain);
      if (const Node* residues = fields->find("non_canonical_residues")) {
        for (const auto& [position, code] : residues->members("'non_canonical_residues'")) {
          add_modification(*position, *code, chain);
        }
      }
    } else if (fields->find("sdf_file_path") && !find_any(*fields, {"smiles", "ccd_codes"})) {
      add_uncounted(*fields, "a ligand from an SDF file", job);
    } else {
      read_ligand(*fields, {"ccd_codes"}, chain);
    }
    job.chains.push_back(std::move(chain));
  }
  return job;
}

// ---- AlphaFold3, AlphaFold Server, Protenix and Boltz: dialects of one layout ----

Molecule entity_molecule(const Node& key) {
  const std::string type = lower_case(trim(key.scalar));
  if (type == "protein" || type == "proteinchain") return Molecule::kProtein;
  if (type == "rna" || type == "dna" || type == "rnasequence" || type == "dnasequence") {
    return Molecule::kNucleicAcid;
  }
  if (type == "ligand" || type == "ion") return Molecule::kLigand;
  fail_at(key.where, "{} is not a kind of molecule: expected protein, rna, dna or ligand",
          quote(key.scalar));
}

// Protenix puts codes, a file or SMILES in one field: CCD_NAG_BMA, FILE_x.sdf or CCO.
void read_server_ligand(const Node& ligand, Chain& chain, Job& job) {
  const std::string_view text = ligand.text("'ligand'");
  if (upper_case(text.substr(0, 4)) == "CCD_") {
    for (const std::string_view code : split(text.substr(4), "_")) {
      chain.components.push_back({upper_case(code), ligand.where});
    }
  } else if (text.starts_with("FILE_")) {
    add_uncounted(ligand, "a ligand from a structure file", job);
  } else {
    chain.smiles = text;
    chain.where = ligand.where;
  }
}

Chain read_entity(const Node& entry, Job& job) {
  const auto members = entry.members("an entry of 'sequences'");
  if (members.size() != 1) {
    fail_at(entry.where,
            "an entry of 'sequences' must hold one molecule, with its fields inside it");
  }
  const Node& fields = *members[0].value;
  Chain chain{entity_molecule(*members[0].key), entry.where};
  if (const Node* count = fields.find("count")) {
    chain.copies = count->number("'count'", 1, kMaxTokens);
  } else if (const Node* ids = fields.find("id")) {
    chain.copies = count_ids(*ids);
  }

  if (chain.molecule != Molecule::kLigand) {
    read_sequence(fields, chain);
    for (const Node* change : items_of(fields, "modifications")) {
      add_modification(at_any(*change, {"position", "ptmPosition", "basePosition"}),
                       at_any(*change, {"ccd", "ptmType", "modificationType"}), chain);
    }
    for (const Node* glycan : items_of(fields, "glycans")) add_uncounted(*glycan, "a glycan", job);
  } else if (const Node* ligand = fields.find("ligand")) {
    read_server_ligand(*ligand, chain, job);
  } else {
    read_ligand(fields, {"ccdCodes", "ccd", "ion"}, chain);
  }
  return chain;
}

void read_bonds(const Node& root, Job& job) {
  // An atom is [chain, residue, name], or in Protenix its name alone.
  const auto add = [&](const Node* atom) {
    if (atom && !atom->one_or_many().empty())
      job.bonded_atoms.insert(atom->one_or_many().back()->scalar);
  };
  for (const Node* pair : items_of(root, "bondedAtomPairs")) {
    std::ranges::for_each(pair->one_or_many(), add);
  }
  std::vector<const Node*> bonds = items_of(root, "covalent_bonds");
  for (const Node* constraint : items_of(root, "constraints")) {
    if (const Node* bond = constraint->find("bond")) bonds.push_back(bond);
  }
  for (const Node* bond : bonds) {
    add(find_any(*bond, {"atom1", "left_atom"}));
    add(find_any(*bond, {"atom2", "right_atom"}));
  }
}

void read_own_components(const Node& root, const std::filesystem::path& folder, Job& job) {
  if (const Node* text = root.find("userCCD"); text && !trim(text->scalar).empty()) {
    job.own_components = parse_components(text->scalar, to_string(text->where) + ": userCCD");
  } else if (const Node* name = root.find("userCCDPath"); name && !name->scalar.empty()) {
    const auto path = folder / name->scalar;
    // A pipe or a device that a job file names could block for ever.
    if (const auto status = file_status(path); !status || !status->regular) {
      fail_at(name->where, "'userCCDPath' names {}, which is not a file", source_name(path));
    }
    job.own_components = read_components(path);
  }
}

Job read_complex(const Node& root, std::string_view name, const std::filesystem::path& folder) {
  const Node* own_name = root.find("name");
  Job job{own_name && !own_name->scalar.empty() ? own_name->scalar : std::string(name), root.where};
  for (const Node* entry : root.at("sequences").one_or_many()) {
    job.chains.push_back(read_entity(*entry, job));
  }
  read_bonds(root, job);
  read_own_components(root, folder, job);
  job.predicts_affinity = std::ranges::any_of(
      items_of(root, "properties"), [](const Node* item) { return item->find("affinity"); });
  return job;
}

std::string_view model_of(const Node& job, bool in_list) {
  if (find_any(job, {"dialect", "modelSeeds"})) return "alphafold3";
  return in_list ? "protenix" : "boltz2";
}

}  // namespace

std::optional<JobFile> read_model_input(const Node& root, std::string_view name,
                                        const std::filesystem::path& folder) {
  JobFile file;
  if (const Node* queries = root.find("queries")) {
    file.model = "openfold3";
    for (const auto& query : queries->members("'queries'")) file.jobs.push_back(read_query(query));
    if (file.jobs.empty()) fail_at(queries->where, "'queries' is empty");
    return file;
  }
  const auto items = root.one_or_many();
  if (std::ranges::none_of(items, [](const Node* item) { return item->find("sequences"); })) {
    return std::nullopt;
  }
  file.model = model_of(*items[0], root.kind == Node::Kind::kList);
  for (const Node* item : items) file.jobs.push_back(read_complex(*item, name, folder));
  return file;
}

}  // namespace attnjit::jobs
