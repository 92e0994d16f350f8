// Tells each file's format, and keeps what its reader finds.
#include <algorithm>
#include <set>
#include <utility>

#include "jobs/formats.hpp"
#include "jobs/limits.hpp"

namespace attnjit::jobs {
namespace {

namespace fs = std::filesystem;

fs::path without_gz(const fs::path& path) {
  return lower_case(path.extension().string()) == ".gz" ? path.stem() : path.filename();
}

bool is_source_line(std::string_view line) {
  return line.starts_with("source ") || line.starts_with("text ");
}

// As opposed to a log that speaks of "query sequences: 12".
bool has_sequences_key(std::string_view text) {
  for (Lines lines(text, ""); lines.next();) {
    const size_t key = lines.text().find("sequences:");
    if (key != std::string_view::npos && key == lines.text().find_first_not_of("-{ ")) return true;
  }
  return false;
}

// FASTA may begin with comments.
bool reaches_a_header(Lines lines) {
  while (lines.text().starts_with(';') && lines.next()) {
  }
  return lines.text().starts_with('>');
}

Syntax detect_syntax(std::string_view text, Syntax promised) {
  Lines lines(text, "");
  if (promised == Syntax::kA3m || !lines.next()) return promised;
  const std::string_view line = lines.text();
  if (line[0] == '>' && promised == Syntax::kAny && begins_like_a3m(text)) return Syntax::kA3m;
  if (reaches_a_header(lines)) return Syntax::kFasta;
  if (promised == Syntax::kYaml) return promised;
  if (line[0] == '{' || line[0] == '[') return Syntax::kJson;
  if (promised == Syntax::kJson || promised == Syntax::kFasta) return promised;
  if (begins_like_a_list(text)) return Syntax::kTable;
  // Prose may begin with those words too, but a record has its name or its heading.
  const bool headed = promised == Syntax::kRecord || text.starts_with("# attnjit");
  if (contains(line, "heads=") || (headed && (contains(line, "=") || is_source_line(line))))
    return Syntax::kRecord;
  const bool yaml_line = contains(line, ":") || line.find_first_of("-%&!") == 0;
  return yaml_line && has_sequences_key(text) ? Syntax::kYaml : Syntax::kTable;
}

// Whether text that does not parse may have been a job. Results and settings lack these words.
bool may_be_a_job(std::string_view text, Syntax promised) {
  if (promised == Syntax::kAny || promised == Syntax::kTable) {  // as logs and notes are named
    return contains(text, "\"sequences\"") || contains(text, "\"queries\"") ||
           has_sequences_key(text);
  }
  const bool cut_short = !trim(text).ends_with('}') && !trim(text).ends_with(']');
  return contains(text, "sequences") || contains(text, "queries") ||
         (promised == Syntax::kJson && cut_short);
}

TokenRule choose_rule(const std::vector<TokenRule>& rules, std::optional<TokenRule> own) {
  for (const TokenRule rule : rules) {
    if (own && same_model(rule, *own)) return rule;
  }
  return rules.empty() ? own.value_or(TokenRule::kOpenFold3) : rules.front();
}

// Adds a job, or a warning that stands for one.
template <typename List>
void append(List& list, typename List::value_type item, const Location& where) {
  if (std::ssize(list) == kMaxJobs)
    throw OverLimit(message_at(where, "over the limit of {} jobs", kMaxJobs));
  list.push_back(std::move(item));
}

void read_document(std::string_view text, Syntax syntax, Syntax promised, const JobFile& file) {
  if (file.in_folder && std::ssize(text) > kMaxYamlBytes && !may_be_a_job(text, promised)) {
    refuse_file(file);  // a model's results are large, and slow to parse
  }
  Document document;
  try {
    document =
        (syntax == Syntax::kJson ? Document::from_json : Document::from_yaml)(text, file.source);
  } catch (const Error& error) {
    if (may_be_a_job(text, promised)) throw;
    throw NotAJob(error, /*is_ambiguous=*/false);
  }
  const Node& root = document.root();
  if (read_queries(root, file) || read_complexes(root, file)) return;
  const auto is_length = [](const Node* item) {
    const int64_t length = parse_whole_number(item->scalar).value_or(0);
    return length >= 1 && length <= kMaxTokens;
  };
  const bool lengths = root.kind == Node::Kind::kList && !root.children.empty() &&
                       (file.in_folder ? std::ranges::all_of(root.children, is_length)
                                       : parse_whole_number(root.children[0]->scalar).has_value());
  if (!lengths) refuse_file(file);
  for (const Node* item : root.children) {
    file.add_length(file.name, item->number("a length", 1, kMaxTokens), item->where);
  }
}

void read_record(std::string_view text, Syntax promised, const JobFile& file) {
  Inputs& inputs = file.reading.inputs;
  // Many processes append to one record, so most lines repeat.
  std::set<std::string_view> seen;
  for (Lines lines(text, file.source); lines.next();) {
    if (!seen.insert(lines.text()).second) continue;
    if (is_source_line(lines.text())) {
      if (file.reading.source_lines.emplace(lines.text()).second)
        inputs.source_lines.emplace_back(lines.text());
      continue;
    }
    if (std::ssize(inputs.calls) == kMaxRecordedCalls) {
      throw OverLimit(
          message_at(lines.where(), "over the limit of {} different calls", kMaxRecordedCalls));
    }
    try {
      inputs.calls.push_back(templates::parse_signature(lines.text()));
    } catch (const Error& error) {
      if (seen.size() == 1 && promised != Syntax::kRecord)
        throw NotAJob(lines.where(), error.what());
      fail_at(lines.where(), "{}", error.what());
    }
  }
  if (seen.empty()) throw NotAJob({file.source}, "the record has no calls");
}

}  // namespace

void Reading::attempt(const std::function<void()>& read) {
  const size_t jobs = inputs.jobs.size(), calls = inputs.calls.size();
  const size_t sources = inputs.source_lines.size();
  try {
    return read();
  } catch (const OverLimit&) {
    throw;
  } catch (const Error& error) {
    if (std::ssize(inputs.failures) == kMaxBrokenJobs) {
      throw OverLimit(fmt::format("{}\nand more: over the limit of {} broken jobs",
                                  inputs.failures.front(), kMaxBrokenJobs));
    }
    inputs.failures.emplace_back(error.what());
  }
  // A list of lengths or a record counts whole or not at all.
  inputs.jobs.resize(jobs);
  inputs.calls.resize(calls);
  for (; inputs.source_lines.size() > sources; inputs.source_lines.pop_back()) {
    source_lines.erase(inputs.source_lines.back());
  }
}

void refuse_file(const JobFile& file) {
  throw NotAJob({file.source, 1},
                "not a job file: expected JSON or YAML with 'queries' or 'sequences', FASTA with a "
                "'>' header, a list of lengths, a table with a 'length' or 'sequence' column, or a "
                "record of calls");
}

std::optional<Syntax> syntax_by_name(const fs::path& path) {
  constexpr std::pair<std::string_view, Syntax> kExtensions[] = {
      {".json", Syntax::kJson},   {".yaml", Syntax::kYaml},    {".yml", Syntax::kYaml},
      {".fasta", Syntax::kFasta}, {".fa", Syntax::kFasta},     {".faa", Syntax::kFasta},
      {".fas", Syntax::kFasta},   {".fna", Syntax::kFasta},    {".fsa", Syntax::kFasta},
      {".a3m", Syntax::kA3m},     {".csv", Syntax::kTable},    {".tsv", Syntax::kTable},
      {".txt", Syntax::kAny},     {".record", Syntax::kRecord}};
  const std::string extension = lower_case(without_gz(path).extension().string());
  for (const auto& [known, syntax] : kExtensions) {
    if (extension == known) return syntax;
  }
  return std::nullopt;
}

void JobFile::add_job(const Job& job) const {
  const TokenRule rule = choose_rule(reading.options.rules, job.model);
  TokenCount count = count_tokens(job, rule, reading.options.dictionary);
  append(reading.inputs.jobs, {job.name, path, std::move(count), job.model}, job.where);
}

void JobFile::add_length(std::string_view job_name, int64_t length, const Location& where) const {
  append(reading.inputs.jobs, {std::string(job_name), path, {length}}, where);
}

void JobFile::warn(const Location& where, std::string_view what) const {
  append(reading.inputs.warnings, message_at(where, "{}", what), where);
}

void read_job_file(const fs::path& path, bool in_folder, Reading& reading) {
  const JobFile file{.reading = reading,
                     .path = std::make_shared<const std::string>(path.string()),
                     .source = source_name(path),
                     .name = path == "-" ? "stdin" : without_gz(path).stem().string(),
                     .in_folder = in_folder};
  const Syntax promised = syntax_by_name(path).value_or(Syntax::kAny);
  std::string text;
  try {
    text = promised == Syntax::kA3m ? read_start(path, kAlignmentBytes) : read_text(path);
  } catch (const Error& error) {
    // These names are given to data of all kinds and sizes.
    if (promised != Syntax::kAny && promised != Syntax::kTable) throw;
    throw NotAJob(error, /*is_ambiguous=*/true);
  }
  if (trim(text).empty()) throw NotAJob({file.source}, "the file is empty");
  if (text.starts_with("```") && (!in_folder || may_be_a_job(text, promised))) {
    fail_at({file.source, 1}, "remove the ``` lines of Markdown");
  }
  switch (const Syntax syntax = detect_syntax(text, promised)) {
    case Syntax::kJson:
    case Syntax::kYaml:
      return read_document(text, syntax, promised, file);
    case Syntax::kFasta:
      return read_fasta(text, file);
    case Syntax::kA3m:
      return read_a3m(text, file);
    case Syntax::kRecord:
      return read_record(text, promised, file);
    default:
      return read_table(text, file);
  }
}

}  // namespace attnjit::jobs
