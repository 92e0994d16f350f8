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

#define ADDRESS(name) &name::kOperation,
constexpr const Operation* kOperationRows[] = {ATTNJIT_OPERATIONS(ADDRESS)};

std::span<const Operation* const> operations() { return kOperationRows; }

std::span<const Operation* const> all_operations() {
  static std::array<const Operation*, 2 * std::size(kOperationRows)> all;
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
