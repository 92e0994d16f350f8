#pragma once

#include <optional>
#include <string>

#include "fleet/http.hpp"

namespace attnjit::fleet {

struct Credentials {
  std::string access_key;
  std::string secret_key;
  std::string session_token;  // may be empty
};

struct AwsConfig {
  std::optional<Credentials> credentials;  // without them, requests go unsigned
  std::string region;
  std::string endpoint;          // empty for AWS itself
  std::string addressing_style;  // "path", "virtual", or anything else to choose
  HttpSettings http;
};

// Reads the standard AWS variables and files, and runs the profile's credential_process. It makes
// no request, to a metadata service or any other. No message holds a credential.
AwsConfig load_aws_config();

}  // namespace attnjit::fleet
