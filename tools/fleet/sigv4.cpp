#include "fleet/sigv4.hpp"

#include <fmt/chrono.h>
#include <fmt/ranges.h>
#include <mbedtls/base64.h>
#include <mbedtls/md.h>

#include <cctype>

#include "fleet/remote.hpp"
#include "support/error.hpp"

namespace attnjit::fleet {
namespace {

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// The digest's raw bytes; with a key, the HMAC's.
std::string digest(mbedtls_md_type_t type, std::string_view message, std::string_view key = {}) {
  const mbedtls_md_info_t* const kind = mbedtls_md_info_from_type(type);
  unsigned char result[MBEDTLS_MD_MAX_SIZE];
  const int error = key.empty() ? mbedtls_md(kind, bytes_of(message), message.size(), result)
                                : mbedtls_md_hmac(kind, bytes_of(key), key.size(),
                                                  bytes_of(message), message.size(), result);
  if (error != 0) fail(ErrorCode::kInternal, "Mbed TLS cannot hash a request: error {}", error);
  return {result, result + mbedtls_md_get_size(kind)};
}

std::string to_hex(std::string_view bytes) {
  return fmt::format("{:02x}", fmt::join(bytes_of(bytes), bytes_of(bytes) + bytes.size(), ""));
}

std::string encode(std::string_view text, std::string_view also_kept = "") {
  std::string encoded;
  for (const unsigned char byte : text) {
    const bool kept = (byte < 0x80 && std::isalnum(byte) != 0) ||
                      std::string_view("-._~").find(byte) != text.npos ||
                      also_kept.find(byte) != text.npos;
    encoded += kept ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

bool fits_host_name(std::string_view label) {
  return label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == label.npos;
}

S3Address endpoint_of(const AwsConfig& config) {
  if (config.endpoint.empty()) {
    if (!fits_host_name(config.region)) {
      fail(ErrorCode::kInvalidArgument, "'{}' is not an AWS region", config.region);
    }
    const char* const suffix = config.region.starts_with("cn-") ? ".cn" : "";
    return {"https", fmt::format("s3.{}.amazonaws.com{}", config.region, suffix)};
  }
  std::string_view rest = config.endpoint;
  if (!is_web_url(rest) || rest.find_first_of("@?# ") != rest.npos) {
    fail(ErrorCode::kInvalidArgument,
         "the S3 endpoint must look like https://HOST[:PORT][/PATH], with no user or query");
  }
  const std::string scheme(rest.substr(0, rest.find(':')));
  rest.remove_prefix(scheme.size() + 3);
  while (rest.ends_with('/')) rest.remove_suffix(1);
  const std::string host(rest.substr(0, rest.find('/')));
  return {scheme, host, std::string(rest.substr(host.size()))};
}

}  // namespace

std::string sha256(std::string_view message) { return digest(MBEDTLS_MD_SHA256, message); }

std::string md5_base64(std::string_view message) {
  const std::string md5 = digest(MBEDTLS_MD_MD5, message);
  unsigned char text[32];
  std::size_t length = 0;
  mbedtls_base64_encode(text, sizeof text, &length, bytes_of(md5), md5.size());
  return {text, text + length};
}

std::string S3Address::url() const {
  return fmt::format("{}://{}{}{}{}", scheme, host, path, query.empty() ? "" : "?", query);
}

S3Address address_of(const AwsConfig& config, std::string_view bucket, std::string_view object,
                     const std::map<std::string, std::string>& query) {
  S3Address address = endpoint_of(config);
  const bool prefers_host = config.addressing_style == "virtual" ||
                            (config.addressing_style != "path" && config.endpoint.empty());
  if (prefers_host && fits_host_name(bucket)) {
    address.host = fmt::format("{}.{}", bucket, address.host);
  } else {
    address.path += "/" + encode(bucket);
  }
  if (!object.empty() || address.path.empty()) address.path += "/" + encode(object, "/");
  for (const auto& [name, value] : query) {
    address.query += fmt::format("{}{}={}", address.query.empty() ? "" : "&", name, encode(value));
  }
  return address;
}

std::vector<std::string> sign(std::string_view method, const S3Address& address,
                              std::string_view payload_sha256, const Credentials& credentials,
                              std::string_view region, std::time_t time) {
  const std::string stamp = fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(time));
  const std::string date = stamp.substr(0, 8);
  std::map<std::string, std::string> headers = {{"host", address.host},
                                                {"x-amz-content-sha256", to_hex(payload_sha256)},
                                                {"x-amz-date", stamp}};
  if (!credentials.session_token.empty()) {
    headers["x-amz-security-token"] = credentials.session_token;
  }

  std::vector<std::string> lines;
  std::string names;
  std::string canonical = fmt::format("{}\n{}\n{}\n", method, address.path, address.query);
  for (const auto& [name, value] : headers) {
    lines.push_back(fmt::format("{}: {}", name, value));
    names += (names.empty() ? "" : ";") + name;
    canonical += fmt::format("{}:{}\n", name, value);
  }
  canonical += fmt::format("\n{}\n{}", names, to_hex(payload_sha256));

  std::string key = "AWS4" + credentials.secret_key;
  for (const std::string_view step : {std::string_view(date), region, {"s3"}, {"aws4_request"}}) {
    key = digest(MBEDTLS_MD_SHA256, step, key);
  }
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", date, region);
  const std::string signature = digest(
      MBEDTLS_MD_SHA256,
      fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", stamp, scope, to_hex(sha256(canonical))), key);
  lines.push_back(fmt::format(
      "Authorization: AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
      credentials.access_key, scope, names, to_hex(signature)));
  return lines;
}

}  // namespace attnjit::fleet
