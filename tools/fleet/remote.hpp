#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cache/options.hpp"
#include "support/error.hpp"

namespace attnjit::fleet {

// The remote works, but will not give or take one object.
struct Refused : Error {
  Refused(const std::string& message, bool is_absent)
      : Error(ErrorCode::kStorage, message), absent(is_absent) {}

  bool absent;
};

// A shared place for immutable objects, named like "gfx942/hip-6.3.42134/DIGEST.bundle".
// Faults throw kStorage.
class Remote {
 public:
  virtual ~Remote() = default;

  // The names under `folder`, which is empty or ends in '/'. A part that cannot be listed is told
  // to `unreadable`.
  virtual std::vector<std::string> list(const std::string& folder,
                                        const cache::Warn& unreadable) = 0;
  // The names of bundles that may have come there by other means than a push.
  virtual std::vector<std::string> list_loose(const cache::Warn& unreadable) = 0;
  virtual void get(const std::string& name, const std::filesystem::path& file) = 0;
  // The object appears whole or not at all.
  virtual void put(const std::string& name, const std::filesystem::path& file) = 0;

  // For messages.
  virtual std::string locate(const std::string& name) const = 0;
};

// `url` is s3://BUCKET[/PREFIX], file:///FOLDER or a folder's path.
std::unique_ptr<Remote> open_remote(const std::string& url);

std::unique_ptr<Remote> open_s3(std::string_view bucket_and_prefix);

// The path that `url` names, or an empty one if it has another scheme than file://.
std::filesystem::path local_path(std::string_view url);

bool is_web_url(std::string_view url);

}  // namespace attnjit::fleet
