#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace attnjit::cli {

// A JSON value to print. It keeps nlohmann_json, which is slow to compile, out of the commands.
//
//   Json jobs = Json::array();
//   jobs.push(Json::object({{"name", name}, {"tokens", 76}}));
//   print_json(Json::object({{"jobs", jobs}}));
class Json {
 public:
  Json();  // null
  Json(bool value);
  Json(double value);
  Json(int64_t value);
  Json(uint64_t value);
  template <std::integral T>
  Json(T value) : Json(std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>{value}) {}
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}
  Json(const Json& other);
  Json& operator=(const Json& other);
  ~Json();

  static Json array();
  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});

  Json& push(const Json& item);
  Json& set(std::string_view name, const Json& member);  // members keep their order

  // Indented ASCII. Bytes that are not UTF-8 become U+FFFD.
  std::string dump() const;

 private:
  std::unique_ptr<nlohmann::ordered_json> value_;
};

// Writes the value and a newline to stdout.
void print_json(const Json& value);

}  // namespace attnjit::cli
