// FASTA: plain, Boltz's and Chai's.
#include <algorithm>
#include <utility>

#include "jobs/formats.hpp"
#include "jobs/limits.hpp"

namespace attnjit::jobs {
namespace {

struct Record {
  std::string_view header;  // without its >
  std::string_view body;    // the lines after the header, as they are
  Location where;
  bool indented = false;

  std::string_view id() const { return header.substr(0, header.find_first_of(" \t")); }
  Location body_start() const { return {where.source, where.line + 1}; }
};

// A line that begins with ; or # is a comment.
std::vector<Record> split_records(std::string_view text, std::string_view source) {
  std::vector<Record> records;
  for (Lines lines(text, source); lines.next();) {
    const std::string_view line = lines.text();
    if (!line.starts_with('>')) {
      if (!records.empty() || line.starts_with(';')) continue;
      fail_at(lines.where(), "a FASTA file begins with a '>' header, not {}", quote(line));
    }
    if (std::ssize(records) == kMaxJobs) {
      fail_at(lines.where(), "over the limit of {} records", kMaxJobs);
    }
    // A body runs to the end of the text, until the next header cuts it short.
    const size_t start = line.data() - text.data();
    if (!records.empty()) records.back().body.remove_suffix(text.size() - start);
    const size_t body = std::min(text.find('\n', start), text.size() - 1) + 1;
    const bool indented = start > 0 && text[start - 1] != '\n';
    records.push_back({trim(line.substr(1)), text.substr(body), lines.where(), indented});
  }
  if (records.empty()) throw NotAJob({source}, "the file has no FASTA record");
  return records;
}

// The body's lines joined, without comments or spaces.
std::string joined(const Record& record) {
  std::string text;
  for (Lines lines(record.body, record.where.source); lines.next();) {
    if (lines.text().starts_with(';')) continue;
    std::ranges::copy_if(lines.text(), std::back_inserter(text), [](char c) { return c != ' '; });
  }
  if (text.empty()) fail_at(record.where, "{} has no sequence", quote(record.id()));
  return text;
}

Molecule molecule_of(std::string_view type) {
  if (type == "protein") return Molecule::kProtein;
  if (type == "dna") return Molecule::kDna;
  return type == "rna" ? Molecule::kRna : Molecule::kLigand;
}

// The header's field 0 or 1, if it is one of the types.
std::string type_in(const Record& record, size_t field,
                    std::initializer_list<std::string_view> types) {
  const size_t bar = record.header.find('|');
  if (bar == std::string_view::npos) return "";
  const std::string_view second = trim(record.header.substr(bar + 1));
  std::string type = lower_case(field == 0 ? trim(record.header.substr(0, bar))
                                           : second.substr(0, second.find_first_of("| \t")));
  return std::ranges::find(types, type) == types.end() ? "" : type;
}

// ---- Boltz: >ID|TYPE ----

std::string boltz_type(const Record& record) {
  return type_in(record, 1, {"protein", "dna", "rna", "ccd", "smiles"});
}

// Boltz's FASTA parser removes spaces and line ends, and knows no comments.
std::string boltz_sequence(const Record& record, Notes& notes) {
  std::string sequence;
  Location where = record.body_start();
  for (const std::string_view line : split(record.body, "\n")) {
    const std::string_view content = trim(line);
    std::string text(
        line.substr(0, content.empty() ? 0 : content.data() + content.size() - line.data()));
    std::erase(text, ' ');
    sequence += literal_sequence(text, where, "Boltz", notes);
    if (std::ssize(sequence) > kMaxTokens) refuse_tokens(where);
    ++where.line;
  }
  if (sequence.empty()) fail_at(record.where, "{} has no sequence", quote(record.id()));
  return sequence;
}

void read_boltz(const std::vector<Record>& records, Job& job) {
  std::vector<BoltzEntry> entries;
  for (const Record& record : records) {
    const std::string type = boltz_type(record);
    if (type.empty()) {
      fail_at(record.where,
              "a Boltz header is >ID|TYPE, with the type protein, dna, rna, ccd or smiles, not {}",
              quote(record.header));
    }
    if (record.indented) job.notes.doubt(record.where, "Boltz does not see an indented header");
    BoltzEntry entry{{molecule_of(type), record.body_start()}};
    entry.ids.emplace_back(record.header.substr(0, record.header.find('|')));
    if (entry.chain.molecule != Molecule::kLigand) {
      entry.text = entry.chain.sequence = boltz_sequence(record, job.notes);
    } else if (type == "smiles") {
      entry.text = entry.chain.smiles = joined(record);
    } else {
      entry.text = joined(record);
      if (entry.text.ends_with('*')) entry.text.pop_back();
      entry.chain.components.push_back({upper_case(entry.text), entry.chain.where});
    }
    entries.push_back(std::move(entry));
  }
  job.model = TokenRule::kBoltz2;
  add_boltz_chains(entries, job);
}

// ---- Chai: >TYPE|name=NAME ----

std::string chai_type(const Record& record) {
  return type_in(record, 0, {"protein", "dna", "rna", "ligand", "glycan"});
}

// A modified residue is its code in brackets: AG(SEP)T.
void read_chai_polymer(std::string_view text, Chain& chain, Notes& notes) {
  for (size_t open = 0; (open = text.find('(')) != std::string_view::npos;) {
    if (std::ssize(chain.sequence) > kMaxTokens) refuse_tokens(chain.where);
    const size_t close = text.find(')', open);
    if (close == std::string_view::npos) fail_at(chain.where, "a '(' is never closed");
    chain.sequence += tidy_sequence(text.substr(0, open), chain.where) + 'X';
    chain.modifications[std::ssize(chain.sequence)] = {
        std::string(text.substr(open + 1, close - open - 1)), chain.where};
    text.remove_prefix(close + 1);
  }
  chain.sequence += tidy_sequence(text, chain.where);
  if (!chain.modifications.empty()) {
    notes.doubt(chain.where, "Chai may keep other atoms of a modified residue");
  }
}

// Sugars and the bonds between them: NAG(4-1 NAG(4-1 BMA)).
void read_chai_glycan(std::string_view text, Chain& chain, Notes& notes) {
  if (std::ssize(text) > kMaxTokens) refuse_tokens(chain.where);
  for (std::string_view part : split(text, "()")) {
    if (part.size() >= 3 && part[1] == '-') part.remove_prefix(3);
    if (!part.empty()) chain.components.push_back({std::string(part), chain.where});
  }
  notes.doubt(chain.where, "Chai may drop the leaving atoms of a glycan");
}

void read_chai(const std::vector<Record>& records, Job& job) {
  for (const Record& record : records) {
    const std::string type = chai_type(record);
    if (type.empty()) {
      fail_at(record.where,
              "a Chai header is >TYPE|name=NAME, with the type protein, dna, rna, ligand or "
              "glycan, not {}",
              quote(record.header));
    }
    Chain chain{molecule_of(type), record.body_start()};
    const std::string text = joined(record);
    if (type == "ligand") {
      chain.smiles = text;
    } else {
      (type == "glycan" ? read_chai_glycan : read_chai_polymer)(upper_case(text), chain, job.notes);
    }
    job.chains.push_back(std::move(chain));
  }
}

}  // namespace

void read_fasta(std::string_view text, const JobFile& file) {
  const std::vector<Record> records = split_records(text, file.source);
  const int64_t count = std::ssize(records);
  int64_t boltz = 0;
  int64_t chai = 0;
  bool surely_chai = false;
  for (const Record& record : records) {
    const bool typed = !chai_type(record).empty();
    boltz += !boltz_type(record).empty();
    chai += typed;
    surely_chai |= typed && contains(record.header, "name=");
  }
  const bool is_chai = boltz < count && (chai == count || surely_chai);
  Job whole{file.name, records.front().where};
  if (is_chai || boltz > 0) {
    if (count > kMaxTokens) refuse_tokens(whole.where);
    (is_chai ? read_chai : read_boltz)(records, whole);
    return file.add_job(whole);
  }
  const FastaRecords stated = file.reading.options.fasta;
  const bool one_complex = stated == FastaRecords::kChains;
  for (const Record& record : records) {
    Job own{record.id().empty() ? file.name : std::string(record.id()), record.where};
    const auto add_chains_to = [&](Job& job) {
      const size_t chains = job.chains.size();
      add_colabfold_parts(record.body, record.body_start(), job);
      if (job.chains.size() == chains) fail_at(record.where, "{} has no sequence", quote(own.name));
    };
    if (one_complex) {
      add_chains_to(whole);
    } else {
      file.reading.attempt([&] {
        add_chains_to(own);
        file.add_job(own);
      });
    }
  }
  if (one_complex) file.add_job(whole);
  if (count > 1 && stated == FastaRecords::kUnstated &&
      !std::exchange(file.reading.warned_of_fasta, true)) {
    file.warn({file.source},
              "each FASTA record is read as a job; if they form one complex, pass --fasta chains");
  }
}

}  // namespace attnjit::jobs
