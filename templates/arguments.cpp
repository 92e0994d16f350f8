#include "templates/arguments.hpp"

#include <bit>
#include <cstring>
#include <ranges>

#include "support/error.hpp"

namespace attnjit::templates {

void Arguments::note_at(const std::byte* member, int source) {
  for (Stored& stored : std::views::reverse(parameters_)) {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(member) - reinterpret_cast<uintptr_t>(stored.bytes.data());
    if (offset >= stored.size) continue;
    stored.sources[offset / sizeof(void*)] = outer_sources_.at(source);
    return;
  }
  fail(ErrorCode::kInternal, "a plan notes a pointer that is in none of its parameters");
}

uint64_t Arguments::hash_of_sizes(size_t number) const {
  const Stored& stored = parameters_[number];
  uint64_t hash = 0;
  for (size_t at = 0; at < stored.size; at += sizeof(void*)) {
    if (stored.sources[at / sizeof(void*)] != kNoSource) continue;
    uint64_t word;
    std::memcpy(&word, &stored.bytes[at], sizeof word);
    hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15;
  }
  return hash;
}

void MovableArguments::reserve(size_t parameters) {
  bytes_.reserve(parameters * kMaxParameterBytes / 2 + kMaxParameterBytes);
  offsets_.reserve(parameters);
  pointers_.reserve(parameters * 12);
}

void MovableArguments::assign(const Arguments& arguments) {
  const auto padded = [](size_t bytes) { return (bytes + 15) / 16 * 16; };
  size_t total = kMaxParameterBytes;
  for (const Arguments::Stored& stored : arguments.parameters_) total += padded(stored.size);
  bytes_.assign(total, std::byte{});
  offsets_.clear();
  pointers_.clear();
  uint32_t offset = 0;
  for (const Arguments::Stored& stored : arguments.parameters_) {
    std::memcpy(&bytes_[offset], stored.bytes.data(), stored.size);
    offsets_.push_back(offset);
    for (uint32_t at = 0; at < stored.size; at += sizeof(void*)) {
      const int8_t source = stored.sources[at / sizeof(void*)];
      if (source != Arguments::kNoSource)
        pointers_.push_back({offset + at, static_cast<uint8_t>(source)});
    }
    offset += padded(stored.size);
  }
}

void MovableArguments::relocate(const Addresses& from, const Addresses& to) {
  for (const auto [offset, source] : pointers_) {
    uintptr_t address;
    std::memcpy(&address, &bytes_[offset], sizeof address);
    address += to[source] - from[source];
    std::memcpy(&bytes_[offset], &address, sizeof address);
  }
}

}  // namespace attnjit::templates
