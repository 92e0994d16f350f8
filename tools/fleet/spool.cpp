#include "fleet/spool.hpp"

#include "fleet/http.hpp"

namespace attnjit::fleet {
namespace fs = std::filesystem;
namespace {

// A file that exists and cannot be sought in or replaced, such as a pipe.
bool is_stream(const std::string& name) {
  std::error_code ignored;
  return name == "-" || name == "/dev/stdout" || name == "/dev/stdin" ||
         name.starts_with("/dev/fd/") || fs::is_other(name, ignored);
}

void download_bundle(const std::string& url, const fs::path& file) {
  const HttpRequest request{.url = url,
                            .label = without_secrets(url),
                            .download = file,
                            .check = cache::check_bundle_stream,
                            .follow_redirects = true};
  if (const long status = Http().send(request).status; status != 200) {
    fail(ErrorCode::kStorage, "cannot download {}: HTTP status {}", request.label, status);
  }
}

}  // namespace

fs::path scratch_folder(const cache::Options& options) {
  std::vector<fs::path> folders = options.temp_directories;
  if (!options.directory.empty()) folders.push_back(options.directory);
  for (const fs::path& folder : folders) {
    try {
      TempFile::remove_abandoned(folder);
      return TempFile(folder, 0600).path().parent_path();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // Try the next.
    }
  }
  fail(ErrorCode::kStorage, "found no folder for a temporary file; set TMPDIR");
}

void Inputs::add(const std::string& name) {
  if (is_stream(name)) return add_stream(name);
  const auto files = cache::bundle_files(name);
  if (files.empty()) fail(ErrorCode::kInvalidArgument, "{} holds no bundle", name);
  for (const fs::path& file : files) add_file(file, file);
}

void Inputs::add_download(const std::string& url) {
  const fs::path& copy = copies_.emplace_back(scratch_folder(options_), 0600).path();
  download_bundle(url, copy);
  add_file(copy, without_secrets(url));
}

void Inputs::for_each(const Selection& selection, const cache::Visit& visit) {
  for (Input& input : inputs_) {
    input.census = {};
    input.bundle.for_each_verified([&](const cache::Record& record) {
      input.census.add(record);
      if (selection.takes(record.description)) visit(record);
    });
    input.bundle.disconnect();
  }
}

void Inputs::add_file(const fs::path& file, const std::string& name) {
  inputs_.push_back({name, cache::Bundle(file, name)});
  inputs_.back().bundle.disconnect();
}

void Inputs::add_stream(const std::string& name) {
  const std::string label = name == "-" ? "standard input" : name;
  File source = name == "-" ? File::standard_input() : File::open(name);
  if (source.is_terminal()) fail(ErrorCode::kInvalidArgument, "{} is a terminal", label);
  const fs::path& copy = copies_.emplace_back(scratch_folder(options_), 0600).path();
  File destination = File::create(copy);
  std::int64_t offset = 0;
  source.read_chunks([&](std::string_view chunk) {
    cache::check_bundle_stream(chunk, offset, label);
    destination.write(chunk);
    offset += std::ssize(chunk);
  });
  add_file(copy, label);
}

std::pair<cache::Manifest, std::int64_t> write_bundle(
    const std::string& name, const cache::Options& options,
    const std::function<void(const cache::Visit&)>& source) {
  if (is_folder(name)) {
    fail(ErrorCode::kInvalidArgument, "'{}' is a folder; name a file, or use bundle push", name);
  }
  if (cache::is_store(name)) {
    fail(ErrorCode::kInvalidArgument, "{} is a cache's store; name another file", name);
  }
  std::optional<File> stream;
  if (is_stream(name))
    stream.emplace(is_standard_output(name) ? File::standard_output() : File::create(name));
  if (stream && stream->is_terminal()) {
    fail(ErrorCode::kInvalidArgument, "a bundle is binary; send it to a file or a pipe");
  }

  const fs::path destination = stream ? fs::path() : fs::weakly_canonical(fs::absolute(name));
  if (!stream) TempFile::remove_abandoned(destination.parent_path());
  cache::BundleWriter writer(stream ? scratch_folder(options) : destination.parent_path());
  source([&](const cache::Record& record) { writer.add(record); });
  auto [file, manifest] = writer.finish();
  const std::int64_t size = file_status(file.path()).value_or(FileStatus{}).size;
  if (stream) {
    File::open(file.path()).read_chunks([&](std::string_view chunk) { stream->write(chunk); });
  } else {
    file.publish(destination);
  }
  return {manifest, size};
}

}  // namespace attnjit::fleet
