#include "frame/json.hpp"

#include <nlohmann/json.hpp>

#include "frame/output.hpp"

namespace attnjit::cli {

using Value = nlohmann::ordered_json;

Json::Json() : value_(std::make_unique<Value>()) {}
Json::Json(bool value) : value_(std::make_unique<Value>(value)) {}
Json::Json(double value) : value_(std::make_unique<Value>(value)) {}
Json::Json(int64_t value) : value_(std::make_unique<Value>(value)) {}
Json::Json(uint64_t value) : value_(std::make_unique<Value>(value)) {}
Json::Json(std::string_view value) : value_(std::make_unique<Value>(value)) {}
Json::Json(const Json& other) : value_(std::make_unique<Value>(*other.value_)) {}
Json::~Json() = default;

Json& Json::operator=(const Json& other) {
  *value_ = *other.value_;
  return *this;
}

Json Json::array() {
  Json result;
  *result.value_ = Value::array();
  return result;
}

Json Json::object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json result;
  *result.value_ = Value::object();
  for (const auto& [name, member] : members) result.set(name, member);
  return result;
}

Json& Json::push(const Json& item) {
  value_->push_back(*item.value_);
  return *this;
}

Json& Json::set(std::string_view name, const Json& member) {
  (*value_)[std::string(name)] = *member.value_;
  return *this;
}

std::string Json::dump() const {
  return value_->dump(2, ' ', /*ensure_ascii=*/true, Value::error_handler_t::replace);
}

void print_json(const Json& value) { write_result(value.dump() + '\n'); }

}  // namespace attnjit::cli
