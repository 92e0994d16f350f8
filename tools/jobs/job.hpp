#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "jobs/ccd.hpp"
#include "jobs/text.hpp"

namespace attnjit::jobs {

enum class Molecule : uint8_t { kProtein, kNucleicAcid, kLigand };

// A ligand or residue, by its code in the Chemical Component Dictionary.
struct Code {
  std::string text;  // in upper case
  Location where;
};

// A molecule and its number of copies.
struct Chain {
  Molecule molecule = Molecule::kProtein;
  Location where;
  int64_t copies = 1;
  int64_t residues = 0;                   // of a polymer
  std::map<int64_t, Code> modifications;  // by position, from 1
  std::vector<Code> components;           // of a ligand given by codes
  std::string smiles;                     // of a ligand given as SMILES
};

// One prediction, as its file describes it. Counting its tokens takes a model's rule.
struct Job {
  std::string name;
  Location where;
  std::vector<Chain> chains;
  std::set<std::string> bonded_atoms;  // the names of the atoms in the job's own covalent bonds
  bool predicts_affinity = false;
  Components own_components;
  std::vector<std::string> doubts;  // why no count of it can be exact
};

// The residues in a sequence or in one line of it. White space, case and a final * are ignored.
int64_t count_residues(std::string_view sequence, const Location& where);

}  // namespace attnjit::jobs
