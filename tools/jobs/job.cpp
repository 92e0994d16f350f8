#include "jobs/job.hpp"

#include <algorithm>

#include "frame/utf8.hpp"

namespace attnjit::jobs {

int64_t count_residues(std::string_view sequence, const Location& where) {
  sequence = trim(sequence);
  if (sequence.ends_with('*')) sequence.remove_suffix(1);
  int64_t residues = 0;
  while (!sequence.empty()) {
    const auto first = static_cast<unsigned char>(sequence[0]);
    if (std::isalpha(first)) {
      ++residues;
      sequence.remove_prefix(1);
    } else if (const size_t space = leading_space(sequence)) {
      sequence.remove_prefix(space);
    } else {
      fail_at(where, "{} after {} residues is not a residue letter{}",
              quote(sequence.substr(0, std::max<size_t>(cli::first_character(sequence).bytes, 1))),
              residues, first == '-' || first == '.' ? "; remove the gaps of an alignment" : "");
    }
  }
  return residues;
}

}  // namespace attnjit::jobs
