// An operation's schema as JSON. No name or shape holds a character that would need escaping.
#include <fmt/ranges.h>

#include "templates/operation.hpp"

namespace attnjit::templates {
namespace {

std::string string_or_null(std::string_view text) {
  return text.empty() ? "null" : fmt::format(R"("{}")", text);
}

std::string json_of(const TensorSpec& spec) {
  using enum TensorSpec::Trait;
  const auto either = [&](int one, const char* if_one, int other, const char* if_other) {
    return string_or_null(spec.has(one) ? if_one : spec.has(other) ? if_other : "");
  };
  return fmt::format(
      R"({{"name":"{}","use":"{}","optional":{},"shape":"{}","dtype":"{}","broadcasts":{},)"
      R"("layout":{},"replaced_by":{},"in_place_of":{}}})",
      spec.name,
      spec.has(kOutput)    ? "output"
      : spec.has(kUpdated) ? "updated"
                           : "input",
      spec.has(kOptional), spec.shape, spec.dtype,
      either(kBroadcast, "all", kBroadcastBatch, "batch"),
      either(kDense, "dense", kAligned, "aligned"), string_or_null(spec.replaced_by),
      string_or_null(spec.in_place_of));
}

std::string json_of(const ScalarSpec& spec) {
  constexpr const char* kKinds[] = {"real", "flag", "count"};
  return fmt::format(R"({{"name":"{}","kind":"{}","default":{},"lowest":{},"highest":{}}})",
                     spec.name, kKinds[spec.kind], spec.usual, spec.lowest, spec.highest);
}

std::string json_of(const Field& field) {
  return fmt::format(R"({{"name":"{}","highest":{},"multiple":{},"choices":[{}]}})", field.name,
                     field.limit, field.multiple, fmt::join(field.choices, ","));
}

}  // namespace

std::string schema_text(const Operation& operation) {
  std::vector<std::string> tensors, scalars, limits;
  for (const TensorSpec& spec : operation.tensors) {
    if (!spec.name.empty()) tensors.push_back(json_of(spec));
  }
  for (const ScalarSpec& spec : operation.scalars) scalars.push_back(json_of(spec));
  for (const Field& field : operation.fields) {
    if (field.kind == Field::kSize || field.kind == Field::kLength)
      limits.push_back(json_of(field));
  }
  return fmt::format(R"({{"name":"{}","tensors":[{}],"scalars":[{}],"limits":[{}],"packing":{}}})",
                     operation.name, fmt::join(tensors, ","), fmt::join(scalars, ","),
                     fmt::join(limits, ","),
                     string_or_null(operation.packing != nullptr ? operation.packing->name : ""));
}

}  // namespace attnjit::templates
