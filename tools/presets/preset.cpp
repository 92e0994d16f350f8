#include "presets/preset.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <span>

#include "jobs/document.hpp"
#include "jobs/lengths.hpp"
#include "jobs/limits.hpp"
#include "support/embedded.hpp"
#include "support/file.hpp"
#include "templates/operation.hpp"

namespace attnjit {
std::span<const EmbeddedFile> preset_files();
}

namespace attnjit::presets {
namespace {

using jobs::fail_at;
using jobs::Node;
using templates::DType;
using templates::Field;
using templates::Signature;
using Words = std::vector<std::string>;

std::string_view stem_of(const EmbeddedFile& file) {
  return file.name.substr(0, file.name.rfind('.'));
}

// The value in lower case, which must be one of `words`.
std::string one_of(const Node& node, std::string_view what, const Words& words) {
  std::string word = jobs::lower_case(node.text(what));
  if (std::ranges::find(words, word) == words.end()) {
    fail_at(node.where, "{} must be one of {}, not {}", what, fmt::join(words, ", "),
            jobs::quote(node.scalar));
  }
  return word;
}

// A misspelt field would otherwise prewarm the wrong kernels without a word.
void allow_fields(const Node& node, std::string_view what, const Words& names) {
  for (const auto& member : node.members(what)) {
    one_of(*member.key, fmt::format("a field of {}", what), names);
  }
}

// One value or a list of them, which must not be empty.
template <typename T>
std::vector<T> read_each(const Node& node, std::string_view what, T (*read)(const Node&)) {
  std::vector<T> values;
  for (const Node* item : node.one_or_many()) values.push_back(read(*item));
  if (values.empty()) fail_at(node.where, "{} is empty", what);
  return values;
}

bool is_true(const Node& node, std::string_view what) {
  return one_of(node, what, {"true", "false"}) == "true";
}

DType read_dtype(const Node& node) { return parse_float_dtype(node.text("a dtype"), node.where); }

templates::Precision read_precision(const Node& node) {
  return templates::parse_precision(one_of(node, "a precision", {"full", "tf32", "bf16"}));
}

int read_length(const Node* node, std::string_view what) {
  if (node == nullptr) return kTokens;
  if (jobs::parse_whole_number(node->scalar)) {
    return static_cast<int>(node->number(what, 1, jobs::kMaxTokens));
  }
  return one_of(*node, fmt::format("{}, if no number,", what), {"tokens", "any"}) == "any"
             ? kAnyLength
             : kTokens;
}

Timed::Count read_count(const Node* node, std::string_view what) {
  if (node == nullptr) return {};
  if (jobs::parse_whole_number(node->scalar))
    return {static_cast<int>(node->number(what, 1, jobs::kMaxTokens))};
  return {.token_divisor = one_of(*node, what, {"tokens", "tokens/4"}) == "tokens" ? 1 : 4};
}

Timed read_timed(const Node& fields) {
  allow_fields(fields, "'bench'", {"name", "samples", "rows", "mask"});
  const Node* mask = fields.find("mask");
  return {std::string(fields.at("name").text("'name'")),
          read_count(fields.find("samples"), "'samples'"),
          read_count(fields.find("rows"), "'rows'"),
          mask != nullptr && one_of(*mask, "'mask'", {"shared", "per-row"}) == "shared"};
}

Call usual_call(const templates::Operation& operation) {
  Call call{usual_signature(operation)};
  for (const Field& field : operation.fields) {
    if (field.kind == Field::kLength) call.signature[field] = kTokens;
    if (field.kind == Field::kDType || (field.kind == Field::kOtherType && !field.optional))
      call.signature[field] = kRunType;
  }
  return call;
}

void apply_shorthand(Call& call, std::string_view key, std::string_view word) {
  for (const templates::Shorthand& shorthand : call.signature.operation->shorthands) {
    if (shorthand.key == key && shorthand.word == word)
      set_fields(call.signature, shorthand.fields);
  }
}

Call read_call(const Node& fields) {
  Words known;
  for (const templates::Operation* operation : templates::all_operations())
    known.emplace_back(operation->name);
  const Node* name = fields.find("operation");
  const templates::Operation& operation =
      templates::find_operation(name ? one_of(*name, "'operation'", known) : known.front());
  Call call = usual_call(operation);

  known = {"name", "operation", "bench", "precision", "unfused", "above", "only_fp32"};
  for (const Field& field : operation.fields) {
    if (field.kind == Field::kPrecision) continue;
    const std::string key =
        fmt::format("{}{}", field.name, field.kind == Field::kOtherType ? "_dtype" : "");
    const std::string what = fmt::format("'{}'", key);
    known.push_back(key);
    const Node* node = fields.find(key);
    int32_t& value = call.signature[field];
    if (field.kind == Field::kSize) {
      value = static_cast<int>(fields.at(key).number(what, 1, field.limit));
    } else if (field.kind == Field::kChoice) {
      if (node != nullptr) value = static_cast<int>(node->number(what, 0, field.limit));
    } else if (field.kind == Field::kSwitch) {
      if (node != nullptr) value = is_true(*node, what) ? 1 : 0;
    } else if (field.kind == Field::kLength) {
      value = read_length(node, what);
    } else if (node != nullptr && field.kind == Field::kDType) {
      call.dtype = read_dtype(*node);
    } else if (node != nullptr) {
      value = static_cast<int32_t>(read_dtype(*node));
    }
  }
  std::map<std::string, Words> choices;
  for (const auto& shorthand : operation.shorthands)
    choices[std::string(shorthand.key)].emplace_back(shorthand.word);
  for (const auto& [key, words] : choices) {
    known.push_back(key);
    if (const Node* node = fields.find(key))
      apply_shorthand(call, key, one_of(*node, fmt::format("'{}'", key), words));
  }
  allow_fields(fields, "a call", known);
  if (const Node* precision = fields.find("precision")) call.precision = read_precision(*precision);
  if (const Node* unfused = fields.find("unfused")) call.unfused = is_true(*unfused, "'unfused'");
  if (const Node* only = fields.find("only_fp32")) call.only_fp32 = is_true(*only, "'only_fp32'");
  if (const Node* above = fields.find("above"))
    call.above = static_cast<int>(above->number("'above'", 1, jobs::kMaxTokens));
  if (const Node* timed = fields.find("bench")) call.timed = read_timed(*timed);
  return call;
}

// What a job of this length needs of the call. One that is too short to make it still gets its
// generic kernels, which must serve a job of any length.
Call at_length(Call call, int tokens) {
  if (call.above == 0 || tokens > call.above) return call;
  for (const Field& field : call.signature.operation->fields) {
    if (field.kind == Field::kLength) call.signature[field] = kAnyLength;
  }
  return call;
}

Preset parse(std::string_view text, std::string_view source) {
  const auto document = jobs::Document::from_yaml(text, source);
  const Node& root = document.root();
  allow_fields(
      root, "a preset",
      {"description", "token_rule", "dtypes", "precisions", "lengths", "buckets", "calls"});
  Preset preset;
  if (const Node* rule = root.find("token_rule")) {
    preset.token_rule = jobs::parse_token_rule(rule->text("'token_rule'"), rule->where);
  }
  if (const Node* dtypes = root.find("dtypes")) {
    preset.dtypes = read_each(*dtypes, "'dtypes'", read_dtype);
  }
  if (const Node* precisions = root.find("precisions")) {
    preset.precisions = read_each(*precisions, "'precisions'", read_precision);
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
  if (const Node* buckets = root.find("buckets")) {
    for (const Node* item : buckets->one_or_many()) {
      jobs::Buckets some = jobs::parse_buckets(item->text("a bucket"), item->where);
      if (some.colabfold_padding && buckets->one_or_many().size() == 1) {
        preset.buckets = std::move(some);
        break;
      }
      if (some.lengths.empty()) fail_at(item->where, "this names no fixed length");
      preset.buckets.lengths.merge(some.lengths);
      preset.buckets.optional.merge(some.optional);
      if (std::ssize(preset.buckets.lengths) > jobs::kMaxLengths) {
        fail_at(item->where, "over the limit of {} buckets", jobs::kMaxLengths);
      }
    }
  }
  preset.calls = read_each(root.at("calls"), "'calls'", read_call);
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
    if (stem_of(file) == jobs::lower_case(name)) return parse(file.bytes, file.name);
  }
  if (!file_status(name)) {
    fail(ErrorCode::kInvalidArgument, "{} is neither a file nor one of the presets {}",
         jobs::quote(name), fmt::join(builtin_names(), ", "));
  }
  return parse(jobs::read_text(name), jobs::source_name(name));
}

Call attention_call(int heads, int head_dim, std::string_view bias) {
  Call call = usual_call(templates::find_operation("attention"));
  set_fields(call.signature, fmt::format("heads={} head_dim={}", heads, head_dim));
  apply_shorthand(call, "bias", bias);
  return call;
}

Signature signature_of(const Call& call, DType dtype, templates::Precision precision, int tokens) {
  Signature s = call.signature;
  const bool any_length = std::ranges::any_of(s.operation->fields, [&](const Field& field) {
    return field.kind == Field::kLength && (s[field] == kTokens ? tokens : s[field]) == kAnyLength;
  });
  for (const Field& field : s.operation->fields) {
    if (field.kind == Field::kLength) {
      s[field] = any_length ? kAnyLength : s[field] == kTokens ? tokens : s[field];
    } else if (field.kind == Field::kPrecision) {
      s[field] =
          dtype == DType::kF32 ? static_cast<int32_t>(call.precision.value_or(precision)) : 0;
    } else if (s[field] == kRunType) {
      s[field] = static_cast<int32_t>(dtype);
    }
  }
  return s;
}

std::vector<Signature> signatures(const Preset& preset, const Run& run, int tokens) {
  std::vector<Signature> result;
  const auto precisions = run.precision ? std::vector{*run.precision} : preset.precisions;
  for (const Call& listed : preset.calls) {
    const Call call = at_length(listed, tokens);
    const auto add = [&](DType dtype, const std::vector<templates::Precision>& all) {
      for (const templates::Precision precision : all) {
        const bool full = dtype == DType::kF32 && precision == templates::Precision::kFull;
        const bool expected = !call.unfused || run.backward || full;
        const Signature s = signature_of(call, dtype, precision, expected ? tokens : kAnyLength);
        const auto complete = s.operation->model_calls;
        std::ranges::copy(complete ? complete(s, run.backward) : std::vector{s},
                          std::back_inserter(result));
      }
    };
    if (call.only_fp32) {
      add(DType::kF32, precisions);
      continue;
    }
    // What the user names applies to every call, and what the model insists on stays as well.
    const std::vector<DType> usual = call.dtype ? std::vector{*call.dtype} : preset.dtypes;
    for (const DType dtype : run.dtypes.empty() ? usual : run.dtypes) add(dtype, precisions);
    const bool rounds = run.precision == templates::Precision::kBF16;
    if (call.dtype) add(*call.dtype, rounds ? preset.precisions : precisions);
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
