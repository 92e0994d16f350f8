#include "templates/signature.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <ranges>

#include "support/error.hpp"
#include "templates/operation.hpp"

namespace attnjit::templates {
namespace {

constexpr std::string_view kOperationKey = "operation=", kBlanks = " \t\r\n";

std::string text_of(const Field& field, int32_t value) {
  if (field.kind == Field::kPrecision) return std::string(name_of(static_cast<Precision>(value)));
  if (field.kind != Field::kDType && field.kind != Field::kOtherType) return std::to_string(value);
  return std::string(name_of(static_cast<DType>(value)));
}

bool read_value(const Field& field, std::string_view text, int32_t& value) {
  if (field.kind == Field::kPrecision) {
    value = static_cast<int32_t>(parse_precision(text));
  } else if (field.kind == Field::kDType || field.kind == Field::kOtherType) {
    value = static_cast<int32_t>(parse_dtype(text));
  } else {
    const auto result = std::from_chars(text.begin(), text.end(), value);
    if (result.ec != std::errc() || result.ptr != text.end()) return false;
  }
  return field.kind != Field::kSwitch || text == "0" || text == "1";
}

// Removes the first word from `text`, and returns it.
std::string_view take_word(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  const std::string_view word = text.substr(0, text.find_first_of(kBlanks));
  text.remove_prefix(word.size());
  return word;
}

void check_size(const Field& field, int32_t value) {
  const ErrorCode code = value < 1 ? ErrorCode::kInvalidArgument : ErrorCode::kUnsupported;
  if (const auto choices = field.choices; !choices.empty()) {
    if (std::ranges::count(choices, value) != 0) return;
    fail(code, "{} is {}, but must be {} or {}", field.title, value,
         fmt::join(choices.first(choices.size() - 1), ", "), choices.back());
  }
  if (value >= 1 && value <= field.limit && value % field.multiple == 0) return;
  if (field.multiple == 1)
    fail(code, "{} is {}, but must be from 1 to {}", field.title, value, field.limit);
  fail(code, "{} is {}, but must be a multiple of {} up to {}", field.title, value, field.multiple,
       field.limit);
}

}  // namespace

Signature usual_signature(const Operation& operation) {
  Signature signature{&operation};
  for (const Field& field : operation.fields) signature[field] = field.usual;
  return signature;
}

void set_fields(Signature& signature, std::string_view words) {
  const std::span<const Field> fields = signature.operation->fields;
  for (std::string_view word; !(word = take_word(words)).empty();) {
    const size_t equals = word.find('=');
    const auto field = std::ranges::find(fields, word.substr(0, equals), &Field::name);
    if (equals == word.npos || field == fields.end()) {
      fail(ErrorCode::kInvalidArgument,
           "'{}' is not a field of {}, which takes {}=", word.substr(0, 60),
           signature.operation->name,
           fmt::join(fields | std::views::transform(&Field::name), "=, "));
    }
    if (!read_value(*field, word.substr(equals + 1), signature[*field])) {
      fail(ErrorCode::kInvalidArgument, "'{}' needs {}", word.substr(0, 60),
           field->kind == Field::kSwitch ? "0 or 1" : "a whole number");
    }
  }
}

std::string to_string(const Signature& signature) {
  const Operation& operation = *signature.operation;
  std::string line;
  if (&operation != operations().front())
    line = fmt::format("{}{} ", kOperationKey, operation.name);
  for (const Field& field : operation.fields) {
    if (field.optional && signature[field] == field.usual) continue;
    line += fmt::format("{}={} ", field.name, text_of(field, signature[field]));
  }
  line.pop_back();
  return line;
}

Signature parse_signature(std::string_view line) {
  std::string_view rest = line;
  const std::string_view first = take_word(rest);
  const bool named = first.starts_with(kOperationKey);
  Signature signature = usual_signature(named ? find_operation(first.substr(kOperationKey.size()))
                                              : *operations().front());
  set_fields(signature, named ? rest : line);
  validate(signature);
  return signature;
}

void validate(const Signature& signature) {
  constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
  const Operation& operation = *signature.operation;
  const bool any_length = Variant{.signature = signature}.generic();
  for (const Field& field : operation.fields) {
    const int32_t value = signature[field];
    const bool counts = field.kind == Field::kSize || (field.kind == Field::kLength && !any_length);
    if (counts) check_size(field, value);
    if (field.kind == Field::kChoice && (value < 0 || value > field.limit))
      fail(kInvalid, "{} is {}, but must be from 0 to {}", field.name, value, field.limit);
    const auto dtype = static_cast<DType>(value);
    const bool is_type =
        field.kind == Field::kDType || (field.kind == Field::kOtherType && dtype != DType::kNone);
    if (is_type && !is_float(dtype)) {
      fail(kInvalid, "{} is {}, but must be bf16, fp16 or fp32", field.title, name_of(dtype));
    }
  }
  if (operation.validate != nullptr) operation.validate(signature);
}

std::vector<std::pair<std::string_view, std::string>> describe(const Signature& signature) {
  std::vector<std::pair<std::string_view, std::string>> parts;
  for (const Field& field : signature.operation->fields) {
    const int32_t value = signature[field];
    if (field.label.empty() || (field.kind == Field::kPrecision && value == 0)) continue;
    std::string text = text_of(field, value);
    if (field.kind == Field::kSwitch) text = field.says[value];
    if (text == "0" && field.kind != Field::kChoice) text = "any";
    const auto same = std::ranges::find(parts, field.label, &decltype(parts)::value_type::first);
    if (same == parts.end()) {
      parts.emplace_back(field.label, text);
    } else if (field.kind == Field::kPrecision || same->second != text) {
      same->second += (field.kind == Field::kPrecision ? " as " : "x") + text;
    }
  }
  return parts;
}

}  // namespace attnjit::templates
