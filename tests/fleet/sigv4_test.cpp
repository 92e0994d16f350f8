// Pure functions only: nothing here makes a request.
#include "fleet/sigv4.hpp"

#include <catch2/catch_test_macros.hpp>

#include "fleet/selection.hpp"

namespace attnjit::fleet {

TEST_CASE("a listing is signed as botocore signs it") {
  const AwsConfig config{.region = "eu-west-1", .endpoint = "https://s3.example.org"};
  const S3Address address =
      address_of(config, "kernels", "", {{"prefix", "a b+/"}, {"list-type", "2"}});
  CHECK(address.url() == "https://s3.example.org/kernels?list-type=2&prefix=a%20b%2B%2F");
  CHECK(sign("GET", address, sha256(""), {"id", "secret", "token"}, config.region, 1700000000)
            .back()
            .ends_with("4def21e57a45c327a60ad23c41475e4ac61ad399ffa115ff6fc648db9a5e1de2"));
}

TEST_CASE("a bucket goes in the host name on AWS, and in the path elsewhere") {
  const auto url = [](const AwsConfig& config, const char* bucket) {
    return address_of(config, bucket, "a b/c").url();
  };
  CHECK(url({.region = "eu-west-1"}, "b") == "https://b.s3.eu-west-1.amazonaws.com/a%20b/c");
  CHECK(url({.region = "eu-west-1"}, "b.c") == "https://s3.eu-west-1.amazonaws.com/b.c/a%20b/c");
  CHECK(url({.endpoint = "http://host:9000/s3/"}, "b") == "http://host:9000/s3/b/a%20b/c");
  CHECK(url({.endpoint = "https://host", .addressing_style = "virtual"}, "b") ==
        "https://b.host/a%20b/c");
  CHECK_THROWS(url({.region = "example.org/"}, "b"));
  CHECK_THROWS(url({.endpoint = "host:9000"}, "b"));
}

TEST_CASE("messages show a URL without its secrets") {
  CHECK(without_secrets("https://me:pa/ss@host/a?token=x@y#z") == "https://host/a");
  CHECK(without_secrets("https://host/a@1.0/b") == "https://host/a@1.0/b");
}

TEST_CASE("a runtime version matches by whole numbers from its start") {
  for (const char* pattern : {"HIP 6.3.42134", "hip 6.3", "6.3", "6", "HIP"}) {
    CHECK(runtime_matches("HIP 6.3.42134", pattern));
  }
  for (const char* pattern : {"6.30", "6.3.4", "3", "NVRTC 6.3", ""}) {
    CHECK_FALSE(runtime_matches("HIP 6.3.42134", pattern));
  }
}

}  // namespace attnjit::fleet
