#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace attnjit::cache {

// An XXH3-128 digest in its canonical, big-endian form.
struct Key {
  std::array<char, 16> bytes{};

  std::string_view view() const { return {bytes.data(), bytes.size()}; }
  std::string hex() const;

  // Both give nothing for input of the wrong length or alphabet.
  static std::optional<Key> from_bytes(std::string_view bytes);
  static std::optional<Key> from_hex(std::string_view hex);

  // Keys sort as unsigned bytes, as they do in SQLite.
  std::strong_ordering operator<=>(const Key& other) const { return view() <=> other.view(); }
  bool operator==(const Key&) const = default;
};

// Hashes a sequence of fields. Strings carry their length, so ("ab", "c") differs from ("a", "bc").
class Hasher {
 public:
  Hasher();
  Hasher& add(std::string_view field) { return add(std::ssize(field)).append(field); }
  Hasher& add(std::int64_t field);
  Hasher& add(const Key& field) { return add(field.view()); }
  Hasher& append(std::string_view bytes);  // without their length
  Key finish() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

// The plain XXH3-128 of some bytes or of a file, as `xxhsum -H2` prints it.
Key hash(std::string_view bytes);
Key hash_file(const std::filesystem::path& path);

}  // namespace attnjit::cache

template <>
struct std::hash<attnjit::cache::Key> {
  std::size_t operator()(const attnjit::cache::Key& key) const noexcept {
    std::size_t value = 0;
    std::memcpy(&value, key.bytes.data(), sizeof value);
    return value;
  }
};
