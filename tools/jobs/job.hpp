#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "jobs/ccd.hpp"
#include "jobs/text.hpp"

namespace attnjit::jobs {

// How a model turns a job into tokens. docs/jobs.md has the table.
enum class TokenRule : uint8_t { kOpenFold3, kAlphaFold3, kProtenix, kBoltz1, kBoltz2, kResidues };

enum class Molecule : uint8_t { kProtein, kDna, kRna, kLigand };

// A ligand or residue, by its code in the Chemical Component Dictionary.
struct Code {
  std::string text;  // in upper case
  Location where;

  bool operator==(const Code& other) const { return text == other.text; }
};

// A molecule and its number of copies.
struct Chain {
  Molecule molecule = Molecule::kProtein;
  Location where;
  int64_t copies = 1;
  std::string sequence;                   // of a polymer: one byte for each residue
  std::map<int64_t, Code> modifications;  // by position, from 1
  std::vector<Code> components;           // of a ligand given by codes
  std::string smiles;                     // of a ligand given as SMILES
  bool smiles_may_be_code = false;   // AlphaFold Server and Protenix read one field differently
  bool only_for_alphafold3 = false;  // ColabFold keeps it from AlphaFold2
};

// What the user should know about a job, each with its file and line.
struct Notes {
  std::vector<std::string> lines;
  bool exact = true;

  // The count is the model's, but the model does not fold what the user seems to mean.
  template <typename... Args>
  void warn(const Location& where, fmt::format_string<Args...> format, Args&&... args) {
    lines.push_back(message_at(where, format, std::forward<Args>(args)...));
  }

  // The count may not be the model's.
  template <typename... Args>
  void doubt(const Location& where, fmt::format_string<Args...> format, Args&&... args) {
    warn(where, format, std::forward<Args>(args)...);
    exact = false;
  }
};

// One prediction, as the model whose format it has reads it. Counting its tokens takes a rule.
struct Job {
  std::string name;
  Location where;
  std::optional<TokenRule> model;  // the rule of that model; none for plain FASTA or Chai's
  std::vector<Chain> chains;
  std::set<std::string> bonded_atoms;  // the names of the atoms in the job's own covalent bonds
  bool predicts_affinity = false;
  std::shared_ptr<const Components> own_components;
  Notes notes;
};

// For a reader that sees that a job is over the limit of tokens before it is counted.
[[noreturn]] void refuse_tokens(const Location& where);

// The letters of a sequence or of one line of it, without white space or a final *. Throws at any
// other character.
std::string tidy_sequence(std::string_view text, const Location& where);

// A sequence as OpenFold3 and Boltz read it: every character is a residue. Warns of non-letters.
std::string literal_sequence(std::string_view text, const Location& where, std::string_view model,
                             Notes& notes);

// Boltz gives entries with equal text the first one's molecule, and keeps one chain for each id.
struct BoltzEntry {
  Chain chain;
  std::string text;  // the sequence, SMILES or codes, as written
  std::vector<std::string> ids;
};
void add_boltz_chains(const std::vector<BoltzEntry>& entries, Job& job);

}  // namespace attnjit::jobs
