// A protobuf message whose fields are looked up by number. It points into the file's bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace faltung::onnx {

/// Every member throws a protozero::exception if the bytes are not what it expects.
class Message {
 public:
  using Number = std::uint32_t;

  explicit Message(std::string_view bytes) : bytes_(bytes) {}
  std::string_view bytes() const { return bytes_; }
  /// How many fields it has.
  std::int64_t size() const;

  // Of a field that is there several times, these give the last.
  std::optional<std::int64_t> integer(Number field) const;
  std::optional<Message> message(Number field) const;
  /// Empty if it is absent.
  std::string string(Number field) const;

  std::vector<Message> messages(Number field) const;
  std::vector<std::string> strings(Number field) const;
  /// int64, float or double, whether they are packed or not.
  template <class T>
  std::vector<T> numbers(Number field) const;

 private:
  std::string_view bytes_;
};

}  // namespace faltung::onnx
