#include "presets/preset.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "jobs/document.hpp"
#include "jobs/lengths.hpp"
#include "jobs/limits.hpp"
#include "support/embedded.hpp"
#include "support/file.hpp"

namespace attnjit {
std::span<const EmbeddedFile> preset_files();
}

namespace attnjit::presets {
namespace {

using jobs::fail_at;
using jobs::Node;
using templates::DType;
using templates::Signature;
using Words = std::initializer_list<std::string_view>;

std::string_view stem_of(const EmbeddedFile& file) {
  return file.name.substr(0, file.name.rfind('.'));
}

// The value in lower case, which must be one of `words`.
std::string one_of(const Node& node, std::string_view what, Words words) {
  std::string word = jobs::lower_case(node.text(what));
  if (std::ranges::find(words, word) == words.end()) {
    fail_at(node.where, "{} must be one of {}, not {}", what, fmt::join(std::span(words), ", "),
            jobs::quote(node.scalar));
  }
  return word;
}

// A misspelt field would otherwise prewarm the wrong kernels without a word.
void allow_fields(const Node& node, std::string_view what, Words names) {
  for (const auto& member : node.members(what)) {
    one_of(*member.key, fmt::format("a field of {}", what), names);
  }
}

std::vector<const Node*> at_least_one(const Node& node, std::string_view what) {
  auto items = node.one_or_many();
  if (items.empty()) fail_at(node.where, "{} is empty", what);
  return items;
}

DType read_dtype(const Node& node) { return parse_float_dtype(node.text("a dtype"), node.where); }

int read_length(const Node* node, std::string_view what) {
  if (node == nullptr) return kTokens;
  if (jobs::parse_whole_number(node->scalar)) {
    return static_cast<int>(node->number(what, 1, jobs::kMaxTokens));
  }
  return one_of(*node, fmt::format("{}, if no number,", what), {"tokens", "any"}) == "any"
             ? kAnyLength
             : kTokens;
}

void add_signatures(const Call& call, DType dtype, const Run& run, int tokens,
                    std::vector<Signature>& result) {
  Signature signature;
  signature.heads = call.heads;
  signature.head_dim = call.head_dim;
  signature.queries = call.queries == kTokens ? tokens : call.queries;
  signature.keys = call.keys == kTokens ? tokens : call.keys;
  if (signature.queries == kAnyLength || signature.keys == kAnyLength) {
    signature.queries = signature.keys = kAnyLength;
  }
  signature.dtype = dtype;
  signature.bias = call.bias_dtype.value_or(dtype);
  if (dtype == DType::kF32) signature.precision = run.precision;
  signature.pair_mask = call.pair_mask;
  signature.aligned = signature.can_be_aligned();  // the models' tensors are dense
  signature.shared_bias = call.shared_bias;
  result.push_back(signature);
  if (run.backward) {
    signature.backward = true;
    signature.bias_gradient = signature.bias != DType::kNone;
    result.push_back(signature);
  }
}

void read_bias(const Node& fields, Call& call) {
  if (const Node* dtype = fields.find("bias_dtype")) call.bias_dtype = read_dtype(*dtype);
  const Node* bias = fields.find("bias");
  const std::string kind = bias ? one_of(*bias, "'bias'", {"shared", "per-row", "none"}) : "shared";
  if (kind == "none") call.bias_dtype = DType::kNone;
  call.shared_bias = kind == "shared";
}

Call read_call(const Node& fields) {
  allow_fields(
      fields, "a call",
      {"name", "heads", "head_dim", "queries", "keys", "dtype", "bias", "bias_dtype", "mask"});
  Call call;
  call.heads = static_cast<int>(fields.at("heads").number("'heads'", 1, templates::kMaxHeads));
  call.head_dim =
      static_cast<int>(fields.at("head_dim").number("'head_dim'", 1, templates::kMaxHeadDim));
  call.queries = read_length(fields.find("queries"), "'queries'");
  call.keys = read_length(fields.find("keys"), "'keys'");
  if (const Node* dtype = fields.find("dtype")) call.dtype = read_dtype(*dtype);
  read_bias(fields, call);
  if (const Node* mask = fields.find("mask")) {
    call.pair_mask = one_of(*mask, "'mask'", {"key", "pair"}) == "pair";
  }
  return call;
}

Preset parse(std::string_view text, std::string_view source, std::string_view name) {
  const auto document = jobs::Document::from_yaml(text, source);
  const Node& root = document.root();
  allow_fields(root, "a preset", {"description", "token_rule", "dtypes", "lengths", "calls"});
  Preset preset{std::string(name)};
  if (const Node* rule = root.find("token_rule")) {
    preset.token_rule = jobs::parse_token_rule(rule->text("'token_rule'"), rule->where);
  }
  if (const Node* dtypes = root.find("dtypes")) {
    preset.dtypes.clear();
    for (const Node* dtype : at_least_one(*dtypes, "'dtypes'"))
      preset.dtypes.push_back(read_dtype(*dtype));
  }
  if (const Node* lengths = root.find("lengths")) {
    for (const Node* item : lengths->one_or_many()) {
      for (const int length : jobs::parse_lengths(item->text("a length"), item->where)) {
        preset.lengths.push_back(length);
      }
      if (std::ssize(preset.lengths) > jobs::kMaxLengths) {
        fail_at(item->where, "over the limit of {} lengths", jobs::kMaxLengths);
      }
    }
  }
  for (const Node* call : at_least_one(root.at("calls"), "'calls'"))
    preset.calls.push_back(read_call(*call));
  return preset;
}

}  // namespace

std::vector<std::string> builtin_names() {
  std::vector<std::string> names;
  for (const EmbeddedFile& file : preset_files()) names.emplace_back(stem_of(file));
  return names;
}

Preset load(const std::string& name) {
  for (const EmbeddedFile& file : preset_files()) {
    if (stem_of(file) == jobs::lower_case(name)) return parse(file.bytes, file.name, stem_of(file));
  }
  if (!file_status(name)) {
    fail(ErrorCode::kInvalidArgument, "{} is neither a file nor one of the presets {}",
         jobs::quote(name), fmt::join(builtin_names(), ", "));
  }
  return parse(jobs::read_text(name), jobs::source_name(name), name);
}

std::vector<Signature> signatures(const Preset& preset, const Run& run, int tokens) {
  std::vector<Signature> result;
  for (const Call& call : preset.calls) {
    // What the user names applies to every call, and what the model insists on stays as well.
    const std::vector<DType> usual = call.dtype ? std::vector{*call.dtype} : preset.dtypes;
    for (const DType dtype : run.dtypes.empty() ? usual : run.dtypes) {
      add_signatures(call, dtype, run, tokens, result);
    }
    if (call.dtype) add_signatures(call, *call.dtype, {.backward = run.backward}, tokens, result);
  }
  return result;
}

DType parse_float_dtype(std::string_view name, const jobs::Location& where) {
  for (const DType dtype : {DType::kBF16, DType::kF16, DType::kF32}) {
    if (jobs::lower_case(name) == templates::name_of(dtype)) return dtype;
  }
  fail_at(where, "a dtype is bf16, fp16 or fp32, not {}", jobs::quote(name));
}

}  // namespace attnjit::presets
