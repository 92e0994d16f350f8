#include "jit/elf.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::jit {
namespace {

constexpr uint64_t kMaxSectionBytes = 256 << 20;

[[noreturn]] void malformed() { fail(ErrorCode::kCompiler, "not a well-formed 64-bit ELF file"); }

std::string string_at(const std::string& table, uint64_t offset) {
  if (offset >= table.size()) malformed();
  return table.c_str() + offset;
}

}  // namespace

Elf::Elf(std::string_view bytes)
    : Elf([bytes](uint64_t offset, uint64_t size) {
        return std::string(bytes.substr(std::min(offset, bytes.size()), size));
      }) {}

Elf::Elf(Read read) : read_(std::move(read)) {
  const auto header = field<Elf64_Ehdr>(read_(0, sizeof(Elf64_Ehdr)), 0);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
      header.e_shstrndx >= header.e_shnum) {
    malformed();
  }
  machine_ = header.e_machine;

  const std::string table = read_(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (size_t i = 0; i < header.e_shnum; ++i) {
    sections_.push_back({field<Elf64_Shdr>(table, i * sizeof(Elf64_Shdr))});
  }
  const std::string names = content(sections_[header.e_shstrndx]);
  for (Section& section : sections_) section.name = string_at(names, section.sh_name);
}

const Elf::Section* Elf::find(std::string_view name) const {
  const auto found = std::ranges::find(sections_, name, &Section::name);
  return found == sections_.end() ? nullptr : &*found;
}

std::string Elf::content(const Section& section) const {
  if (section.sh_size > kMaxSectionBytes) malformed();
  std::string bytes = read_(section.sh_offset, section.sh_size);
  if (bytes.size() != section.sh_size) malformed();
  return bytes;
}

std::vector<Elf::Symbol> Elf::symbols() const {
  std::vector<Symbol> symbols;
  const Section* section = find(".symtab");
  if (section == nullptr) section = find(".dynsym");
  if (section == nullptr) return symbols;
  const std::string table = content(*section);
  const std::string names = linked_strings(*section);
  for (size_t offset = 0; offset < table.size(); offset += sizeof(Elf64_Sym)) {
    const auto raw = field<Elf64_Sym>(table, offset);
    symbols.push_back({raw, string_at(names, raw.st_name)});
  }
  return symbols;
}

std::string_view Elf::slice(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) malformed();
  return bytes.substr(offset, size);
}

std::string Elf::linked_strings(const Section& section) const {
  if (section.sh_link >= sections_.size()) malformed();
  return content(sections_[section.sh_link]);
}

std::vector<std::string> dynamic_strings(const std::filesystem::path& library, int64_t tag) try {
  const File file = File::open(library);
  const Elf elf([&](uint64_t offset, uint64_t size) { return file.read_at(offset, size); });
  const Elf::Section* section = elf.find(".dynamic");
  if (section == nullptr) return {};
  const std::string table = elf.content(*section);
  const std::string names = elf.linked_strings(*section);
  std::vector<std::string> strings;
  for (size_t offset = 0; offset < table.size(); offset += sizeof(Elf64_Dyn)) {
    const auto raw = Elf::field<Elf64_Dyn>(table, offset);
    if (raw.d_tag == DT_NULL) break;
    if (raw.d_tag == tag) strings.push_back(string_at(names, raw.d_un.d_val));
  }
  return strings;
} catch (const Error&) {
  return {};
}

}  // namespace attnjit::jit
