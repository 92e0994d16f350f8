#pragma once

#include <list>

#include "cache/bundle.hpp"
#include "fleet/selection.hpp"

// Bundles under the names that users give: files, folders, pipes and "-". SQLite needs files, so
// streams pass through temporary ones.
namespace attnjit::fleet {

// A folder that takes temporary files. Other users may look into it.
std::filesystem::path scratch_folder(const cache::Options& options);

// The bundles that a command reads.
class Inputs {
 public:
  struct Input {
    std::string name;
    cache::Bundle bundle;
    Census census;  // of all it holds, once it has been read
  };

  explicit Inputs(cache::Options options) : options_(std::move(options)) {}
  void add(const std::string& name);
  void add_download(const std::string& url);
  const std::vector<Input>& all() const { return inputs_; }

  // Checks them all. As with Bundle::for_each_verified(), make nothing final until it returns.
  void for_each(const Selection& selection, const cache::Visit& visit);

 private:
  void add_file(const std::filesystem::path& file, const std::string& name);
  void add_stream(const std::string& name);

  cache::Options options_;
  std::list<TempFile> copies_;
  std::vector<Input> inputs_;
};

inline bool is_standard_output(std::string_view name) {
  return name == "-" || name == "/dev/stdout";
}

// Writes what `source` passes on as the bundle `name`. Gives its manifest and the file's size.
std::pair<cache::Manifest, std::int64_t> write_bundle(
    const std::string& name, const cache::Options& options,
    const std::function<void(const cache::Visit&)>& source);

}  // namespace attnjit::fleet
