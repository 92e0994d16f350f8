#include "cache/key.hpp"

#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <new>

#include "support/file.hpp"

namespace attnjit::cache {
namespace {

Key canonical(XXH128_hash_t digest) {
  XXH128_canonical_t bytes;
  XXH128_canonicalFromHash(&bytes, digest);
  return std::bit_cast<Key>(bytes);
}

}  // namespace

std::string Key::hex() const {
  return fmt::format("{:02x}", fmt::join(std::bit_cast<std::array<unsigned char, 16>>(bytes), ""));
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

Hasher::Hasher() : state_(XXH3_createState(), [](XXH3_state_t* old) { XXH3_freeState(old); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(state_.get());
}

Hasher& Hasher::append(std::string_view bytes) {
  XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

Hasher& Hasher::add(std::int64_t field) {
  std::string little_endian;
  for (int shift = 0; shift < 64; shift += 8) little_endian += static_cast<char>(field >> shift);
  return append(little_endian);
}

Key Hasher::finish() const { return canonical(XXH3_128bits_digest(state_.get())); }

Key hash(std::string_view bytes) { return canonical(XXH3_128bits(bytes.data(), bytes.size())); }

Key hash_file(const std::filesystem::path& path) {
  Hasher hasher;
  File::open(path).read_chunks([&](std::string_view chunk) { hasher.append(chunk); });
  return hasher.finish();
}

}  // namespace attnjit::cache
