#include "jobs/inputs.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "jobs/formats.hpp"
#include "jobs/lengths.hpp"
#include "jobs/limits.hpp"

namespace attnjit::jobs {
namespace {

namespace fs = std::filesystem;

enum class Syntax { kUnknown, kJson, kYaml, kFasta, kLengths, kRecord };

fs::path without_gz(const fs::path& path) {
  return lower_case(path.extension().string()) == ".gz" ? path.stem() : path.filename();
}

// The syntax that a name promises: kUnknown if it may be any, and nothing if it is no job file's.
std::optional<Syntax> syntax_by_name(const fs::path& path) {
  constexpr std::pair<std::string_view, Syntax> kExtensions[] = {
      {".json", Syntax::kJson},   {".yaml", Syntax::kYaml},     {".yml", Syntax::kYaml},
      {".fasta", Syntax::kFasta}, {".fa", Syntax::kFasta},      {".faa", Syntax::kFasta},
      {".fas", Syntax::kFasta},   {".fna", Syntax::kFasta},     {".fsa", Syntax::kFasta},
      {".txt", Syntax::kUnknown}, {".record", Syntax::kUnknown}};
  const std::string extension = lower_case(without_gz(path).extension().string());
  for (const auto& [known, syntax] : kExtensions) {
    if (extension == known) return syntax;
  }
  return std::nullopt;
}

bool is_lengths_heading(std::string_view line) {
  std::string word = lower_case(line.substr(0, 16));
  std::erase(word, '"');
  return word == "length" || word == "lengths" || word == "tokens";
}

Syntax detect_syntax(std::string_view text, Syntax promised) {
  Lines lines(text, "");
  if (!lines.next()) return promised;
  const std::string_view line = lines.text();
  if (line[0] == '>' || line[0] == ';') return Syntax::kFasta;
  if (promised == Syntax::kYaml) return promised;
  if (line[0] == '{' || line[0] == '[') return Syntax::kJson;
  if (promised != Syntax::kUnknown) return promised;
  const auto first = static_cast<unsigned char>(line[line[0] == '"' && line.size() > 1]);
  if (std::isdigit(first) || is_lengths_heading(line)) return Syntax::kLengths;
  if (line.find("heads=") != std::string_view::npos) return Syntax::kRecord;
  return text.find("sequences:") == std::string_view::npos ? Syntax::kUnknown : Syntax::kYaml;
}

class Reader {
 public:
  explicit Reader(const ReadOptions& options) : options_(options) {}

  void read(const fs::path& path) {
    std::error_code error;
    if (fs::is_directory(path, error)) return read_folder(path);
    if (!read_file(path)) {
      fail_at({source_, 1},
              "not a job file: expected JSON or YAML with 'queries' or 'sequences', FASTA with a "
              "'>' header, a list of lengths, or a record of calls");
    }
  }

  Inputs finish() && {
    if (!other_models_.empty()) {
      inputs_.notes.push_back(fmt::format(
          "files for {} are read as {} jobs; choose another model with --preset or --token-rule",
          fmt::join(other_models_, " and "), name_of(*options_.rule)));
    }
    return std::move(inputs_);
  }

 private:
  // Subfolders hold alignments and results, so the models do not search them either.
  void read_folder(const fs::path& folder) {
    std::error_code error;
    std::set<fs::path> entries;
    for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
      if (!it->path().filename().string().starts_with('.')) entries.insert(it->path());
    }
    const std::string name = source_name(folder);
    if (error) fail_at({name}, "cannot list the folder: {}", error.message());

    std::vector<std::string> skipped;
    for (const fs::path& path : entries) {
      if (!syntax_by_name(path) || !fs::is_regular_file(path, error) || !read_file(path)) {
        skipped.push_back(source_name(path.filename()));
      }
    }
    if (skipped.size() == entries.size()) {
      fail_at({name}, "the folder has no job files; its subfolders are not searched");
    }
    constexpr size_t kShown = 5;
    if (const size_t count = skipped.size(); count > kShown) {
      skipped.resize(kShown);
      skipped.push_back(fmt::format("and {} more", count - kShown));
    }
    if (!skipped.empty()) {
      inputs_.notes.push_back(
          fmt::format("{}: skipped what is not a job file: {}", name, fmt::join(skipped, ", ")));
    }
  }

