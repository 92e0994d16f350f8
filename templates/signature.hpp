#pragma once

#include <array>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "templates/problem.hpp"

namespace attnjit::templates {

// One field of an operation's signatures. Their table drives hashing, records, presets and the
// explanation of a miss.
struct Field {
  enum Kind : uint8_t {
    kSize,       // from 1 to `limit`
    kLength,     // likewise, but 0 in all lengths stands for "any"
    kDType,      // of the main tensors
    kOtherType,  // of an optional tensor
    kPrecision,
    kSwitch,
    kChoice,  // from 0 to `limit`
  };

  std::string_view name;  // in records
  size_t offset;          // in the operation's struct of fields
  Kind kind;
  std::string_view label;  // in the explanation of a miss; fields may share one, or have none
  int32_t limit = 0;
  std::string_view title;                // of a size or length, in errors
  std::array<std::string_view, 2> says;  // of a switch, off and on
  int32_t usual = 0;                     // where a record leaves it out
  bool optional = false;                 // a record does so if it can
  int32_t multiple = 1;                  // that a size must be of
  std::span<const int32_t> choices;      // if there are any, a size must be one of them
};

// All that decides which kernels a call needs, apart from the target and the row count. Presets
// produce signatures, and a job records them.
struct Signature {
  const Operation* operation = nullptr;
  std::array<int32_t, 32> values{};

  int32_t& operator[](const Field& field) { return values[field.offset / sizeof(int32_t)]; }
  int32_t operator[](const Field& field) const { return values[field.offset / sizeof(int32_t)]; }
  bool operator==(const Signature&) const = default;

  // From and to the operation's own struct, whose members all have 32 bits.
  template <typename Fields>
  static Signature of(const Operation& operation, const Fields& fields) {
    static_assert(sizeof fields <= sizeof values &&
                  std::has_unique_object_representations_v<Fields>);
    Signature signature{&operation};
    std::memcpy(signature.values.data(), &fields, sizeof fields);
    return signature;
  }
  template <typename Fields>
  Fields as() const {
    Fields fields;
    std::memcpy(static_cast<void*>(&fields), values.data(), sizeof fields);
    return fields;
  }
};

// The fields that most operations have, by the offset of the struct's member.
constexpr Field size_field(std::string_view name, size_t offset, int32_t limit,
                           int32_t multiple = 1) {
  return {name, offset, Field::kSize, name, limit, name, {}, 0, false, multiple};
}
constexpr Field length_field(std::string_view name, size_t offset, int32_t limit) {
  return {name, offset, Field::kLength, "length", limit, name};
}
constexpr Field dtype_field(size_t offset, DType usual = DType::kBF16) {
  return {"dtype", offset, Field::kDType, "dtype", 0, "the dtype", {}, static_cast<int32_t>(usual)};
}
constexpr Field precision_field(size_t offset) {
  return {"precision", offset, Field::kPrecision, "dtype"};
}
constexpr Field switch_field(std::string_view name, size_t offset) {
  return {name, offset, Field::kSwitch, name, 0, name, {"off", "on"}};
}

// The signature with each field's usual value.
Signature usual_signature(const Operation& operation);

// Sets the fields that `name=value` words name. Throws on a bad word.
void set_fields(Signature& signature, std::string_view words);

// One line of such words, and its inverse, which throws on a bad line.
std::string to_string(const Signature& signature);
Signature parse_signature(std::string_view line);

// Throws if no kernel can serve the signature, naming the field and its limit.
void validate(const Signature& signature);

// The labelled fields in words, such as {"length", "32x128"}.
std::vector<std::pair<std::string_view, std::string>> describe(const Signature& signature);

}  // namespace attnjit::templates
