#include "fleet/http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <optional>
#include <random>
#include <thread>

#include "support/dynamic_library.hpp"
#include "support/env.hpp"
#include "support/file.hpp"

namespace attnjit::fleet {
namespace {

constexpr std::size_t kMaxReplyBytes = 16 << 20;

struct Curl {
  DynamicLibrary library;
  decltype(curl_easy_init)* init = library["curl_easy_init"];
  decltype(curl_easy_cleanup)* cleanup = library["curl_easy_cleanup"];
  decltype(curl_easy_reset)* reset = library["curl_easy_reset"];
  CURLcode (*set)(CURL*, CURLoption, ...) = library["curl_easy_setopt"];
  CURLcode (*get)(CURL*, CURLINFO, ...) = library["curl_easy_getinfo"];
  decltype(curl_easy_perform)* perform = library["curl_easy_perform"];
  decltype(curl_easy_strerror)* describe = library["curl_easy_strerror"];
  decltype(curl_slist_append)* append = library["curl_slist_append"];
  decltype(curl_slist_free_all)* free_list = library["curl_slist_free_all"];
};

DynamicLibrary load_libcurl() {
  std::string reason;
  for (const char* name : {"libcurl.so.4", "libcurl-gnutls.so.4"}) {
    try {
      return {name, ErrorCode::kStorage};
    } catch (const Error& error) {
      if (reason.empty()) reason = error.what();
    }
  }
  fail(ErrorCode::kStorage,
       "s3:// and https:// need libcurl ({}); install the package libcurl4 or libcurl", reason);
}

const Curl& curl() {
  static const Curl functions{load_libcurl()};
  return functions;
}

// One attempt at a request.
class Transfer {
 public:
  Transfer(CURL* handle, const HttpRequest& request) : handle_(handle), request_(request) {}
  ~Transfer() { curl().free_list(headers_); }

  CURLcode run(const HttpSettings& settings) {
    curl().reset(handle_);
    set(CURLOPT_URL, request_.url.c_str());
    set(CURLOPT_USERAGENT, "attnjit");
    set(CURLOPT_PATH_AS_IS, 1L);
    set(CURLOPT_CONNECTTIMEOUT, 10L);
    set(CURLOPT_LOW_SPEED_LIMIT, 1024L);
    set(CURLOPT_LOW_SPEED_TIME, 30L);
    set(CURLOPT_WRITEFUNCTION, &Transfer::receive<&Transfer::take_body>);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_HEADERFUNCTION, &Transfer::receive<&Transfer::take_header>);
    set(CURLOPT_HEADERDATA, this);
    if (!settings.ca_bundle.empty()) set(CURLOPT_CAINFO, settings.ca_bundle.c_str());
    if (request_.follow_redirects) {
      // CURLOPT_REDIR_PROTOCOLS, by number: its successor is too new for common distributions.
      set(static_cast<CURLoption>(182), long{CURLPROTO_HTTPS});
      set(CURLOPT_FOLLOWLOCATION, 1L);
      set(CURLOPT_MAXREDIRS, 5L);
    }
    if (request_.upload != nullptr) {
      set(CURLOPT_CUSTOMREQUEST, "PUT");
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.upload->size()));
      set(CURLOPT_POSTFIELDS, request_.upload->data());
      headers_ = curl().append(headers_, "Content-Type: application/octet-stream");
    }
    if (request_.headers) {
      for (const auto& line : request_.headers()) headers_ = curl().append(headers_, line.c_str());
    }
    set(CURLOPT_HTTPHEADER, headers_);
    if (!request_.download.empty()) file_.emplace(File::create(request_.download));

