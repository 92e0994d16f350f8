#include "jobs/tokens.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "jobs/limits.hpp"
#include "jobs/smiles.hpp"

namespace attnjit::jobs {
namespace {

constexpr std::string_view kRuleNames[] = {"openfold3", "alphafold3", "protenix",
                                           "boltz1",    "boltz2",     "residues"};

bool is_among(std::string_view code, std::string_view spaced_codes) {
  return !contains(code, ' ') && contains(spaced_codes, fmt::format(" {} ", code));
}

bool is_standard_amino_acid(std::string_view code) {
  return is_among(
      code,
      " ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL UNK ");
}

bool is_standard_nucleotide(std::string_view code) {
  return is_among(code, " A C G U N DA DC DG DT DN ");
}

bool is_standard_residue(std::string_view code) {
  return is_standard_amino_acid(code) || is_standard_nucleotide(code);
}

bool is_standard_letter(char letter, Molecule molecule) {
  const std::string_view letters = molecule == Molecule::kProtein ? "ACDEFGHIKLMNPQRSTVWY"
                                   : molecule == Molecule::kDna   ? "ACGT"
                                                                  : "ACGU";
  return contains(letters, letter);
}

// The base that Protenix reads for a letter that is not standard in its chain, if any.
std::string_view protenix_base(char letter, Molecule molecule) {
  if (molecule == Molecule::kDna) return letter == 'U' ? "DU" : letter == 'I' ? "DI" : "";
  return molecule == Molecule::kRna && letter == 'I' ? "I" : "";
}

// AlphaFold3 drops a chain whose residues all have one code for the unknown.
bool is_wholly_unknown(const Chain& chain) {
  std::set<std::string_view> codes;
  for (const Code& code : chain.components) codes.insert(code.text);
  for (int64_t position = 1; const char letter : chain.sequence) {
    if (const auto code = chain.modifications.find(position++); code != chain.modifications.end()) {
      codes.insert(code->second.text);
    } else if (is_standard_letter(letter, chain.molecule)) {
      return false;
    } else {
      codes.insert(chain.molecule == Molecule::kProtein ? "UNK"
                   : chain.molecule == Molecule::kDna   ? "DN"
                                                        : "N");
    }
  }
  return codes.size() == 1 && is_among(*codes.begin(), " UNK N DN UNL ");
}

class Counter {
 public:
  Counter(const Job& job, TokenRule rule, const Components& dictionary)
      : job_(job), rule_(rule), dictionary_(dictionary), notes_(job.notes) {}

  TokenCount count() && {
    int64_t tokens = 0;
    for (const Chain& chain : job_.chains) {
      tokens += one_copy(chain) * chain.copies;
      if (tokens > kMaxTokens) {
        fail_at(chain.where, "{} is over the limit of {} tokens", quote(job_.name), kMaxTokens);
      }
    }
    if (tokens == 0 && notes_.lines.empty()) {
      fail_at(job_.where, "{} has no tokens", quote(job_.name));
    }
    notes_.exact &= tokens > 0;  // no model runs an empty job
    if (rule_ == TokenRule::kProtenix && !job_.bonded_atoms.empty()) {
      notes_.doubt(job_.where,
                   "Protenix drops the leaving atoms of covalent bonds, which are counted here");
    }
    return {tokens, std::move(notes_), job_.chains.size() == 1 && job_.chains[0].copies == 1};
  }

 private:
  int64_t one_copy(const Chain& chain) {
    const bool is_ligand = chain.molecule == Molecule::kLigand;
    if (rule_ == TokenRule::kResidues && (is_ligand || chain.only_for_alphafold3)) {
      notes_.doubt(chain.where, "this model takes no {}, so one is left out of the count",
                   is_ligand ? "ligands" : "nucleic acids");
      return 0;
    }
    if (rule_ == TokenRule::kAlphaFold3 && is_wholly_unknown(chain)) {
      notes_.warn(chain.where, "AlphaFold3 drops this chain, as all its residues are unknown");
      return 0;
    }
    if (chain.smiles_may_be_code) return code_or_smiles(chain);
    return is_ligand ? ligand(chain) : polymer(chain);
  }

