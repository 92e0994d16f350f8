#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

// The wwPDB's Chemical Component Dictionary (CCD), cut down to what counting tokens needs.
namespace attnjit::jobs {

struct Component {
  int heavy_atoms = 0;
  int leaving_atoms = 0;       // the heavy ones that are lost on joining a polymer
  bool marks_leaving = false;  // some atom, if only a hydrogen, is marked as leaving
  bool has_oxt = false;        // the oxygen that a peptide bond displaces
  bool has_op3 = false;        // the oxygen that a phosphodiester bond displaces
  bool oxt_is_first = false;   // in the list of its atoms
  bool has_o3p = false;        // the older name of OP3
  bool sugar_with_o1 = false;  // a saccharide with the oxygen that a glycosidic bond displaces

  // It has a standard residue's backbone, and loses OXT or OP3 alone.
  bool usual_amino_acid = false;
  bool usual_nucleotide = false;
};

using Components = std::map<std::string, Component, std::less<>>;  // by upper-case code

// Looks a code up in the table that ships with attnjit.
std::optional<Component> find_builtin_component(std::string_view code);

// Reads a dictionary in mmCIF, such as the wwPDB's components.cif.gz. Throws if it has no atoms.
Components read_components(const std::filesystem::path& path);
Components parse_components(std::string_view text, std::string_view source);

}  // namespace attnjit::jobs