  // Returns false if the file is something other than a job file.
  bool read_file(const fs::path& path) {
    path_ = path;
    source_ = source_name(path);
    name_ = path == "-" ? "stdin" : without_gz(path).stem().string();
    const std::string text = read_text(path);
    if (trim(text).empty()) fail_at({source_}, "the file is empty");
    if (text.starts_with("```")) fail_at({source_, 1}, "remove the ``` lines of Markdown");
    switch (detect_syntax(text, syntax_by_name(path).value_or(Syntax::kUnknown))) {
      case Syntax::kJson:
        return read_document(Document::from_json(text, source_).root());
      case Syntax::kYaml:
        return read_document(Document::from_yaml(text, source_).root());
      case Syntax::kFasta:
        read_sequences(text);
        return true;
      case Syntax::kLengths:
        read_lengths(text);
        return true;
      case Syntax::kRecord:
        read_record(text);
        return true;
      default:
        return false;
    }
  }

  bool read_document(const Node& root) {
    if (const auto file = read_model_input(root, name_, path_.parent_path())) {
      add(*file);
      return true;
    }
    const bool numbers = root.kind == Node::Kind::kList && !root.children.empty() &&
                         parse_whole_number(root.children[0]->scalar);
    if (!numbers) return false;
    for (const Node* item : root.children) {
      add_length(item->number("a length", 1, kMaxTokens), item->where);
    }
    return true;
  }

  void read_sequences(std::string_view text) {
    const JobFile file = read_fasta(text, source_, name_, options_.fasta == FastaRecords::kChains);
    add(file);
    if (file.jobs.size() > 1 && options_.fasta == FastaRecords::kUnstated &&
        !std::exchange(noted_fasta_, true)) {
      inputs_.notes.push_back(fmt::format(
          "{}: each FASTA record is read as a job; if they form one complex, pass --fasta chains",
          source_));
    }
  }

  void read_lengths(std::string_view text) {
    const size_t before = inputs_.jobs.size();
    for (Lines lines(text, source_); lines.next();) {
      const std::string_view line = trim(lines.text().substr(0, lines.text().find('#')));
      if (inputs_.jobs.size() == before && is_lengths_heading(line)) continue;
      const std::vector<int> lengths = parse_lengths(line, lines.where());
      for (const int length : lengths) add_length(length, lines.where());
      if (lengths.size() == 2 && lengths[0] < 10 && lengths[1] >= 100 && lengths[1] < 1000) {
        inputs_.notes.push_back(
            fmt::format("{}: {} is read as two lengths", to_string(lines.where()), quote(line)));
      }
    }
    if (inputs_.jobs.size() == before) fail_at({source_}, "the list has no lengths");
  }

  void read_record(std::string_view text) {
    // Many processes append to one record, so most lines repeat.
    std::set<std::string_view> seen;
    for (Lines lines(text, source_); lines.next();) {
      if (!seen.insert(lines.text()).second) continue;
      if (std::ssize(inputs_.recorded) == kMaxRecordedCalls) {
        fail_at(lines.where(), "over the limit of {} different calls", kMaxRecordedCalls);
      }
      try {
        inputs_.recorded.push_back(templates::parse_signature(lines.text()));
      } catch (const Error& error) {
        fail_at(lines.where(), "{}", error.what());
      }
    }
  }

  void add(const JobFile& file) {
    const TokenRule own =
        file.model.empty() ? TokenRule::kOpenFold3 : parse_token_rule(file.model, {source_});
    const TokenRule rule = options_.rule.value_or(own);
    if (options_.rule_is_default && rule != own) other_models_.insert(file.model);
    for (const Job& job : file.jobs) {
      add({job.name, path_.string(), count_tokens(job, rule, options_.dictionary)}, job.where);
    }
  }

  void add_length(int64_t length, const Location& where) {
    add({name_, path_.string(), {length}}, where);
  }

  void add(CountedJob job, const Location& where) {
    if (std::ssize(inputs_.jobs) == kMaxJobs) fail_at(where, "over the limit of {} jobs", kMaxJobs);
    inputs_.jobs.push_back(std::move(job));
  }

  const ReadOptions& options_;
  Inputs inputs_;
  std::set<std::string_view> other_models_;
  bool noted_fasta_ = false;

  // The current file.
  fs::path path_;
  std::string source_;
  std::string name_;
};

}  // namespace

Inputs read_inputs(const std::vector<std::string>& paths, const ReadOptions& options) {
  Reader reader(options);
  for (const std::string& path : paths) reader.read(path);
  return std::move(reader).finish();
}

}  // namespace attnjit::jobs
