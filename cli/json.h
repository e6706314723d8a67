// JSON output. nlohmann-json is slow to compile, so only json.cc includes the whole of it.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>
#include <vector>

#include "command.h"

namespace faltung::cli {

/// An immutable JSON value: `Json::object({{"name", name}, {"shape", extents}})`.
class Json {
 public:
  using Fields = std::vector<std::pair<std::string, Json>>;

  Json(const std::string& text);
  /// NaN and the infinities, which JSON lacks, become the strings "nan", "inf" and "-inf".
  Json(double number);
  template <std::integral Integer>
  Json(Integer number)
      : Json(std::same_as<Integer, bool> ? boolean(number != 0)
                                         : integer(static_cast<Int>(number))) {}
  Json(std::uint64_t number);
  Json(const std::vector<Json>& items);
  template <class Item>
  Json(const std::vector<Item>& items) : Json(std::vector<Json>(items.begin(), items.end())) {}
  static Json object(const Fields& fields);

  /// Writes the value to standard output.
  void print() const;

 private:
  explicit Json(std::shared_ptr<const nlohmann::ordered_json> value) : value_(std::move(value)) {}
  static Json boolean(bool truth);
  static Json integer(Int number);

  std::shared_ptr<const nlohmann::ordered_json> value_;
};

/// The --json flag.
Option json_option(bool& json);

/// Whether the text is UTF-8, as JSON's strings must be.
bool is_utf8(const std::string& text);

}  // namespace faltung::cli
