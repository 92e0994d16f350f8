#pragma once

#include <elf.h>

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit::jit {

// Reads the sections and symbols of a 64-bit ELF file. Throws Error(kCompiler) if it is malformed.
class Elf {
 public:
  // Gives fewer than `size` bytes only at the end of the file.
  using Read = std::function<std::string(uint64_t offset, uint64_t size)>;

  explicit Elf(Read read);
  explicit Elf(std::string_view bytes);

  struct Section : Elf64_Shdr {
    std::string name;
  };

  struct Symbol : Elf64_Sym {
    std::string name;
  };

  uint16_t machine() const { return machine_; }
  const std::vector<Section>& sections() const { return sections_; }
  const Section* find(std::string_view name) const;
  std::string content(const Section& section) const;
  std::string linked_strings(const Section& section) const;
  std::vector<Symbol> symbols() const;  // in the order of their indices

  // The T that lies at `offset` of `bytes`.
  template <typename T>
  static T field(std::string_view bytes, uint64_t offset) {
    T value;
    const std::string_view part = slice(bytes, offset, sizeof value);
    std::memcpy(&value, part.data(), part.size());
    return value;
  }
  static std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t size);

 private:
  Read read_;
  uint16_t machine_;
  std::vector<Section> sections_;
};

// A shared library's strings under a tag, such as DT_NEEDED. Empty if it cannot be read: the loader
// will say why.
std::vector<std::string> dynamic_strings(const std::filesystem::path& library, int64_t tag);

}  // namespace attnjit::jit
