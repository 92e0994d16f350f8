// AlphaFold3, AlphaFold Server, Protenix and Boltz: dialects of one layout, in JSON or YAML. Fields
// that add no token are not checked.
#include <algorithm>

#include "jobs/fields.hpp"
#include "jobs/formats.hpp"
#include "jobs/limits.hpp"
#include "support/file.hpp"

namespace attnjit::jobs {
namespace {

enum class Dialect : uint8_t { kAlphaFold3, kServer, kProtenix, kBoltz };

// The Server's files need not name their dialect, and Protenix's extend them.
Dialect dialect_of(const Node& job, bool in_list) {
  bool server_layout = in_list;
  bool server_fields = job.find("dialect") != nullptr;
  for (const Node* entry : items_of(job, "sequences")) {
    server_layout |=
        find_any(*entry, {"proteinChain", "dnaSequence", "rnaSequence", "ion"}) != nullptr;
    if (const Node* protein = entry->find("proteinChain")) {
      server_fields |=
          find_any(*protein, {"useStructureTemplate", "maxTemplateDate", "glycans"}) != nullptr;
    }
  }
  if (server_layout) return server_fields ? Dialect::kServer : Dialect::kProtenix;
  return find_any(job, {"dialect", "modelSeeds"}) ? Dialect::kAlphaFold3 : Dialect::kBoltz;
}

Molecule molecule_of(const Node& key) {
  const std::string type = lower_case(trim(key.scalar));
  if (type == "protein" || type == "proteinchain") return Molecule::kProtein;
  if (type == "rna" || type == "rnasequence") return Molecule::kRna;
  if (type == "dna" || type == "dnasequence") return Molecule::kDna;
  if (type == "ligand" || type == "ion") return Molecule::kLigand;
  fail_at(key.where, "{} is not a kind of molecule: expected protein, rna, dna or ligand",
          quote(key.scalar));
}

class ComplexReader {
 public:
  ComplexReader(const Node& root, Dialect dialect, const JobFile& file)
      : root_(root), dialect_(dialect), file_(file) {}

  Job read() && {
    const Node* name = root_.find("name");
    job_.name = name && !name->scalar.empty() ? name->scalar : file_.name;
    job_.where = root_.where;
    job_.model = dialect_ == Dialect::kBoltz      ? TokenRule::kBoltz2
                 : dialect_ == Dialect::kProtenix ? TokenRule::kProtenix
                                                  : TokenRule::kAlphaFold3;
    std::vector<BoltzEntry> entries;
    for (const Node* entry : root_.at("sequences").one_or_many()) {
      entries.push_back(read_entry(*entry));
    }
    if (dialect_ == Dialect::kBoltz) {
      add_boltz_chains(entries, job_);
    } else {
      for (BoltzEntry& entry : entries) job_.chains.push_back(std::move(entry.chain));
    }
    read_bonds();
    read_own_components();
    job_.predicts_affinity = std::ranges::any_of(
        items_of(root_, "properties"), [](const Node* item) { return item->find("affinity"); });
    return std::move(job_);
  }

 private:
  std::string_view model() const {
    return dialect_ == Dialect::kBoltz      ? "Boltz"
           : dialect_ == Dialect::kProtenix ? "Protenix"
                                            : "AlphaFold3";
  }

  // AlphaFold3 refuses a field that it does not know. These two pass over it.
  bool ignores_fields() const {
    return dialect_ == Dialect::kBoltz || dialect_ == Dialect::kProtenix;
  }

