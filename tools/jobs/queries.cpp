// OpenFold3's JSON. Fields that add no token are not checked.
#include "jobs/fields.hpp"
#include "jobs/formats.hpp"

namespace attnjit::jobs {
namespace {

Molecule molecule_type(const Node& node) {
  const std::string type = lower_case(node.text("'molecule_type'"));
  if (type == "protein" || type == "0") return Molecule::kProtein;
  if (type == "rna" || type == "1") return Molecule::kRna;
  if (type == "dna" || type == "2") return Molecule::kDna;
  if (type == "ligand" || type == "3") return Molecule::kLigand;
  fail_at(node.where, "'molecule_type' must be protein, rna, dna or ligand, not {}", quote(type));
}

void warn_of_ignored(const Node& fields, Names names, std::string_view when, Notes& notes) {
  for (const std::string_view name : names) {
    const Node* field = fields.find(name);
    if (field && !(field->scalar.empty() && field->children.empty())) {
      notes.warn(field->where, "OpenFold3 ignores '{}' {}", name, when);
    }
  }
}

void read_polymer(const Node& fields, Chain& chain, Notes& notes) {
  const Node& sequence = fields.at("sequence");
  if (sequence.scalar.empty()) sequence.text("'sequence'");  // says what is wrong
  chain.where = sequence.where;
  chain.sequence = literal_sequence(sequence.scalar, sequence.where, "OpenFold3", notes);
  warn_of_ignored(fields, {"smiles", "ccd_codes"}, "in a polymer", notes);
  const Node* residues = fields.find("non_canonical_residues");
  if (residues == nullptr) return;
  for (const auto& [position, code] : residues->members("'non_canonical_residues'")) {
    const auto at = parse_whole_number(position->scalar);
    if (!at) fail_at(position->where, "{} is not a position", quote(position->scalar));
    if (*at >= 1 && *at <= std::ssize(chain.sequence)) {
      chain.modifications.insert_or_assign(*at, read_code(*code));
    } else {
      notes.warn(position->where, "OpenFold3 ignores position {}: the residues are 1 to {}", *at,
                 chain.sequence.size());
    }
  }
}

void read_small_molecule(const Node& fields, Chain& chain, Notes& notes) {
  warn_of_ignored(fields, {"sequence", "non_canonical_residues"}, "in a ligand", notes);
  if (fields.find("smiles")) {
    warn_of_ignored(fields, {"ccd_codes"}, "beside 'smiles'", notes);
    read_ligand(fields, {}, chain);
  } else if (fields.find("sdf_file_path") && !fields.find("ccd_codes")) {
    notes.doubt(fields.where, "a ligand from an SDF file is left out of the count");
  } else {
    read_ligand(fields, {"ccd_codes"}, chain);
  }
}

Job read_query(const Node::Member& query) {
  Job job{query.key->scalar, query.key->where, TokenRule::kOpenFold3};
  std::set<std::string> taken;
  for (const Node* fields : query.value->at("chains").one_or_many()) {
    const Molecule molecule = molecule_type(fields->at("molecule_type"));
    const Node& names = fields->at("chain_ids");
    const std::vector<std::string> ids = read_ids(names, job.notes);
    for (const std::string& id : ids) {
      if (taken.insert(id).second) continue;
      job.notes.doubt(names.where, "OpenFold3 may merge residues of the two chains {}", quote(id));
    }
    Chain chain{molecule, fields->where, std::ssize(ids)};
    (chain.molecule == Molecule::kLigand ? read_small_molecule : read_polymer)(*fields, chain,
                                                                               job.notes);
    job.chains.push_back(std::move(chain));
  }
  return job;
}

}  // namespace

bool read_queries(const Node& root, const JobFile& file) {
  const Node* queries = root.find("queries");
  if (queries == nullptr || queries->kind == Node::Kind::kScalar) return false;
  const auto members = queries->members("'queries'");
  if (members.empty()) fail_at(queries->where, "'queries' is empty");
  std::map<std::string_view, const Node*> last;
  for (const auto& query : members) last[query.key->scalar] = query.key;
  for (const auto& query : members) {
    if (const Node* kept = last[query.key->scalar]; kept != query.key) {
      file.warn(query.key->where, fmt::format("OpenFold3 skips {}, as line {} uses that name again",
                                              quote(kept->scalar), kept->where.line));
    } else {
      file.reading.attempt([&] { file.add_job(read_query(query)); });
    }
  }
  return true;
}

}  // namespace attnjit::jobs
