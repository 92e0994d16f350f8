#include "fleet/aws_config.hpp"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <map>
#include <nlohmann/json.hpp>

#include "support/env.hpp"
#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::fleet {
namespace {

// A nested setting is named like "s3.endpoint_url".
using Section = std::map<std::string, std::string>;
using Ini = std::map<std::string, Section>;

std::string trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
  return std::string(text.substr(0, text.find_last_not_of(kSpace) + 1));
}

std::string lower(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

// `[profile  "a b"]` is the section `profile a b`.
std::string section_name(std::string_view header) {
  std::string name;
  for (const char letter : trim(header.substr(1, header.find(']') - 1))) {
    if (letter != '"' && !(letter == ' ' && name.ends_with(' '))) name += letter;
  }
  return name;
}

Ini parse_ini(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  Ini ini;
  std::string section;
  std::string parent;
  std::size_t parent_indent = 0;
  while (!text.empty()) {
    const std::string_view raw = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), raw.size() + 1));
    const std::string line = trim(raw);
    const std::size_t equals = line.find('=');
    if (line.starts_with('[')) {
      ini[section = section_name(line)];
      parent.clear();
    } else if (equals != line.npos && !line.starts_with('#') && !line.starts_with(';')) {
      const std::size_t indent = raw.find_first_not_of(" \t");
      const std::string name = lower(trim(line.substr(0, equals)));
      const std::string value = trim(line.substr(equals + 1));
      if (indent <= parent_indent) parent.clear();
      ini[section][parent + name] = value;
      if (value.empty() && parent.empty()) {
        parent = name + ".";
        parent_indent = indent;
      }
    }
  }
  return ini;
}

Ini read_ini(const char* variable, const char* default_name) {
  std::string path = get_env(variable).value_or(fmt::format("~/.aws/{}", default_name));
  if (path.starts_with("~/")) {
    const auto home = get_env("HOME");
    if (!home) return {};
    path.replace(0, 1, *home);
  }
  return file_status(path) ? parse_ini(read_file(path)) : Ini{};
}

std::string first_of(std::initializer_list<const char*> variables, std::string otherwise) {
  for (const char* variable : variables) {
    if (const auto value = get_env(variable)) return trim(*value);
  }
  return otherwise;
}

Credentials checked(Credentials credentials, std::string_view source) {
  if (credentials.access_key.empty() || credentials.secret_key.empty()) {
    fail(ErrorCode::kInvalidArgument, "{} gives no {}", source,
         credentials.access_key.empty() ? "access key id" : "secret access key");
  }
  // These two go into headers.
  if (std::ranges::any_of(credentials.access_key + credentials.session_token,
                          [](unsigned char c) { return c <= ' '; })) {
    fail(ErrorCode::kInvalidArgument, "{} gives a key id or token with white space in it", source);
  }
  return credentials;
}

// Runs a command line from the user's own configuration, on this terminal, and gives what it wrote
// to stdout. Gives nothing if it failed or wrote more than `limit` bytes.
std::optional<std::string> shell_output(const std::string& command_line, std::size_t limit) {
  std::string output(limit + 1, '\0');
  std::FILE* const pipe = ::popen(command_line.c_str(), "re");
  if (pipe == nullptr) return std::nullopt;
  output.resize(std::fread(output.data(), 1, output.size(), pipe));
  if (::pclose(pipe) != 0 || output.size() > limit) return std::nullopt;
  return output;
}

Credentials from_process(const std::string& command_line, const std::string& profile) {
  const std::string source = fmt::format("the credential_process of AWS profile '{}'", profile);
  constexpr std::size_t kMaxOutputBytes = 1 << 20;
  const std::optional<std::string> output = shell_output(command_line, kMaxOutputBytes);
  if (!output) fail(ErrorCode::kStorage, "{} failed", source);
  // A parse error would quote the text.
  const auto json = nlohmann::json::parse(*output, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object() || !json.contains("Version") || json["Version"] != 1) {
    fail(ErrorCode::kStorage, "{} did not print a JSON object with \"Version\": 1", source);
  }
  const auto text = [&](const char* name) {
    const auto member = json.find(name);
    return member != json.end() && member->is_string() ? member->get<std::string>() : "";
  };
  return checked({text("AccessKeyId"), text("SecretAccessKey"), text("SessionToken")}, source);
}

std::optional<Credentials> find_credentials(Section& settings, const std::string& profile) {
  if (get_env("AWS_ACCESS_KEY_ID") || get_env("AWS_SECRET_ACCESS_KEY")) {
    return checked({first_of({"AWS_ACCESS_KEY_ID"}, ""), first_of({"AWS_SECRET_ACCESS_KEY"}, ""),
                    first_of({"AWS_SESSION_TOKEN"}, "")},
                   "the environment");
  }
  for (const char* name : {"role_arn", "sso_session", "sso_start_url"}) {
    if (!settings.contains(name) || settings.contains("credential_process")) continue;
    fail(ErrorCode::kUnsupported,
         "AWS profile '{0}' uses {1}, which attnjit does not resolve itself; first run: eval "
         "\"$(aws configure export-credentials --profile {0} --format env)\"",
         profile, name);
  }
  if (settings.contains("aws_access_key_id") || settings.contains("aws_secret_access_key")) {
    return checked({settings["aws_access_key_id"], settings["aws_secret_access_key"],
                    settings["aws_session_token"]},
                   fmt::format("AWS profile '{}'", profile));
  }
  if (!settings.contains("credential_process")) return std::nullopt;
  return from_process(settings["credential_process"], profile);
}

int parse_attempts(const std::string& text) {
  int attempts = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, attempts).ptr != end || attempts < 1) {
    fail(ErrorCode::kInvalidArgument, "AWS_MAX_ATTEMPTS or max_attempts is '{}', not a count",
         text);
  }
  return attempts;
}

}  // namespace

AwsConfig load_aws_config() {
  Ini config_file = read_ini("AWS_CONFIG_FILE", "config");
  Ini credentials_file = read_ini("AWS_SHARED_CREDENTIALS_FILE", "credentials");
  const std::string profile = first_of({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"}, "default");
  if (profile != "default" && !credentials_file.contains(profile) &&
      !config_file.contains("profile " + profile)) {
    fail(ErrorCode::kInvalidArgument, "neither AWS file has the profile '{}'", profile);
  }
  // merge() keeps what is there already.
  Section settings = credentials_file[profile];
  settings.merge(config_file["profile " + profile]);
  if (profile == "default") settings.merge(config_file["default"]);

  AwsConfig config;
  config.credentials = find_credentials(settings, profile);
  config.region = first_of({"AWS_REGION", "AWS_DEFAULT_REGION"}, settings["region"]);
  if (config.region.empty()) config.region = "us-east-1";
  const std::string service = config_file["services " + settings["services"]]["s3.endpoint_url"];
  config.endpoint = first_of({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"},
                             service.empty() ? settings["endpoint_url"] : service);
  if (lower(first_of({"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"},
                     settings["ignore_configured_endpoint_urls"])) == "true") {
    config.endpoint.clear();
  }
  config.addressing_style = settings["s3.addressing_style"];
  config.http.ca_bundle = first_of({"AWS_CA_BUNDLE"}, settings["ca_bundle"]);
  const std::string attempts = first_of({"AWS_MAX_ATTEMPTS"}, settings["max_attempts"]);
  if (!attempts.empty()) config.http.attempts = parse_attempts(attempts);
  return config;
}

}  // namespace attnjit::fleet
