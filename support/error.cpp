#include "support/error.hpp"

namespace attnjit {

Error::Error(ErrorCode code, const std::string& message)
    : std::runtime_error(message), code_(code) {}

}  // namespace attnjit
