// ColabFold's notation for a complex, and its alignments.
#include <algorithm>

#include "jobs/formats.hpp"
#include "jobs/limits.hpp"

namespace attnjit::jobs {
namespace {

int64_t read_count(std::string_view text, std::string_view what, const Location& where) {
  return Node{Node::Kind::kScalar, where, std::string(text)}.number(what, 1, kMaxTokens);
}

// TYPE|TEXT or TYPE|TEXT|COPIES
Chain read_typed_part(std::string_view part, const Location& where, Notes& notes) {
  std::string text(part);
  std::erase(text, '\n');
  if (std::ranges::count(text, '|') > 2) fail_at(where, "{} has more than two '|'", quote(text));
  const auto fields = split(text, "|");
  const std::string type = lower_case(trim(fields[0]));
  const std::string_view value = trim(fields[1]);
  if (value.empty()) fail_at(where, "{} has nothing after its type", quote(text));
  Chain chain{Molecule::kLigand, where};
  chain.only_for_alphafold3 = true;
  if (fields.size() == 3) chain.copies = read_count(fields[2], "the number of copies", where);
  if (type == "dna" || type == "rna") {
    chain.molecule = type == "dna" ? Molecule::kDna : Molecule::kRna;
    chain.sequence = upper_case(tidy_sequence(value, where));
  } else if (type == "ccd") {
    chain.components.push_back({upper_case(value), where});
  } else if (type == "smiles") {
    chain.smiles = value;
    std::ranges::replace(chain.smiles, ';', ':');
    if (upper_case(value) != value) {
      notes.doubt(where, "ColabFold puts SMILES in upper case, which changes this molecule");
    }
  } else {
    fail_at(where, "a part's type is dna, rna, ccd or smiles, not {}", quote(fields[0]));
  }
  return chain;
}

Chain read_protein_part(std::string_view part, Location where) {
  Chain chain{Molecule::kProtein, where};
  for (size_t end = 0; end != std::string_view::npos; part.remove_prefix(end + 1), ++where.line) {
    end = part.find('\n');
    const std::string_view line = trim(part.substr(0, end));
    chain.sequence += upper_case(tidy_sequence(line, where));
    if (line.ends_with('*') && end != std::string_view::npos && !trim(part.substr(end)).empty()) {
      fail_at({where.source, where.line + 1}, "the sequence goes on after a '*'");
    }
  }
  return chain;
}

// Comments are left as empty lines, which keeps the numbers of the others.
std::string without_comments(std::string_view text) {
  std::string result;
  int line = 1;
  for (Lines lines(text, ""); lines.next();) {
    if (lines.text().starts_with(';')) continue;
    result.append(lines.where().line - line, '\n').append(lines.text());
    line = lines.where().line;
  }
  return result;
}

}  // namespace

void add_colabfold_parts(std::string_view text, const Location& where, Job& job) {
  const std::string content = without_comments(text);
  Location at = where;
  std::string_view rest = content;
  for (size_t colon = 0; colon != std::string_view::npos; rest.remove_prefix(colon + 1)) {
    colon = rest.find(':');
    const std::string_view part = rest.substr(0, colon);
    if (std::ssize(job.chains) > kMaxTokens) refuse_tokens(at);
    if (contains(part, '|')) {
      job.chains.push_back(read_typed_part(part, at, job.notes));
      job.model = TokenRule::kAlphaFold3;
    } else if (Chain chain = read_protein_part(part, at); !chain.sequence.empty()) {
      job.chains.push_back(std::move(chain));
    }
    at.line += static_cast<int>(std::ranges::count(part, '\n'));
  }
}

// #LENGTH,LENGTH<tab>COPIES,COPIES
bool begins_like_a3m(std::string_view text) {
  const std::string_view line = trim(text.substr(0, text.find('\n')));
  return line.starts_with('#') && std::ranges::count(line, '\t') == 1 && line[1] != '\t' &&
         line.find_first_not_of("0123456789, \t", 1) == std::string_view::npos;
}

void read_a3m(std::string_view text, const JobFile& file) {
  Lines lines(text, file.source);
  if (!lines.next()) throw NotAJob({file.source}, "the alignment has no sequence");
  if (!lines.text().starts_with('>')) {
    fail_at(lines.where(), "an alignment begins with a '>' header, not {}", quote(lines.text()));
  }
  Job job{file.name, lines.where(), TokenRule::kResidues};
  Chain query{Molecule::kProtein, {file.source, lines.where().line + 1}};
  bool more = false;
  while ((more = lines.next()) && !lines.text().starts_with('>')) {
    query.sequence += upper_case(tidy_sequence(lines.text(), lines.where()));
  }
  if (!more && std::ssize(text) >= kAlignmentBytes) {
    fail_at({file.source}, "its first sequence does not end within the limit of {} bytes",
            kAlignmentBytes);
  }
  if (query.sequence.empty()) fail_at(job.where, "the alignment's first record has no sequence");

  const Location top{file.source, 1};
  if (!begins_like_a3m(text)) {
    const std::string_view start = trim(text);
    if (start.starts_with('#') &&
        start.find_first_not_of(" 0123456789", 1) > start.find_first_of("0123456789")) {
      job.notes.warn(top,
                     "ColabFold reads lengths and copies only from a first line with one tab "
                     "between them, so this is one chain");
    }
    job.chains.push_back(std::move(query));
    return file.add_job(job);
  }
  const auto halves = split(trim(text.substr(0, text.find('\n'))).substr(1), "\t");
  const auto lengths = split(halves[0], ",");
  const auto copies = split(halves[1], ",");
  if (lengths.size() != copies.size()) {
    fail_at(top, "the line has {} lengths, but {} numbers of copies", lengths.size(),
            copies.size());
  }
  size_t total = 0;
  for (size_t i = 0; i < lengths.size(); ++i) {
    const auto length = static_cast<size_t>(read_count(lengths[i], "a chain's length", top));
    job.chains.push_back({Molecule::kProtein, query.where,
                          read_count(copies[i], "the number of copies", top),
                          query.sequence.substr(std::min(total, query.sequence.size()), length)});
    total += length;
  }
  if (total != query.sequence.size()) {
    job.notes.doubt(top, "the lengths add up to {}, but the first sequence has {}", total,
                    query.sequence.size());
  }
  file.add_job(job);
}

}  // namespace attnjit::jobs