  int64_t polymer(const Chain& chain) {
    int64_t tokens = 0;
    bool noted = rule_ == TokenRule::kResidues;
    for (int64_t position = 1; position <= std::ssize(chain.sequence); ++position) {
      const char letter = chain.sequence[position - 1];
      const auto modification = chain.modifications.find(position);
      if (modification != chain.modifications.end()) {
        tokens += modified_residue(chain, position, modification->second);
      } else if (is_standard_letter(letter, chain.molecule)) {
        ++tokens;
      } else if (const std::string_view base = protenix_base(letter, chain.molecule);
                 rule_ == TokenRule::kProtenix && !base.empty()) {
        tokens += modified_residue(chain, position, {std::string(base), chain.where});
      } else {
        ++tokens;
        noted = noted || note_unknown(chain, position);
      }
    }
    return tokens;
  }

  // Returns whether there was something to say. The readers speak of what is no letter.
  bool note_unknown(const Chain& chain, int64_t position) {
    const char letter = chain.sequence[position - 1];
    // With these, users ask for an unknown residue.
    if (letter == 'X' || (letter == 'N' && chain.molecule != Molecule::kProtein)) return false;
    const std::string residue = fmt::format("{} at position {}", quote({&letter, 1}), position);
    if (rule_ == TokenRule::kProtenix || (same_model(rule_, TokenRule::kBoltz2) && letter == '-' &&
                                          chain.molecule == Molecule::kProtein)) {
      notes_.doubt(chain.where, "the model refuses {}", residue);
      return true;
    }
    if (!is_letter(letter)) return false;
    notes_.warn(chain.where, "the model reads {} as an unknown residue", residue);
    return true;
  }

  bool is_one_token(std::string_view code, bool in_protein) const {
    switch (rule_) {
      case TokenRule::kOpenFold3:
        return is_standard_residue(code);
      case TokenRule::kAlphaFold3:
        return in_protein ? is_standard_amino_acid(code) || code == "MSE"
                          : is_standard_nucleotide(code);
      case TokenRule::kProtenix:
      case TokenRule::kBoltz1:
        return is_standard_residue(code) || code == "MSE";  // read as methionine
      default:
        return true;
    }
  }

  int64_t modified_residue(const Chain& chain, int64_t position, const Code& code) {
    const bool protein = chain.molecule == Molecule::kProtein;
    if (is_one_token(code.text, protein)) return 1;
    const auto component = look_up(code, "is counted as one token");
    if (!component) return 1;

    const bool link_oxygen = protein ? component->has_oxt : component->has_op3;
    const bool free_end = position == (protein ? std::ssize(chain.sequence) : 1);
    const int heavy = component->heavy_atoms;
    const int leaving = component->leaving_atoms;
    switch (rule_) {
      case TokenRule::kOpenFold3:
        if (component->marks_leaving) return heavy - leaving;
        return heavy - link_oxygen - (!protein && component->has_o3p);
      case TokenRule::kAlphaFold3:
        if (protein && job_.bonded_atoms.contains("OXT")) {
          notes_.doubt(code.where, "AlphaFold3 keeps OXT of {} if a bond uses it",
                       quote(code.text));
        }
        // It takes a residue whose first atom is OXT for the end of a chain.
        return heavy - (link_oxygen && !free_end && !(protein && component->oxt_is_first));
      case TokenRule::kProtenix:
        if (leaving == 0 || chain.sequence.size() == 1) return heavy;
        if (!(protein ? component->usual_amino_acid : component->usual_nucleotide)) {
          notes_.doubt(code.where, "Protenix may keep some leaving atoms of {}", quote(code.text));
        }
        return heavy - leaving + (link_oxygen && free_end);
      default:
        return heavy == 1 ? 1 : heavy - leaving;
    }
  }

  int64_t ligand(const Chain& chain) {
    int64_t tokens = chain.smiles.empty() ? 0 : smiles(chain);
    for (const Code& code : chain.components) {
      if (rule_ == TokenRule::kProtenix && is_one_token(code.text, /*in_protein=*/false)) {
        ++tokens;
        continue;
      }
      const bool as_glycine = rule_ == TokenRule::kAlphaFold3 && code.text == "UNK";
      const auto component = look_up(as_glycine ? Code{"GLY"} : code, "is left out of the count");
      if (!component) continue;
      tokens += component->heavy_atoms;
      if (rule_ == TokenRule::kAlphaFold3 && component->sugar_with_o1) {
        --tokens;
        if (job_.bonded_atoms.contains("O1")) {
          notes_.doubt(code.where, "AlphaFold3 keeps O1 of {} if a bond uses it", quote(code.text));
        }
      }
    }
    return tokens;
  }

