#include <algorithm>
#include <cctype>
#include <pugixml.hpp>
#include <set>

#include "cache/bundle.hpp"
#include "fleet/remote.hpp"
#include "fleet/sigv4.hpp"
#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::fleet {
namespace {

constexpr std::size_t kMaxListedObjects = 1'000'000;

// The text of the first element that an XPath finds in a reply, or "".
std::string element(const std::string& xml, const char* path) {
  pugi::xml_document document;
  document.load_buffer(xml.data(), xml.size());
  return document.select_node(path).node().child_value();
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

  std::vector<std::string> list(const std::string& folder, const cache::Warn&) override {
    return folder.empty() ? everything_.emplace(list_keys("", {})) : list_keys(folder, {});
  }

  // Only the top level, since a bucket may hold millions of other things.
  std::vector<std::string> list_loose(const cache::Warn&) override {
    std::vector<std::string> names =
        everything_ ? *everything_ : list_keys("", {{"delimiter", "/"}});
    std::erase_if(names, [](const std::string& name) {
      return name.find('/') != name.npos || !name.ends_with(cache::kBundleExtension);
    });
    return names;
  }

  void get(const std::string& name, const std::filesystem::path& file) override {
    send("download", prefix_ + name, {},
         {.label = locate(name), .download = file, .check = cache::check_bundle_stream});
  }

  void put(const std::string& name, const std::filesystem::path& file) override {
    const std::string bytes = read_file(file);
    send("upload", prefix_ + name, {}, {.label = locate(name), .upload = &bytes});
  }

  std::string locate(const std::string& name) const override {
    return fmt::format("s3://{}/{}{}", bucket_, prefix_, name);
  }

 private:
  std::vector<std::string> list_keys(const std::string& folder,
                                     std::map<std::string, std::string> query) {
    query.insert({{"list-type", "2"}, {"prefix", prefix_ + folder}});
    std::vector<std::string> names;
    std::set<std::string> tokens;
    while (true) {
      const std::string page = send("list", "", query, {.label = locate(folder)});
      pugi::xml_document document;
      const bool whole = document.load_buffer(page.data(), page.size());
      const pugi::xml_node listing = document.child("ListBucketResult");
      const bool goes_on = listing.child("IsTruncated").text().as_bool();
      if (!listing || (!whole && !goes_on)) {
        fail(ErrorCode::kStorage, "cannot list {}: the reply is not an S3 listing", locate(folder));
      }
      for (const pugi::xpath_node& found : listing.select_nodes(".//Key")) {
        const std::string key = found.node().child_value();
        if (key.starts_with(prefix_)) names.push_back(key.substr(prefix_.size()));
      }
      if (!goes_on) return names;
      const std::string token = whole ? listing.child_value("NextContinuationToken") : "";
      if (token.empty() || !tokens.insert(token).second ||
          names.size() + tokens.size() > kMaxListedObjects) {
        fail(ErrorCode::kStorage, "cannot list {}: the listing does not end within {} objects",
             locate(folder), kMaxListedObjects);
      }
      query["continuation-token"] = token;
    }
  }

  std::string send(std::string_view action, const std::string& object,
                   const std::map<std::string, std::string>& query, HttpRequest request) {
    const std::string payload = sha256(request.upload ? *request.upload : std::string_view());
    // A bucket with Object Lock wants a checksum, and this is the one that every S3 store knows.
    const std::string md5 = request.upload ? "Content-MD5: " + md5_base64(*request.upload) : "";
    for (bool may_move = true;; may_move = false) {
      const S3Address address = address_of(config_, bucket_, object, query);
      request.url = address.url();
      request.headers = [&] {
        std::vector<std::string> lines;
        if (config_.credentials) {
          lines = sign(request.upload ? "PUT" : "GET", address, payload, *config_.credentials,
                       config_.region, std::time(nullptr));
        }
        if (!md5.empty()) lines.push_back(md5);
        return lines;
      };
      HttpResponse response = http_.send(request);
      if (response.status == 200) return std::move(response.body);

      // A bucket in another region says which.
      std::string region = response.headers["x-amz-bucket-region"];
      if (region.empty()) region = element(response.body, "//Region");
      if (!may_move || !is_word(region) || region == config_.region) {
        const auto text = fmt::format("cannot {} {}: {}", action, request.label, explain(response));
        if (response.status != 403 && response.status != 404)
          throw Error(ErrorCode::kStorage, text);
        throw Refused(text,
                      response.status == 404 && element(response.body, "//Code") != "NoSuchBucket");
      }
      config_.region = region;
    }
  }

  // Only the error's code is quoted, since the rest of a reply can echo the key id and the token.
  std::string explain(const HttpResponse& response) const {
    const std::string code = element(response.body, "//Code");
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
  std::optional<std::vector<std::string>> everything_;  // once it has been listed
};

}  // namespace

std::unique_ptr<Remote> open_s3(std::string_view bucket_and_prefix) {
  const std::string bucket(bucket_and_prefix.substr(0, bucket_and_prefix.find('/')));
  if (bucket.empty() || bucket.find_first_of(":@? ") != bucket.npos) {
    fail(ErrorCode::kInvalidArgument,
         "an S3 URL looks like s3://BUCKET/PREFIX; credentials go in the AWS variables or files");
  }
  if (bucket.ends_with("--x-s3") || bucket.ends_with("--xa-s3")) {
    fail(ErrorCode::kUnsupported,
         "{} is an S3 Express directory bucket, which attnjit cannot use; name a general purpose "
         "bucket",
         bucket);
  }
  std::string prefix;
  for (const auto& part : std::filesystem::path(bucket_and_prefix.substr(bucket.size()))) {
    if (!part.empty() && !part.has_root_directory()) prefix += part.string() + "/";
  }
  return std::make_unique<S3>(bucket, prefix);
}

}  // namespace attnjit::fleet