  BoltzEntry read_entry(const Node& node) {
    const auto members = node.members("an entry of 'sequences'");
    const bool takes_first =
        ignores_fields() && !members.empty() && members[0].value->kind == Node::Kind::kMap;
    if (members.size() != 1 && !takes_first) {
      fail_at(node.where,
              "an entry of 'sequences' must hold one molecule, with its fields inside it");
    }
    for (size_t i = 1; i < members.size(); ++i) {
      if (dialect_ != Dialect::kBoltz || members[i].key->scalar == members[0].key->scalar) {
        fail_at(members[i].key->where, "{} needs an entry of its own in 'sequences'",
                quote(members[i].key->scalar));
      }
      job_.notes.warn(members[i].key->where, "Boltz ignores {} beside {}; check its indentation",
                      quote(members[i].key->scalar), quote(members[0].key->scalar));
    }
    const Node& fields = *members[0].value;
    BoltzEntry entry{{molecule_of(*members[0].key), node.where}};
    Chain& chain = entry.chain;
    const Node* count = fields.find("count");
    const Node* ids = fields.find("id");
    if (ids && (count == nullptr || dialect_ == Dialect::kBoltz)) {
      entry.ids = read_ids(*ids, job_.notes);
      chain.copies = std::ssize(entry.ids);
    } else if (count) {
      chain.copies = count->number("'count'", 1, kMaxTokens);
    }

    if (chain.molecule != Molecule::kLigand) {
      read_polymer(fields, chain);
      entry.text = fields.at("sequence").scalar;
    } else if (const Node* ligand = fields.find("ligand")) {
      read_server_ligand(*ligand, chain);
      entry.text = ligand->scalar;
    } else {
      read_ligand(fields, {"ccdCodes", "ccd", "ion"}, chain);
      const Node& text = at_any(fields, {"smiles", "ccdCodes", "ccd", "ion"});
      entry.text = text.scalar;
      for (const Node* code : text.children) entry.text += ' ' + code->scalar;
    }
    if (ignores_fields()) warn_of_ignored(fields, entry);
    return entry;
  }

  // Those whose names promise tokens.
  void warn_of_ignored(const Node& fields, const BoltzEntry& entry) {
    constexpr std::string_view kStems[] = {"count", "cop",    "num", "stoich", "modif",   "ptm",
                                           "non_c", "glycan", "ccd", "smiles", "sequence"};
    const bool ligand = entry.chain.molecule == Molecule::kLigand;
    for (const auto& [key, value] : fields.members("a molecule")) {
      const std::string name = lower_case(trim(key->scalar));
      const bool used = name == "count" ? entry.ids.empty()
                        : ligand        ? name.starts_with("ccd") || name == "smiles"
                                        : name == "sequence" || key->scalar == "modifications";
      const bool empty = value->scalar.empty() && value->children.empty();
      if (used || empty) continue;
      if (std::ranges::any_of(kStems, [&](auto stem) { return name.starts_with(stem); })) {
        job_.notes.warn(key->where, "{} ignores {} here", model(), quote(key->scalar));
      }
    }
  }

  void read_polymer(const Node& fields, Chain& chain) {
    const Node& sequence = fields.at("sequence");
    const std::string_view text = sequence.scalar;
    chain.where = sequence.where;
    if (dialect_ == Dialect::kBoltz && !text.empty()) {
      chain.sequence = literal_sequence(text, sequence.where, "Boltz", job_.notes);
    } else {
      chain.sequence = tidy_sequence(sequence.text("'sequence'"), sequence.where);
      if (chain.sequence.empty()) fail_at(sequence.where, "'sequence' is empty");
      if (chain.sequence != text) {
        job_.notes.doubt(sequence.where, "{} refuses a sequence with white space or '*'", model());
      }
    }
    // Boltz does not look at the modifications of a second chain with one sequence.
    const bool twin =
        dialect_ == Dialect::kBoltz && !sequences_.emplace(chain.molecule, text).second;
    for (const auto& [key, value] : fields.members("a molecule")) {
      const std::string name = ignores_fields() ? key->scalar : lower_case(trim(key->scalar));
      if (name != "modifications") continue;
      for (const Node* change : items_of(fields, name)) read_modification(*change, twin, chain);
    }
    if (ignores_fields()) return;
    for (const Node* glycan : items_of(fields, "glycans")) {
      job_.notes.doubt(glycan->where, "a glycan is left out of the count");
    }
  }

