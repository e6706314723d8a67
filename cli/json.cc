#include "json.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace faltung::cli {
namespace {

using Value = nlohmann::ordered_json;

std::shared_ptr<const Value> hold(Value value) { return std::make_shared<Value>(std::move(value)); }

Value from_double(double number) {
  if (std::isfinite(number)) return number;
  if (std::isnan(number)) return "nan";
  return number > 0 ? "inf" : "-inf";
}

}  // namespace

Json::Json(const std::string& text) : value_(hold(text)) {}
Json::Json(double number) : value_(hold(from_double(number))) {}
Json Json::boolean(bool truth) { return Json(hold(truth)); }
Json Json::integer(Int number) { return Json(hold(number)); }
Json::Json(std::uint64_t number) : Json(hold(number)) {}

Json::Json(const std::vector<Json>& items) {
  Value array = Value::array();
  for (const Json& item : items) array.push_back(*item.value_);
  value_ = hold(std::move(array));
}

Json Json::object(const Fields& fields) {
  Value object = Value::object();
  for (const auto& [key, field] : fields) object[key] = *field.value_;
  return Json(hold(std::move(object)));
}

void Json::print() const {
  // A file's name may be any bytes.
  fmt::print("{}\n", value_->dump(2, ' ', false, Value::error_handler_t::replace));
}

Option json_option(bool& json) {
  return {.names = "--json", .target = &json, .help = "Print JSON instead of text"};
}

bool is_utf8(const std::string& text) {
  try {
    return !Value(text).dump().empty();
  } catch (const Value::type_error&) {
    return false;
  }
}

}  // namespace faltung::cli
