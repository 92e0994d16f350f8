#include <algorithm>
#include <cctype>
#include <charconv>
#include <set>

#include "fleet/remote.hpp"
#include "fleet/sha256.hpp"
#include "fleet/sigv4.hpp"
#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::fleet {
namespace {

constexpr std::size_t kMaxListedObjects = 1'000'000;

std::string decode_entities(std::string_view text) {
  const std::map<std::string_view, char> named = {
      {"amp", '&'}, {"lt", '<'}, {"gt", '>'}, {"quot", '"'}, {"apos", '\''}};
  std::string decoded;
  for (std::size_t start = 0; (start = text.find('&')) != text.npos;) {
    const std::size_t end = text.find(';', start);
    if (end == text.npos) break;
    decoded += text.substr(0, start);
    const std::string_view entity = text.substr(start + 1, end - start - 1);
    if (const auto known = named.find(entity); known != named.end()) {
      decoded += known->second;
    } else if (entity.starts_with('#')) {
      const bool hex = entity.starts_with("#x");
      int code = '?';
      std::from_chars(entity.data() + (hex ? 2 : 1), &text[end], code, hex ? 16 : 10);
      decoded += static_cast<char>(code);
    }
    text.remove_prefix(end + 1);
  }
  return decoded.append(text);
}

// The text of each <tag>. S3's replies are flat enough for this: these tags have no attributes.
std::vector<std::string> elements(std::string_view xml, std::string_view tag) {
  const std::string open = fmt::format("<{}>", tag);
  std::vector<std::string> texts;
  for (std::size_t start = 0; (start = xml.find(open, start)) != xml.npos;) {
    start += open.size();
    texts.push_back(decode_entities(xml.substr(start, xml.find('<', start) - start)));
  }
  return texts;
}

std::string element(std::string_view xml, std::string_view tag) {
  const auto texts = elements(xml, tag);
  return texts.empty() ? "" : texts.front();
}

bool is_word(std::string_view text) {
  return !text.empty() && text.size() < 64 &&
         std::ranges::all_of(
             text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; });
}

class S3 : public Remote {
 public:
  S3(std::string bucket, std::string prefix)
      : bucket_(std::move(bucket)),
        prefix_(std::move(prefix)),
        config_(load_aws_config()),
        http_(config_.http) {}

  std::vector<std::string> list(const std::string& folder) override {
    std::map<std::string, std::string> query = {{"list-type", "2"}, {"prefix", prefix_ + folder}};
    std::vector<std::string> names;
    std::set<std::string> tokens;
    while (true) {
      const std::string page = send("list", "", query, {.label = locate(folder)});
      if (page.find("<ListBucketResult") == page.npos) {
        fail(ErrorCode::kStorage, "cannot list {}: the reply is not an S3 listing", locate(folder));
      }
      for (const std::string& key : elements(page, "Key")) {
        if (key.starts_with(prefix_)) names.push_back(key.substr(prefix_.size()));
      }
      if (element(page, "IsTruncated") != "true") return names;
      const std::string token = element(page, "NextContinuationToken");
      if (token.empty() || !tokens.insert(token).second ||
          names.size() + tokens.size() > kMaxListedObjects) {
        fail(ErrorCode::kStorage, "cannot list {}: the listing does not end within {} objects",
             locate(folder), kMaxListedObjects);
      }
      query["continuation-token"] = token;
    }
  }

  void get(const std::string& name, const std::filesystem::path& file) override {
    send("download", prefix_ + name, {}, {.label = locate(name), .download = file});
  }

  void put(const std::string& name, const std::filesystem::path& file) override {
    const std::string bytes = read_file(file);
    send("upload", prefix_ + name, {}, {.label = locate(name), .upload = &bytes});
  }

  std::string locate(const std::string& name) const override {
    return fmt::format("s3://{}/{}{}", bucket_, prefix_, name);
  }

 private:
  std::string send(std::string_view action, const std::string& object,
                   const std::map<std::string, std::string>& query, HttpRequest request) {
    const std::string payload = sha256(request.upload ? *request.upload : std::string_view());
    for (bool may_move = true;; may_move = false) {
      const S3Address address = address_of(config_, bucket_, object, query);
      request.url = address.url();
      if (config_.credentials) {
        request.headers = [&] {
          return sign(request.upload ? "PUT" : "GET", address, payload, *config_.credentials,
                      config_.region, std::time(nullptr));
        };
      }
      HttpResponse response = http_.send(request);
      if (response.status == 200) return std::move(response.body);

      // A bucket in another region says which.
      std::string region = response.headers["x-amz-bucket-region"];
      if (region.empty()) region = element(response.body, "Region");
      if (!may_move || !is_word(region) || region == config_.region) {
        fail(ErrorCode::kStorage, "cannot {} {}: {}", action, request.label, explain(response));
      }
      config_.region = region;
    }
  }

  // Only the error's code is quoted, since the rest of a reply can echo the key id and the token.
  std::string explain(const HttpResponse& response) const {
    const std::string code = element(response.body, "Code");
    std::string text = fmt::format("HTTP status {}", response.status);
    if (is_word(code)) text += fmt::format(" ({})", code);
    if (code == "NoSuchBucket") return text + "; create the bucket first";
    if (code == "RequestTimeTooSkewed") return text + "; set this machine's clock";
    if (response.status != 401 && response.status != 403) return text;
    if (config_.credentials) return text + "; check the AWS credentials and what they may do";
    return text +
           "; no AWS credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
           "give the profile a credential_process (instance metadata is never asked)";
  }

  std::string bucket_;
  std::string prefix_;
  AwsConfig config_;
  Http http_;
};

}  // namespace

std::unique_ptr<Remote> open_s3(std::string_view bucket_and_prefix) {
  const std::string bucket(bucket_and_prefix.substr(0, bucket_and_prefix.find('/')));
  if (bucket.empty() || bucket.find_first_of(":@? ") != bucket.npos) {
    fail(ErrorCode::kInvalidArgument,
         "an S3 URL looks like s3://BUCKET/PREFIX; credentials go in the AWS variables or files");
  }
  std::string prefix;
  for (const auto& part : std::filesystem::path(bucket_and_prefix.substr(bucket.size()))) {
    if (!part.empty() && !part.has_root_directory()) prefix += part.string() + "/";
  }
  return std::make_unique<S3>(bucket, prefix);
}

}  // namespace attnjit::fleet
