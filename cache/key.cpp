#include "cache/key.hpp"

#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <new>

#include "support/file.hpp"

namespace attnjit::cache {
namespace {

Key canonical(XXH128_hash_t digest) {
  XXH128_canonical_t bytes;
  XXH128_canonicalFromHash(&bytes, digest);
  Key key;
  std::memcpy(key.bytes.data(), bytes.digest, key.bytes.size());
  return key;
}

XXH3_state_t* as_state(void* state) { return static_cast<XXH3_state_t*>(state); }

std::unique_ptr<void, void (*)(void*)> new_state() {
  XXH3_state_t* state = XXH3_createState();
  if (state == nullptr) throw std::bad_alloc();
  XXH3_128bits_reset(state);
  return {state, [](void* old) { XXH3_freeState(as_state(old)); }};
}

}  // namespace

std::string Key::hex() const {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : bytes) {
    text += kDigits[byte >> 4];
    text += kDigits[byte & 15];
  }
  return text;
}

std::optional<Key> Key::from_bytes(std::string_view bytes) {
  Key key;
  if (bytes.size() != key.bytes.size()) return std::nullopt;
  std::ranges::copy(bytes, key.bytes.begin());
  return key;
}

std::optional<Key> Key::from_hex(std::string_view hex) {
  Key key;
  if (hex.size() != 2 * key.bytes.size()) return std::nullopt;
  for (std::size_t i = 0; i < key.bytes.size(); ++i) {
    const char* pair = hex.data() + 2 * i;
    unsigned char byte = 0;
    if (std::from_chars(pair, pair + 2, byte, 16).ptr != pair + 2) return std::nullopt;
    key.bytes[i] = static_cast<char>(byte);
  }
  return key;
}

Hasher::Hasher() : state_(new_state()) {}

Hasher& Hasher::add(std::string_view field) {
  add(static_cast<std::int64_t>(field.size()));
  XXH3_128bits_update(as_state(state_.get()), field.data(), field.size());
  return *this;
}

Hasher& Hasher::add(std::int64_t field) {
  std::array<unsigned char, 8> little_endian{};
  for (std::size_t i = 0; i < little_endian.size(); ++i) {
    little_endian[i] = static_cast<unsigned char>(field >> (8 * i));
  }
  XXH3_128bits_update(as_state(state_.get()), little_endian.data(), little_endian.size());
  return *this;
}

Key Hasher::finish() const { return canonical(XXH3_128bits_digest(as_state(state_.get()))); }

Key hash(std::string_view bytes) { return canonical(XXH3_128bits(bytes.data(), bytes.size())); }

Key hash_file(const std::filesystem::path& path) {
  const auto state = new_state();
  File::open(path).read_chunks([&](std::string_view chunk) {
    XXH3_128bits_update(as_state(state.get()), chunk.data(), chunk.size());
  });
  return canonical(XXH3_128bits_digest(as_state(state.get())));
}

}  // namespace attnjit::cache
