#include "jobs/job.hpp"

#include <algorithm>
#include <utility>

#include "frame/output.hpp"
#include "jobs/limits.hpp"

namespace attnjit::jobs {
namespace {

// A byte that is not UTF-8 is a character of some code page.
std::string_view first_of(std::string_view text) {
  return text.substr(0, std::max<size_t>(cli::first_character(text).second, 1));
}

std::string describe(std::string_view character) {
  if (character == "\n") return "a line break";
  return leading_space(character) > 0 ? "a space" : quote(character);
}

}  // namespace

void refuse_tokens(const Location& where) {
  fail_at(where, "the job is over the limit of {} tokens", kMaxTokens);
}

std::string tidy_sequence(std::string_view text, const Location& where) {
  text = trim(text);
  if (text.ends_with('*')) text.remove_suffix(1);
  std::string letters;
  while (!text.empty()) {
    if (is_letter(text[0])) {
      letters += text[0];
      text.remove_prefix(1);
    } else if (const size_t space = leading_space(text)) {
      text.remove_prefix(space);
    } else {
      fail_at(where, "{} after {} residues is not a residue letter{}", quote(first_of(text)),
              letters.size(),
              text[0] == '-' || text[0] == '.' ? "; remove the gaps of an alignment" : "");
    }
  }
  return letters;
}

std::string literal_sequence(std::string_view text, const Location& where, std::string_view model,
                             Notes& notes) {
  std::string residues;
  std::string first_stray;
  int64_t strays = 0;
  for (std::string_view character; !text.empty(); text.remove_prefix(character.size())) {
    character = first_of(text);
    if (!is_letter(text[0]) && strays++ == 0) {
      first_stray = fmt::format("{} after {} residues", describe(character), residues.size());
    }
    residues += text[0];
  }
  if (strays > 0) {
    const std::string others = strays > 1 ? fmt::format(", and {} more like it", strays - 1) : "";
    notes.warn(where, "{} reads {} as an unknown residue{}", model, first_stray, others);
  }
  return residues;
}

void add_boltz_chains(const std::vector<BoltzEntry>& entries, Job& job) {
  std::map<std::pair<Molecule, std::string_view>, size_t> numbers;
  std::vector<std::vector<const BoltzEntry*>> groups;
  for (const BoltzEntry& entry : entries) {
    const size_t number =
        numbers.try_emplace({entry.chain.molecule, entry.text}, groups.size()).first->second;
    if (number == groups.size()) groups.emplace_back();
    groups[number].push_back(&entry);
  }
  std::map<std::string_view, size_t> owners;
  for (const auto& group : groups) {
    const size_t number = job.chains.size();
    job.chains.push_back(group.front()->chain);
    job.chains.back().copies = 0;
    for (const BoltzEntry* entry : group) {
      const Chain& first = job.chains.back();
      if (entry->chain.modifications != first.modifications ||
          entry->chain.components != first.components) {
        job.notes.warn(entry->chain.where,
                       "Boltz makes this a copy of the chain on line {}, which has the same text, "
                       "whatever modifications each has",
                       first.where.line);
      }
      job.chains.back().copies += entry->chain.copies;
      for (const std::string& id : entry->ids) {
        const auto [owner, is_new] = owners.try_emplace(id, number);
        if (is_new) continue;
        --job.chains[std::exchange(owner->second, number)].copies;
        job.notes.warn(entry->chain.where, "Boltz keeps only one chain with the id {}", quote(id));
      }
    }
  }
  std::erase_if(job.chains, [](const Chain& chain) { return chain.copies == 0; });
}

}  // namespace attnjit::jobs
