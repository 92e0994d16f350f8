#include "templates/check/numbers.hpp"

#include <bit>
#include <cstring>
#include <limits>

namespace attnjit::harness {
namespace {

// Rounds to nearest, and ties to even.
uint16_t to_bf16(float value) {
  if (std::isnan(value)) return 0x7fff;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace

void encode(DType dtype, float value, std::byte* element) {
  if (dtype == DType::kBool) {
    *element = std::byte{value != 0};
  } else if (dtype == DType::kU8) {
    *element = static_cast<std::byte>(static_cast<int>(value));
  } else if (dtype == DType::kI32) {
    const auto whole = static_cast<int32_t>(value);
    std::memcpy(element, &whole, sizeof whole);
  } else if (dtype == DType::kF32) {
    std::memcpy(element, &value, sizeof value);
  } else if (dtype == DType::kBF16) {
    const uint16_t rounded = to_bf16(value);
    std::memcpy(element, &rounded, sizeof rounded);
  } else {
    const auto half = static_cast<_Float16>(value);
    std::memcpy(element, &half, sizeof half);
  }
}

float decode(DType dtype, const std::byte* element) {
  if (dtype == DType::kBool) return *element == std::byte{0} ? 0.0F : 1.0F;
  if (dtype == DType::kU8) return static_cast<float>(*element);
  if (dtype == DType::kI32) {
    int32_t whole;
    std::memcpy(&whole, element, sizeof whole);
    return static_cast<float>(whole);
  }
  if (dtype == DType::kF32) {
    float value;
    std::memcpy(&value, element, sizeof value);
    return value;
  }
  uint16_t bits;
  std::memcpy(&bits, element, sizeof bits);
  return dtype == DType::kBF16 ? std::bit_cast<float>(uint32_t{bits} << 16)
                               : static_cast<float>(std::bit_cast<_Float16>(bits));
}

float round_to(DType dtype, float value) {
  std::byte element[sizeof value];
  encode(dtype, value, element);
  return decode(dtype, element);
}

float lowest(DType dtype) {
  if (dtype == DType::kF16) return -65504;
  if (dtype == DType::kBF16) return -0x1.fep127F;
  return std::numeric_limits<float>::lowest();
}

}  // namespace attnjit::harness
