#include "jit/code.hpp"

#include <charconv>

#include "support/error.hpp"

namespace attnjit::jit {
namespace {

constexpr std::string_view kNotesMark = "attnjit-notes-1";
constexpr size_t kSizeDigits = 8;

std::string take_note(std::string_view& notes) {
  const std::string note(notes.substr(0, notes.find('\0')));
  notes.remove_prefix(std::min(note.size() + 1, notes.size()));
  return note;
}

}  // namespace

Code::Code(std::shared_ptr<const cache::Entry> found, Origin from)
    : entry(std::move(found)), origin(from), size_(entry->bytes.size()) {
  std::string_view notes = entry->bytes;
  if (!notes.ends_with(kNotesMark) || notes.size() < kNotesMark.size() + kSizeDigits) return;
  notes.remove_suffix(kNotesMark.size() + kSizeDigits);
  const char* digits = entry->bytes.data() + notes.size();
  std::from_chars(digits, digits + kSizeDigits, size_, 16);
  notes.remove_prefix(std::min(size_, notes.size()));
  log = take_note(notes);
  while (!notes.empty()) {
    const std::string expression = take_note(notes);
    symbols[expression] = take_note(notes);
  }
}

std::string entry_bytes(const Request& request, Reply reply) {
  std::erase(reply.log, '\0');
  std::string notes = std::move(reply.log);
  for (size_t i = 0; i < reply.symbols.size(); ++i) {
    notes += '\0' + request.expressions.at(i) + '\0' + reply.symbols[i];
  }
  if (notes.empty()) return std::move(reply.result);
  return fmt::format("{}{}{:0{}x}{}", reply.result, notes, reply.result.size(), kSizeDigits,
                     kNotesMark);
}

}  // namespace attnjit::jit
