#pragma once

#include <ctime>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "fleet/aws_config.hpp"

// AWS Signature Version 4, for S3. libcurl can sign too, but only from 7.75 on, and S3's rules for
// payloads and queries came later still: too late for the libcurl of Ubuntu 22.04 or RHEL 9.
namespace attnjit::fleet {

struct S3Address {
  std::string scheme;  // "https"
  std::string host;    // with its port, if it has one
  std::string path;    // encoded
  std::string query;   // encoded and sorted

  std::string url() const;
};

// Where a bucket's object is; or with no `object`, the bucket itself.
S3Address address_of(const AwsConfig& config, std::string_view bucket, std::string_view object,
                     const std::map<std::string, std::string>& query = {});

std::string sha256(std::string_view message);  // 32 raw bytes
std::string md5_base64(std::string_view message);

// The header lines that authorise one request.
std::vector<std::string> sign(std::string_view method, const S3Address& address,
                              std::string_view payload_sha256, const Credentials& credentials,
                              std::string_view region, std::time_t time);

}  // namespace attnjit::fleet
