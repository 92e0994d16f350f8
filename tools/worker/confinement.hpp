#pragma once

#include <filesystem>

namespace attnjit::jit {

// While it lives, the libraries of this process find no file outside `folder`, which becomes the
// working directory. So a compiler reads only what the key covers, whatever a source or an option
// asks for. It guards against mistakes, not against malice. Throws Error(kCompiler).
class Confinement {
 public:
  explicit Confinement(const std::filesystem::path& folder);
  ~Confinement();
  Confinement(const Confinement&) = delete;
  Confinement& operator=(const Confinement&) = delete;
};

}  // namespace attnjit::jit
