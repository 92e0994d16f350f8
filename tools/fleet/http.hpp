#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit::fleet {

struct HttpRequest {
  std::string url;
  std::string label;  // what messages call it, since a URL may hold a secret
  std::function<std::vector<std::string>()> headers;  // asked for each attempt, if set
  const std::string* upload = nullptr;                // makes it a PUT
  std::filesystem::path download;                     // takes the body of a 200
  // Sees each piece of a download first, with its offset, and may throw to end it.
  void (*check)(std::string_view piece, std::int64_t offset, std::string_view label) = nullptr;
  bool follow_redirects = false;  // to https alone
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // names in lower case
  std::string body;
};

struct HttpSettings {
  int attempts = 5;
  std::string ca_bundle;  // else CURL_CA_BUNDLE, SSL_CERT_FILE or libcurl's default
};

// Requests over one connection, through libcurl, which is loaded when the first Http is made.
class Http {
 public:
  explicit Http(HttpSettings settings = {});

  // Tries again, with growing pauses, after a lost connection, a stall, or a status that says to.
  // Gives the last response, whatever its status; throws kStorage if there was none.
  HttpResponse send(const HttpRequest& request);

 private:
  HttpSettings settings_;
  std::unique_ptr<void, void (*)(void*)> handle_;
};

// The URL without its user, password, query and fragment.
std::string without_secrets(std::string_view url);

}  // namespace attnjit::fleet