  void read_modification(const Node& change, bool twin, Chain& chain) {
    const Node& position = at_any(change, {"position", "ptmPosition", "basePosition"});
    const int64_t residues = std::ssize(chain.sequence);
    int64_t at = parse_whole_number(position.scalar).value_or(1);
    if (at < 1 && at > -residues && dialect_ != Dialect::kAlphaFold3) {  // a Python index
      job_.notes.warn(position.where, "positions count from 1, so {} modifies residue {}", at,
                      at + residues);
      at += residues;
    } else {
      at = position.number("the position of a modified residue", 1, twin ? kMaxTokens : residues);
    }
    chain.modifications.insert_or_assign(
        at, read_code(at_any(change, {"ccd", "ptmType", "modificationType"})));
  }

  // Protenix puts codes, a file or SMILES in one field: CCD_NAG_BMA, FILE_x.sdf or CCO.
  void read_server_ligand(const Node& ligand, Chain& chain) {
    const std::string_view text = ligand.text("'ligand'");
    chain.where = ligand.where;
    if (upper_case(text.substr(0, 4)) == "CCD_") {
      for (const std::string_view code : split(text.substr(4), "_")) {
        chain.components.push_back({upper_case(code), ligand.where});
      }
    } else if (text.starts_with("FILE_")) {
      job_.notes.doubt(ligand.where, "a ligand from a structure file is left out of the count");
    } else {
      chain.smiles = text;
      chain.smiles_may_be_code = true;
    }
  }

  void read_bonds() {
    // An atom is [chain, residue, name], or in Protenix its name alone.
    const auto add = [&](const Node* atom) {
      if (atom && !atom->one_or_many().empty())
        job_.bonded_atoms.insert(atom->one_or_many().back()->scalar);
    };
    for (const Node* pair : items_of(root_, "bondedAtomPairs")) {
      std::ranges::for_each(pair->one_or_many(), add);
    }
    std::vector<const Node*> bonds = items_of(root_, "covalent_bonds");
    for (const Node* constraint : items_of(root_, "constraints")) {
      if (const Node* bond = constraint->find("bond")) bonds.push_back(bond);
    }
    for (const Node* bond : bonds) {
      add(find_any(*bond, {"atom1", "left_atom"}));
      add(find_any(*bond, {"atom2", "right_atom"}));
    }
  }

  void read_own_components() {
    if (const Node* text = root_.find("userCCD"); text && !trim(text->scalar).empty()) {
      job_.own_components = std::make_shared<const Components>(
          parse_components(text->scalar, to_string(text->where) + ": userCCD"));
    } else if (const Node* name = root_.find("userCCDPath"); name && !name->scalar.empty()) {
      const auto path = std::filesystem::path(*file_.path).parent_path() / name->scalar;
      // A pipe or a device that a job file names could block for ever.
      const auto status = file_status(path);
      if (!status || !status->regular) {
        fail_at(name->where, "'userCCDPath' names {}, which is not a file", source_name(path));
      }
      job_.own_components = load_dictionary(path, *status);
    }
  }

  // Many jobs may name one file, which is then read once.
  std::shared_ptr<const Components> load_dictionary(const std::filesystem::path& path,
                                                    const FileStatus& status) const {
    auto& components = file_.reading.dictionaries[status.identity];
    if (!components) components = std::make_shared<const Components>(read_components(path));
    return components;
  }

  const Node& root_;
  Dialect dialect_;
  const JobFile& file_;
  Job job_;
  std::set<std::pair<Molecule, std::string_view>> sequences_;
};

}  // namespace

bool read_complexes(const Node& root, const JobFile& file) {
  const auto items = root.one_or_many();
  const auto is_job = [](const Node* item) {
    const Node* sequences = item->find("sequences");
    return sequences && sequences->kind != Node::Kind::kScalar;
  };
  if (std::ranges::none_of(items, is_job)) return false;
  for (const Node* item : items) {
    file.reading.attempt([&] {
      const Dialect dialect = dialect_of(*item, root.kind == Node::Kind::kList);
      file.add_job(ComplexReader(*item, dialect, file).read());
    });
  }
  return true;
}

}  // namespace attnjit::jobs
