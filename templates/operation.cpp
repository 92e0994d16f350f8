#include "templates/operation.hpp"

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

const Operation& find_operation(std::string_view name) {
  for (const Operation* operation : operations()) {
    if (operation->name == name) return *operation;
  }
#define LISTED(name) " " #name
  fail(ErrorCode::kInvalidArgument, "unknown operation '{}'; the operations are:{}",
       name.substr(0, 60), ATTNJIT_OPERATIONS(LISTED));
}

}  // namespace attnjit::templates
