#include <algorithm>

#include "jobs/formats.hpp"
#include "jobs/limits.hpp"

namespace attnjit::jobs {
namespace {

struct Record {
  std::string_view id;  // the header's first word
  Location where;
  std::string type;  // Boltz's second field, or empty
  Lines body;        // placed on the header
};

std::string boltz_type(std::string_view header) {
  const size_t bar = header.find('|');
  if (bar == std::string_view::npos) return "";
  header = trim(header.substr(bar + 1));
  std::string type = lower_case(header.substr(0, header.find_first_of("| \t")));
  for (const char* known : {"protein", "dna", "rna", "ccd", "smiles"}) {
    if (type == known) return type;
  }
  return "";
}

std::vector<Record> split_records(std::string_view text, std::string_view source) {
  std::vector<Record> records;
  for (Lines lines(text, source); lines.next();) {
    if (lines.text().starts_with('>')) {
      if (std::ssize(records) == kMaxJobs) {
        fail_at(lines.where(), "over the limit of {} records", kMaxJobs);
      }
      const std::string_view header = trim(lines.text().substr(1));
      records.push_back({header.substr(0, header.find_first_of(" \t")), lines.where(),
                         boltz_type(header), lines});
    } else if (records.empty() && !lines.text().starts_with(';')) {
      fail_at(lines.where(), "a FASTA file begins with a '>' header, not {}", quote(lines.text()));
    }
  }
  return records;
}

// Steps to the record's next line. A line that begins with ; is a comment.
bool next_line(Lines& lines) {
  while (lines.next()) {
    if (!lines.text().starts_with(';')) return !lines.text().starts_with('>');
  }
  return false;
}

// Colons separate chains, as in ColabFold.
void add_polymers(const Record& record, Job& job) {
  const bool nucleic = record.type == "dna" || record.type == "rna";
  const Chain empty{nucleic ? Molecule::kNucleicAcid : Molecule::kProtein, record.where};
  const size_t first = job.chains.size();
  job.chains.push_back(empty);
  bool stopped = false;
  for (Lines lines = record.body; next_line(lines);) {
    std::string_view rest = lines.text();
    for (size_t colon = 0; colon != std::string_view::npos; rest.remove_prefix(colon + 1)) {
      colon = rest.find(':');
      const std::string_view piece = trim(rest.substr(0, colon));
      if (stopped && !piece.empty()) fail_at(lines.where(), "the sequence goes on after a '*'");
      job.chains.back().residues += count_residues(piece, lines.where());
      stopped = piece.ends_with('*') && colon == std::string_view::npos;
      if (colon == std::string_view::npos) continue;
      if (std::ssize(job.chains) > kMaxTokens) {
        fail_at(lines.where(), "over the limit of {} tokens", kMaxTokens);
      }
      job.chains.push_back(empty);
    }
  }
  if (job.chains[first].residues == 0)
    fail_at(record.where, "{} has no sequence", quote(record.id));
}

void add_ligand(const Record& record, Job& job) {
  Chain chain{Molecule::kLigand, record.where};
  std::string text;
  for (Lines lines = record.body; next_line(lines);) {
    if (text.empty()) chain.where = lines.where();
    std::ranges::copy_if(lines.text(), std::back_inserter(text), [](char c) { return c != ' '; });
  }
  if (record.type == "ccd" && text.ends_with('*')) text.pop_back();
  if (text.empty()) fail_at(record.where, "{} has no ligand", quote(record.id));
  if (record.type == "ccd") {
    chain.components.push_back({upper_case(text), chain.where});
  } else {
    chain.smiles = text;
  }
  job.chains.push_back(std::move(chain));
}

}  // namespace

JobFile read_fasta(std::string_view text, std::string_view source, std::string_view name,
                   bool one_complex) {
  const std::vector<Record> records = split_records(text, source);
  if (records.empty()) fail_at({source}, "the file has no FASTA record");
  const bool boltz = std::ranges::any_of(records, [](const Record& r) { return !r.type.empty(); });
  JobFile file{boltz ? "boltz2" : ""};
  for (const Record& record : records) {
    if (boltz && record.type.empty()) {
      fail_at(record.where,
              "a Boltz header is >ID|TYPE, with the type protein, dna, rna, ccd or smiles, not {}",
              quote(record.body.text()));
    }
    const bool whole_file = boltz || one_complex;
    if (!whole_file || file.jobs.empty()) {
      file.jobs.push_back(
          {std::string(whole_file || record.id.empty() ? name : record.id), record.where});
    }
    const bool ligand = record.type == "ccd" || record.type == "smiles";
    (ligand ? add_ligand : add_polymers)(record, file.jobs.back());
  }
  return file;
}

}  // namespace attnjit::jobs
