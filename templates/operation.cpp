#include "templates/operation.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "templates/operations.hpp"

namespace attnjit::templates {

#define DECLARE(name)                \
  namespace name {                   \
  extern const Operation kOperation; \
  }
ATTNJIT_OPERATIONS(DECLARE)

std::span<const Operation* const> operations() {
#define ADDRESS(name) &name::kOperation,
  static constexpr const Operation* kAll[] = {ATTNJIT_OPERATIONS(ADDRESS)};
  return kAll;
}

std::span<const Operation* const> all_operations() {
#define COUNT(name) +1
  static std::array<const Operation*, size_t{2} * (0 ATTNJIT_OPERATIONS(COUNT))> all;
  static const auto* const end = [] {
    auto* next = std::ranges::copy(operations(), all.data()).out;
    for (const Operation* operation : operations()) {
      if (operation->packing != nullptr) *next++ = operation->packing;
    }
    return next;
  }();
  return {all.data(), end};
}

const Operation& find_operation(std::string_view name) {
  for (const Operation* operation : all_operations()) {
    if (operation->name == name) return *operation;
  }
  std::string names;
  for (const Operation* operation : all_operations()) names += fmt::format(" {}", operation->name);
  fail(ErrorCode::kInvalidArgument, "unknown operation '{}'; the operations are:{}",
       name.substr(0, 60), names);
}

}  // namespace attnjit::templates
