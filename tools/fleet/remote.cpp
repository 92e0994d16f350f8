#include "fleet/remote.hpp"

#include "cache/bundle.hpp"
#include "fleet/http.hpp"
#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::fleet {
namespace fs = std::filesystem;
namespace {

void copy_bytes(const fs::path& from, const fs::path& to) {
  File source = File::open(from);
  File destination = File::create(to);
  source.read_chunks([&](std::string_view chunk) { destination.write(chunk); });
}

// It takes no locks and never rewrites a file, so any network file system will do.
class Folder : public Remote {
 public:
  explicit Folder(fs::path root) : root_(std::move(root)) {}

  std::vector<std::string> list(const std::string& folder, const cache::Warn& unreadable) override {
    return find(folder, unreadable, cache::Naming::kExtensionOnly);
  }

  std::vector<std::string> list_loose(const cache::Warn& unreadable) override {
    return find("", unreadable, cache::Naming::kAny);
  }

  void get(const std::string& name, const fs::path& file) override try {
    copy_bytes(root_ / name, file);
  } catch (const Error& error) {
    std::error_code reason;
    throw Refused(error.what(), !fs::exists(root_ / name, reason) && !reason);
  }

  void put(const std::string& name, const fs::path& file) override try {
    const fs::path folder = (root_ / name).parent_path();
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) fail(ErrorCode::kStorage, "cannot create {}: {}", folder.string(), error.message());
    TempFile::remove_abandoned(folder);
    TempFile temp(folder);
    copy_bytes(file, temp.path());
    temp.publish(root_ / name);
  } catch (const Error& error) {
    throw Refused(error.what(), /*is_absent=*/false);
  }

  std::string locate(const std::string& name) const override {
    return name.empty() ? root_ : root_ / name;
  }

 private:
  std::vector<std::string> find(const std::string& folder, const cache::Warn& unreadable,
                                cache::Naming naming) const {
    std::vector<std::string> names;
    const fs::path start = root_ / folder;
    if (is_absent(start)) return names;
    for (const fs::path& file : cache::bundle_files(start, unreadable, naming)) {
      names.push_back(folder + file.lexically_relative(start).string());
    }
    return names;
  }

  fs::path root_;
};

}  // namespace

fs::path local_path(std::string_view url) {
  constexpr std::string_view kScheme = "file://";
  if (url.starts_with(kScheme)) return url.substr(kScheme.size());
  return url.find("://") == url.npos ? url : "";
}

bool is_web_url(std::string_view url) {
  return url.starts_with("https://") || url.starts_with("http://");
}

std::unique_ptr<Remote> open_remote(const std::string& url) {
  if (url.starts_with("s3://")) return open_s3(url.substr(5));
  const fs::path folder = local_path(url);
  if (folder.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "cannot use '{}': give a folder or s3://BUCKET/PREFIX; pull also takes https://",
         without_secrets(url));
  }
  if (file_status(folder) && !is_folder(folder)) {
    fail(ErrorCode::kInvalidArgument, "{} is not a folder", folder.string());
  }
  return std::make_unique<Folder>(folder);
}

}  // namespace attnjit::fleet
