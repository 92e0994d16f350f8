#include "templates/problem.hpp"

#include "support/error.hpp"

namespace attnjit::templates {
namespace {

constexpr std::string_view kNames[] = {"none", "bf16", "fp16", "fp32", "bool"};

}  // namespace

std::string_view name_of(DType dtype) { return kNames[static_cast<int>(dtype)]; }

DType parse_dtype(std::string_view name) {
  for (size_t i = 0; i < std::size(kNames); ++i) {
    if (name == kNames[i]) return static_cast<DType>(i);
  }
  fail(ErrorCode::kInvalidArgument, "unknown dtype '{}': use bf16, fp16 or fp32", name);
}

}  // namespace attnjit::templates
