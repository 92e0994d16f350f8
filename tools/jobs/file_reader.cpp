#include "jobs/file_reader.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "jobs/limits.hpp"
#include "support/file.hpp"

namespace attnjit::jobs {
namespace {

namespace fs = std::filesystem;

fs::path without_gz(const fs::path& path) {
  return lower_case(path.extension().string()) == ".gz" ? path.stem() : path.filename();
}

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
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
  if (has(line, "heads=") || (headed && (has(line, "=") || is_source_line(line))))
    return Syntax::kRecord;
  const bool yaml_line = has(line, ":") || line.find_first_of("-%&!") == 0;
  return yaml_line && has_sequences_key(text) ? Syntax::kYaml : Syntax::kTable;
}

// Whether text that does not parse may have been a job. Results and settings lack these words.
bool may_be_a_job(std::string_view text, Syntax promised) {
  if (promised == Syntax::kAny || promised == Syntax::kTable) {  // as logs and notes are named
    return has(text, "\"sequences\"") || has(text, "\"queries\"") || has_sequences_key(text);
  }
  const bool cut_short = !trim(text).ends_with('}') && !trim(text).ends_with(']');
  return has(text, "sequences") || has(text, "queries") || (promised == Syntax::kJson && cut_short);
}

TokenRule choose_rule(const std::vector<TokenRule>& rules, std::optional<TokenRule> own) {
  for (const TokenRule rule : rules) {
    if (own && same_model(rule, *own)) return rule;
  }
  return rules.empty() ? own.value_or(TokenRule::kOpenFold3) : rules.front();
}

}  // namespace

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

FileReader::FileReader(const ReadOptions& options, Inputs& inputs)
    : options_(options), inputs_(inputs) {
  file_.add_job = [this](const Job& job) {
    const TokenRule rule = choose_rule(options_.rules, job.model);
    add({job.name, path_, count_tokens(job, rule, options_.dictionary), job.model}, job.where);
  };
  file_.add_length = [this](std::string_view name, int64_t length, const Location& where) {
    add({std::string(name), path_, {length}}, where);
  };
  file_.warn = [this](const Location& where, std::string_view what) {
    if (std::ssize(inputs_.warnings) == kMaxJobs)
      fail_at(where, "over the limit of {} jobs", kMaxJobs);
    inputs_.warnings.push_back(fmt::format("{}: {}", to_string(where), what));
  };
  file_.load_dictionary = [this](const fs::path& path) {
    auto& components = dictionaries_[file_status(path).value_or(FileStatus{}).identity];
    if (!components) components = std::make_shared<const Components>(read_components(path));
    return components;
  };
}

void FileReader::read(const fs::path& path, bool in_folder) {
  path_ = std::make_shared<const std::string>(path.string());
  file_.path = path;
  file_.source = source_name(path);
  file_.name = path == "-" ? "stdin" : without_gz(path).stem().string();
  file_.in_folder = in_folder;
  const Syntax promised = syntax_by_name(path).value_or(Syntax::kAny);
  std::string text;
  try {
    text = promised == Syntax::kA3m ? read_start(path, kAlignmentBytes) : read_text(path);
  } catch (const Error& error) {
    // These names are given to data of all kinds and sizes.
    if (promised != Syntax::kAny && promised != Syntax::kTable) throw;
    throw NotAJob(error, /*is_ambiguous=*/true);
  }
  if (trim(text).empty()) throw NotAJob({file_.source}, "the file is empty");
  if (text.starts_with("```") && (!in_folder || may_be_a_job(text, promised))) {
    fail_at({file_.source, 1}, "remove the ``` lines of Markdown");
  }
  switch (const Syntax syntax = detect_syntax(text, promised)) {
    case Syntax::kJson:
    case Syntax::kYaml:
      return read_document(text, syntax, promised);
    case Syntax::kFasta:
      return read_sequences(text);
    case Syntax::kA3m:
      return read_a3m(text, file_);
    case Syntax::kRecord:
      return read_record(text, promised);
    default:
      return read_table(text, file_);
  }
}

void FileReader::read_document(std::string_view text, Syntax syntax, Syntax promised) {
  if (file_.in_folder && std::ssize(text) > kMaxYamlBytes && !may_be_a_job(text, promised)) {
    refuse_file(file_);  // a model's results are large, and slow to parse
  }
  Document document;
  try {
    document =
        (syntax == Syntax::kJson ? Document::from_json : Document::from_yaml)(text, file_.source);
  } catch (const Error& error) {
    if (may_be_a_job(text, promised)) throw;
    throw NotAJob(error, /*is_ambiguous=*/false);
  }
  const Node& root = document.root();
  if (read_queries(root, file_) || read_complexes(root, file_)) return;
  const auto is_length = [](const Node* item) {
    const int64_t length = parse_whole_number(item->scalar).value_or(0);
    return length >= 1 && length <= kMaxTokens;
  };
  const bool lengths = root.kind == Node::Kind::kList && !root.children.empty() &&
                       (file_.in_folder ? std::ranges::all_of(root.children, is_length)
                                        : parse_whole_number(root.children[0]->scalar).has_value());
  if (!lengths) refuse_file(file_);
  for (const Node* item : root.children) {
    file_.add_length(file_.name, item->number("a length", 1, kMaxTokens), item->where);
  }
}

void FileReader::read_sequences(std::string_view text) {
  const int64_t jobs = read_fasta(text, file_, options_.fasta == FastaRecords::kChains);
  if (jobs > 1 && options_.fasta == FastaRecords::kUnstated &&
      !std::exchange(warned_of_fasta_, true)) {
    file_.warn({file_.source},
               "each FASTA record is read as a job; if they form one complex, pass --fasta chains");
  }
}

void FileReader::read_record(std::string_view text, Syntax promised) {
  // Many processes append to one record, so most lines repeat.
  std::set<std::string_view> seen;
  for (Lines lines(text, file_.source); lines.next();) {
    if (!seen.insert(lines.text()).second) continue;
    if (is_source_line(lines.text())) {
      if (source_lines_.emplace(lines.text()).second)
        inputs_.source_lines.emplace_back(lines.text());
      continue;
    }
    if (std::ssize(inputs_.calls) == kMaxRecordedCalls) {
      fail_at(lines.where(), "over the limit of {} different calls", kMaxRecordedCalls);
    }
    try {
      inputs_.calls.push_back(templates::parse_signature(lines.text()));
    } catch (const Error& error) {
      if (seen.size() == 1 && promised != Syntax::kRecord)
        throw NotAJob(lines.where(), error.what());
      fail_at(lines.where(), "{}", error.what());
    }
  }
  if (seen.empty()) throw NotAJob({file_.source}, "the record has no calls");
}

void FileReader::add(CountedJob job, const Location& where) {
  if (std::ssize(inputs_.jobs) == kMaxJobs) fail_at(where, "over the limit of {} jobs", kMaxJobs);
  inputs_.jobs.push_back(std::move(job));
}

}  // namespace attnjit::jobs