  // CO is cobalt to AlphaFold3, and methanol to Protenix.
  int64_t code_or_smiles(const Chain& chain) {
    const Code code{upper_case(chain.smiles), chain.where};
    const bool is_code = find(code.text).has_value();
    const bool reads_codes =
        rule_ == TokenRule::kAlphaFold3 ||
        (rule_ != TokenRule::kProtenix && job_.model == TokenRule::kAlphaFold3);
    const Chain by_code{.molecule = Molecule::kLigand, .where = chain.where, .components = {code}};
    if (reads_codes && is_code) return one_copy(by_code);
    try {
      const int64_t tokens = smiles(chain);
      if (rule_ == TokenRule::kAlphaFold3) {
        notes_.doubt(chain.where,
                     "AlphaFold3 takes only a CCD code here, but this is read as SMILES");
      }
      return tokens;
    } catch (const Error&) {
      if (reads_codes && code.text.size() <= 5) return ligand(by_code);
      if (!is_code) throw;
      fail_at(chain.where,
              "Protenix reads {} as SMILES; write CCD_{}, or for AlphaFold Server's file pass "
              "--token-rule alphafold3",
              quote(chain.smiles), code.text);
    }
  }

  int64_t smiles(const Chain& chain) {
    const std::string_view text = chain.smiles;
    const std::string_view molecule = text.substr(0, text.find_first_of(" \t\n"));
    const std::string_view rest = trim(text.substr(molecule.size()));
    if (!rest.empty() && !rest.starts_with('|')) {  // | begins CXSMILES, which adds no atoms
      notes_.doubt(chain.where, "SMILES ends at a space, so {} is not counted", quote(rest));
    }
    if (same_model(rule_, TokenRule::kBoltz2) && contains(molecule, '*')) {
      notes_.doubt(chain.where, "Boltz may leave out the wildcard atoms of SMILES");
    }
    if (rule_ == TokenRule::kBoltz2 && job_.predicts_affinity && contains(molecule, '.')) {
      notes_.doubt(chain.where,
                   "for affinity, Boltz keeps only the largest fragment of the binder");
    }
    return count_heavy_atoms(molecule, chain.where);
  }

  std::optional<Component> find(const std::string& code) const {
    for (const Components* components : {job_.own_components.get(), &dictionary_}) {
      if (components == nullptr) continue;
      if (const auto found = components->find(code); found != components->end())
        return found->second;
    }
    return find_builtin_component(code);
  }

  std::optional<Component> look_up(const Code& code, std::string_view consequence) {
    const auto component = find(code.text);
    if (!component) {
      notes_.doubt(code.where,
                   "the CCD code {} is unknown and {}; if it is new or your own, pass its "
                   "dictionary with --ccd",
                   quote(code.text), consequence);
    }
    return component;
  }

  const Job& job_;
  TokenRule rule_;
  const Components& dictionary_;
  Notes notes_;
};

}  // namespace

std::vector<std::string> token_rule_names() {
  return {std::begin(kRuleNames), std::end(kRuleNames)};
}

TokenRule parse_token_rule(std::string_view name, const Location& where) {
  const auto found = std::ranges::find(kRuleNames, lower_case(name));
  if (found == std::end(kRuleNames)) {
    fail_at(where, "{} is not a token rule: expected {}", quote(name), fmt::join(kRuleNames, ", "));
  }
  return static_cast<TokenRule>(found - std::begin(kRuleNames));
}

bool same_model(TokenRule a, TokenRule b) {
  const auto is_boltz = [](TokenRule rule) {
    return rule == TokenRule::kBoltz1 || rule == TokenRule::kBoltz2;
  };
  return a == b || (is_boltz(a) && is_boltz(b));
}

TokenCount count_tokens(const Job& job, TokenRule rule, const Components& dictionary) {
  return Counter(job, rule, dictionary).count();
}

}  // namespace attnjit::jobs
