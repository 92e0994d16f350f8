#include "jit/installation.hpp"

#include <fstream>

#include "jit/jit.hpp"
#include "support/log.hpp"

namespace attnjit::jit {
namespace {

namespace fs = std::filesystem;

// Whether this process runs that very file. One that was replaced is listed as "(deleted)".
bool is_mapped(const fs::path& library) {
  std::ifstream maps("/proc/self/maps");
  const std::string ending = " " + library.string();
  for (std::string line; std::getline(maps, line);) {
    if (line.ends_with(ending)) return true;
  }
  return false;
}

}  // namespace

Installation::Installation(Toolchain toolchain, const Context& context)
    : toolchain_(std::move(toolchain)),
      context_(context),
      files_(compiler_files(toolchain_)),
      statuses_(statuses()) {}

const std::string& Installation::version() {
  return version_.get([&] { return find_version(); });
}

const std::string& Installation::fingerprint() {
  return fingerprint_.get([&] {
    if (files_.empty()) return std::string();
    cache::Hasher hasher;
    try {
      for (const fs::path& file : files_) hasher.add(context_.cache.fingerprint(file));
    } catch (const Error& error) {
      // Such a compiler cannot be loaded either, so it is as good as none.
      log(LogLevel::kInfo, "cannot fingerprint the compiler: {}", error.what());
      return std::string();
    }
    return hasher.finish().hex();
  });
}

WorkerPool& Installation::workers() {
  return *workers_.get([&] { return std::make_unique<WorkerPool>(toolchain_, context_); });
}

bool Installation::changed() {
  return statuses() != statuses_ || loaded_before_change_.get([&] {
    return toolchain_.runtime_loaded && !is_mapped(toolchain_.runtime);
  });
}

Installation& Installation::current() {
  if (successor() == nullptr && !changed()) return *this;
  const std::unique_ptr<Installation>& next = successor_.get([&] {
    Toolchain now = find_toolchain(toolchain_.platform, context_.options.toolchain_path);
    if (now.compiler.empty()) fail(ErrorCode::kCompiler, "{}", no_compiler_message(now));
    now.runtime_loaded = false;  // the file must tell its version, not what we loaded of it
    auto made = std::make_unique<Installation>(std::move(now), context_);
    if (made->version() == version()) return made;
    const std::string news =
        fmt::format("{} changed from {} to {} while this program ran",
                    made->toolchain().compiler.string(), version(), made->version());
    // Half of the results would be for the one version, and half for the other.
    if (context_.options.cache.must_store) fail(ErrorCode::kCompiler, "{}: run it again", news);
    log(LogLevel::kWarn, "{}; new kernels are compiled by the new version, and stored as its",
        news);
    return made;
  });
  return next->current();
}

Installation* Installation::successor() {
  const std::unique_ptr<Installation>* next = successor_.peek();
  return next != nullptr ? next->get() : nullptr;
}

std::vector<std::optional<FileStatus>> Installation::statuses() const {
  std::vector<std::optional<FileStatus>> result{file_status(toolchain_.runtime)};
  for (const fs::path& file : files_) result.push_back(file_status(file));
  return result;
}

// Loading a library to ask it is slow, and a broken one may crash, so a worker asks, once for each
// file.
std::string Installation::find_version() {
  const fs::path& library =
      toolchain_.platform == Platform::kHip ? toolchain_.runtime : toolchain_.compiler;
  if (library.empty()) fail(ErrorCode::kCompiler, "{}", no_compiler_message(toolchain_));
  if (toolchain_.runtime_loaded) return query_version(toolchain_);
  if (auto named = version_from_file_names(toolchain_)) return *named;

  const FileStatus status = file_status(library).value_or(FileStatus{});
  const std::string memo =
      fmt::format("version {} {} {}", library.string(), status.size, status.modified_ns);
  if (auto known = context_.cache.memo(memo)) return *known;

  Reply reply;
  try {
    reply = context_.options.may_compile ? workers().run(encode_version_order())
                                         : Reply{.result = query_version(toolchain_)};
  } catch (const WorkerUnavailable&) {
    return query_version(toolchain_);  // not kept: we may have loaded an earlier file of that name
  }
  if (reply.error.empty()) {
    if (!changed()) context_.cache.set_memo(memo, reply.result);
    return reply.result;
  }
  if (reply.error.find(library) == std::string::npos) {
    reply.error = fmt::format("cannot read the version of {}: {}", library.string(), reply.error);
  }
  fail(ErrorCode::kCompiler, "{}{}{}", reply.error, reply.log.empty() ? "" : "\n", reply.log);
}

}  // namespace attnjit::jit
