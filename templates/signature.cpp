#include "templates/signature.hpp"

#include <algorithm>
#include <charconv>

#include "support/error.hpp"

namespace attnjit::templates {
namespace {

constexpr std::pair<std::string_view, int32_t Signature::*> kNumbers[] = {
    {"heads", &Signature::heads},
    {"head_dim", &Signature::head_dim},
    {"queries", &Signature::queries},
    {"keys", &Signature::keys}};

constexpr std::pair<std::string_view, bool Signature::*> kSwitches[] = {
    {"shared_bias", &Signature::shared_bias},
    {"pair_mask", &Signature::pair_mask},
    {"aligned", &Signature::aligned},
    {"backward", &Signature::backward},
    {"bias_gradient", &Signature::bias_gradient}};

bool set_field(Signature& signature, std::string_view name, std::string_view value) {
  for (const auto& [known, field] : kNumbers) {
    if (name != known) continue;
    const char* end = value.data() + value.size();
    const auto result = std::from_chars(value.data(), end, signature.*field);
    return result.ec == std::errc() && result.ptr == end;
  }
  for (const auto& [known, field] : kSwitches) {
    if (name != known) continue;
    signature.*field = value == "1";
    return value == "0" || value == "1";
  }
  if (name == "dtype" || name == "bias") {
    (name == "dtype" ? signature.dtype : signature.bias) = parse_dtype(value);
    return true;
  }
  signature.precision = value == "bf16" ? Precision::kBF16 : Precision::kFull;
  return name == "precision" && (value == "bf16" || value == "full");
}

}  // namespace

std::string to_string(const Signature& signature) {
  std::string line;
  for (const auto& [name, field] : kNumbers) line += fmt::format("{}={} ", name, signature.*field);
  line += fmt::format("dtype={} bias={} precision={}", name_of(signature.dtype),
                      name_of(signature.bias),
                      signature.precision == Precision::kBF16 ? "bf16" : "full");
  for (const auto& [name, field] : kSwitches)
    line += fmt::format(" {}={:d}", name, signature.*field);
  return line;
}

Signature parse_signature(std::string_view line) {
  Signature signature;
  while (!line.empty()) {
    const std::string_view word = line.substr(0, line.find_first_of(" \t\r\n"));
    line.remove_prefix(std::min(word.size() + 1, line.size()));
    if (word.empty()) continue;
    const size_t equals = word.find('=');
    if (equals == word.npos ||
        !set_field(signature, word.substr(0, equals), word.substr(equals + 1))) {
      fail(ErrorCode::kInvalidArgument, "'{}' is not a field of a signature, such as heads=4",
           word.substr(0, 60));
    }
  }
  validate(signature);
  return signature;
}

void validate(const Signature& s) {
  constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
  const auto check = [](std::string_view name, int value, int limit) {
    if (value >= 1 && value <= limit) return;
    fail(value < 1 ? kInvalid : ErrorCode::kUnsupported, "{} is {}, but must be from 1 to {}", name,
         value, limit);
  };
  check("the number of heads", s.heads, kMaxHeads);
  check("the head dim", s.head_dim, kMaxHeadDim);
  if (s.queries != 0 || s.keys != 0) {
    check("the query length", s.queries, kMaxLength);
    check("the key length", s.keys, kMaxLength);
  }
  if (s.dtype == DType::kNone || s.dtype == DType::kBool) {
    fail(kInvalid, "the dtype of q is {}, but must be bf16, fp16 or fp32", name_of(s.dtype));
  }
  if (s.bias == DType::kBool) {
    fail(kInvalid,
         "the dtype of bias is bool, but must be bf16, fp16 or fp32; pass it as the mask");
  }
  if (s.bias_gradient && (!s.backward || s.bias == DType::kNone)) {
    fail(kInvalid, "a bias gradient needs a backward pass and a bias");
  }
}

}  // namespace attnjit::templates
