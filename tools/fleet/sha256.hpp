#pragma once

#include <string>
#include <string_view>

// SHA-256 (FIPS 180-4) and its HMAC (RFC 2104), to sign requests. Digests are 32 raw bytes.
namespace attnjit::fleet {

std::string sha256(std::string_view message);
std::string hmac_sha256(std::string_view key, std::string_view message);
std::string to_hex(std::string_view bytes);

}  // namespace attnjit::fleet
