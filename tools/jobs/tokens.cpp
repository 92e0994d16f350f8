#include "jobs/tokens.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "jobs/limits.hpp"
#include "jobs/smiles.hpp"

namespace attnjit::jobs {
namespace {

constexpr std::string_view kRuleNames[] = {"openfold3", "alphafold3", "protenix",
                                           "boltz1",    "boltz2",     "residues"};

bool is_standard_residue(std::string_view code) {
  constexpr std::string_view kStandard[] = {"ALA", "ARG", "ASN", "ASP", "CYS", "GLN", "GLU", "GLY",
                                            "HIS", "ILE", "LEU", "LYS", "MET", "PHE", "PRO", "SER",
                                            "THR", "TRP", "TYR", "VAL", "UNK", "A",   "C",   "G",
                                            "U",   "N",   "DA",  "DC",  "DG",  "DT",  "DN"};
  return std::ranges::find(kStandard, code) != std::end(kStandard);
}

class Counter {
 public:
  Counter(const Job& job, TokenRule rule, const Components& dictionary)
      : job_(job), rule_(rule), dictionary_(dictionary), count_{0, job.doubts} {}

  TokenCount count() && {
    for (const Chain& chain : job_.chains) {
      const int64_t each = chain.molecule == Molecule::kLigand ? ligand(chain) : polymer(chain);
      count_.tokens += each * chain.copies;
      if (count_.tokens > kMaxTokens) {
        fail_at(chain.where, "{} is over the limit of {} tokens", quote(job_.name), kMaxTokens);
      }
    }
    if (count_.tokens == 0 && count_.doubts.empty()) {
      fail_at(job_.where, "{} has no tokens", quote(job_.name));
    }
    if (rule_ == TokenRule::kProtenix && !job_.bonded_atoms.empty()) {
      doubt(job_.where,
            "Protenix drops the leaving atoms of covalent bonds, which are counted here");
    }
    return std::move(count_);
  }

 private:
  int64_t polymer(const Chain& chain) {
    int64_t tokens = chain.residues;
    for (const auto& [position, code] : chain.modifications) {
      tokens += modified_residue(chain, position, code) - 1;
    }
    return tokens;
  }

  int64_t modified_residue(const Chain& chain, int64_t position, const Code& code) {
    if (rule_ == TokenRule::kBoltz2 || rule_ == TokenRule::kResidues) return 1;
    if (is_standard_residue(code.text)) return 1;
    if (code.text == "MSE" && rule_ != TokenRule::kOpenFold3) return 1;  // read as methionine
    const auto component = look_up(code, "is counted as one token");
    if (!component) return 1;

    const bool protein = chain.molecule == Molecule::kProtein;
    const bool link_oxygen = protein ? component->has_oxt : component->has_op3;
    const bool free_end = position == (protein ? chain.residues : 1);
    const int heavy = component->heavy_atoms;
    switch (rule_) {
      case TokenRule::kOpenFold3:
        return heavy - (component->marks_leaving ? component->leaving_atoms : link_oxygen);
      case TokenRule::kAlphaFold3:
        return heavy - (link_oxygen && (protein || !free_end));
      case TokenRule::kProtenix:
        if (component->leaving_atoms == 0) return heavy;
        if (component->leaving_atoms > 1 || !link_oxygen) {
          doubt(code.where,
                fmt::format("Protenix may keep some leaving atoms of {}", quote(code.text)));
        }
        return heavy - component->leaving_atoms + (link_oxygen && free_end);
      default:
        return heavy - component->leaving_atoms;
    }
  }

  int64_t ligand(const Chain& chain) {
    if (rule_ == TokenRule::kResidues) {
      doubt(chain.where, "this model takes no ligands, so one is left out of the count");
      return 0;
    }
    int64_t tokens = chain.smiles.empty() ? 0 : smiles(chain);
    for (const Code& code : chain.components) {
      const auto component = look_up(code, "is left out of the count");
      if (!component) continue;
      tokens += component->heavy_atoms;
      if (rule_ == TokenRule::kAlphaFold3 && component->sugar_with_o1) {
        --tokens;
        if (job_.bonded_atoms.contains("O1")) {
          doubt(code.where,
                fmt::format("AlphaFold3 keeps O1 of {} if a bond uses it", quote(code.text)));
        }
      }
    }
    return tokens;
  }

  int64_t smiles(const Chain& chain) {
    const std::string_view text = chain.smiles;
    const std::string_view molecule = text.substr(0, text.find_first_of(" \t\n"));
    const std::string_view rest = trim(text.substr(molecule.size()));
    if (!rest.empty() && !rest.starts_with('|')) {  // | begins CXSMILES, which adds no atoms
      doubt(chain.where, fmt::format("SMILES ends at a space, so {} is not counted", quote(rest)));
    }
    if (rule_ == TokenRule::kBoltz2 && job_.predicts_affinity &&
        molecule.find('.') != std::string_view::npos) {
      doubt(chain.where, "for affinity, Boltz keeps only the largest fragment of the binder");
    }
    return count_heavy_atoms(molecule, chain.where);
  }

  std::optional<Component> look_up(const Code& code, std::string_view consequence) {
    for (const Components* components : {&job_.own_components, &dictionary_}) {
      if (const auto found = components->find(code.text); found != components->end()) {
        return found->second;
      }
    }
    const auto component = find_builtin_component(code.text);
    if (!component) {
      doubt(code.where, fmt::format("the CCD code {} is unknown and {}; if it is new or your own, "
                                    "pass its dictionary with --ccd",
                                    quote(code.text), consequence));
    }
    return component;
  }

  void doubt(const Location& where, std::string_view why) {
    count_.doubts.push_back(fmt::format("{}: {}", to_string(where), why));
  }

  const Job& job_;
  TokenRule rule_;
  const Components& dictionary_;
  TokenCount count_;
};

}  // namespace

std::vector<std::string> token_rule_names() {
  return {std::begin(kRuleNames), std::end(kRuleNames)};
}

std::string_view name_of(TokenRule rule) { return kRuleNames[static_cast<int>(rule)]; }

TokenRule parse_token_rule(std::string_view name, const Location& where) {
  const auto found = std::ranges::find(kRuleNames, lower_case(name));
  if (found == std::end(kRuleNames)) {
    fail_at(where, "{} is not a token rule: expected {}", quote(name), fmt::join(kRuleNames, ", "));
  }
  return static_cast<TokenRule>(found - std::begin(kRuleNames));
}

TokenCount count_tokens(const Job& job, TokenRule rule, const Components& dictionary) {
  return Counter(job, rule, dictionary).count();
}

}  // namespace attnjit::jobs