    const CURLcode code = curl().perform(handle_);
    if (error_) std::rethrow_exception(error_);
    curl().get(handle_, CURLINFO_RESPONSE_CODE, &response.status);
    return code;
  }

  HttpResponse response;

 private:
  void set(CURLoption option, auto value) { curl().set(handle_, option, value); }

  // Exceptions must not pass through libcurl.
  template <void (Transfer::*take)(std::string_view)>
  static std::size_t receive(char* bytes, std::size_t, std::size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      (transfer.*take)({bytes, count});
      return count;
    } catch (...) {
      transfer.error_ = std::current_exception();
      return 0;
    }
  }

  void take_header(std::string_view line) {
    const std::size_t colon = line.find(':');
    const std::size_t start = line.find_first_not_of(' ', colon + 1);
    if (colon == line.npos || start == line.npos || response.headers.size() > 200) return;
    std::string name(line.substr(0, colon));
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    response.headers[name] = line.substr(start, line.find_first_of("\r\n") - start);
  }

  void take_body(std::string_view bytes) {
    curl().get(handle_, CURLINFO_RESPONSE_CODE, &response.status);
    if (file_ && response.status == 200) {
      if (request_.check != nullptr) request_.check(bytes, downloaded_, request_.label);
      file_->write(bytes);
      downloaded_ += std::ssize(bytes);
    } else if (response.body.append(bytes).size() > kMaxReplyBytes) {
      fail(ErrorCode::kStorage, "{} answered with more than {} MiB", request_.label,
           kMaxReplyBytes >> 20);
    }
  }

  CURL* handle_;
  const HttpRequest& request_;
  curl_slist* headers_ = nullptr;
  std::optional<File> file_;
  std::int64_t downloaded_ = 0;
  std::exception_ptr error_;
};

bool may_pass(CURLcode code, const HttpResponse& response) {
  constexpr CURLcode kPassingFaults[] = {
      CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_SSL_CONNECT_ERROR,
      CURLE_OPERATION_TIMEDOUT,   CURLE_GOT_NOTHING,     CURLE_PARTIAL_FILE,
      CURLE_SEND_ERROR,           CURLE_RECV_ERROR,      CURLE_HTTP2,
      CURLE_HTTP2_STREAM};
  if (code != CURLE_OK) return std::ranges::count(kPassingFaults, code) != 0;
  return response.status == 408 || response.status == 429 ||
         (response.status >= 500 && response.status != 501) ||
         (response.status == 400 && response.body.find("RequestTimeout") != std::string::npos);
}

// Random, so that nodes which failed together do not return together.
void pause_after(int attempt) {
  std::random_device random;
  const int longest = 250 << std::min(attempt - 1, 6);
  const int pause = std::uniform_int_distribution(longest / 2, longest)(random);
  std::this_thread::sleep_for(std::chrono::milliseconds(pause));
}

}  // namespace

Http::Http(HttpSettings settings)
    : settings_(std::move(settings)), handle_(curl().init(), curl().cleanup) {
  if (!handle_) fail(ErrorCode::kStorage, "libcurl failed to start");
  for (const char* name : {"CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (settings_.ca_bundle.empty()) settings_.ca_bundle = get_env(name).value_or("");
  }
}

HttpResponse Http::send(const HttpRequest& request) {
  for (int attempt = 1;; ++attempt) {
    Transfer transfer(handle_.get(), request);
    const CURLcode code = transfer.run(settings_);
    if (attempt < settings_.attempts && may_pass(code, transfer.response)) {
      pause_after(attempt);
    } else if (code == CURLE_OK) {
      return std::move(transfer.response);
    } else {
      fail(ErrorCode::kStorage, "cannot reach {} after {} attempt{}: {}", request.label, attempt,
           attempt == 1 ? "" : "s",
           code == CURLE_UNSUPPORTED_PROTOCOL ? "it redirects to a URL that is not https"
                                              : curl().describe(code));
    }
  }
}

std::string without_secrets(std::string_view url) {
  const std::size_t scheme_end = url.find("://");
  if (scheme_end == url.npos) return std::string(url);
  std::string_view rest = url.substr(scheme_end + 3);
  rest = rest.substr(0, rest.find_first_of("?#"));
  // The last '@' of all, since a password that was pasted in may hold a '/'.
  const std::size_t at = rest.rfind('@');
  const std::string_view authority = rest.substr(0, rest.find('/'));
  if (at != rest.npos && authority.find_first_of(":@") != authority.npos)
    rest.remove_prefix(at + 1);
  return std::string(url.substr(0, scheme_end + 3)).append(rest);
}

}  // namespace attnjit::fleet
