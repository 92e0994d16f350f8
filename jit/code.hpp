#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "jit/protocol.hpp"

namespace attnjit::jit {

enum class Origin { kMemory, kStore, kBundle, kCompiled };

// A code object, with what the compiler said of it.
class Code {
 public:
  Code(std::shared_ptr<const cache::Entry> found, Origin from);

  const cache::Key& key() const { return entry->key; }
  std::string_view bytes() const { return std::string_view(entry->bytes).substr(0, size_); }

  std::shared_ptr<const cache::Entry> entry;
  Origin origin;
  std::string log;                                          // the compiler's warnings
  std::map<std::string, std::string, std::less<>> symbols;  // each expression's lowered name

 private:
  size_t size_;
};

// The bytes of the entry, as docs/internals/formats.md defines them. Warnings and symbols follow
// the code object, so that they are never apart from it and an earlier release still has valid ELF.
std::string entry_bytes(const Request& request, Reply reply);

}  // namespace attnjit::jit
