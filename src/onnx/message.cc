#include "onnx/message.h"

#include <protozero/pbf_reader.hpp>
#include <type_traits>

namespace faltung::onnx {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

pbf_reader reader_of(std::string_view bytes) { return {bytes.data(), bytes.size()}; }

/// protozero only asserts this.
pbf_reader& expect(pbf_reader& reader, Wire type) {
  if (reader.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
  return reader;
}

Message take_message(pbf_reader& reader) {
  const protozero::data_view view = expect(reader, Wire::length_delimited).get_view();
  return Message({view.data(), view.size()});
}

}  // namespace

std::int64_t Message::size() const {
  std::int64_t count = 0;
  for (pbf_reader reader = reader_of(bytes_); reader.next(); reader.skip()) ++count;
  return count;
}

std::optional<std::int64_t> Message::integer(Number field) const {
  std::optional<std::int64_t> last;
  for (pbf_reader reader = reader_of(bytes_); reader.next(field);) {
    last = expect(reader, Wire::varint).get_int64();
  }
  return last;
}

std::optional<Message> Message::message(Number field) const {
  std::optional<Message> last;
  for (pbf_reader reader = reader_of(bytes_); reader.next(field);) last = take_message(reader);
  return last;
}

std::string Message::string(Number field) const {
  return std::string(message(field).value_or(Message("")).bytes());
}

std::vector<Message> Message::messages(Number field) const {
  std::vector<Message> all;
  for (pbf_reader reader = reader_of(bytes_); reader.next(field);) {
    all.push_back(take_message(reader));
  }
  return all;
}

std::vector<std::string> Message::strings(Number field) const {
  std::vector<std::string> all;
  for (const Message& each : messages(field)) all.emplace_back(each.bytes());
  return all;
}

template <class T>
std::vector<T> Message::numbers(Number field) const {
  std::vector<T> all;
  const auto append = [&](const auto& packed) {
    for (const T value : packed) all.push_back(value);
  };
  for (pbf_reader reader = reader_of(bytes_); reader.next(field);) {
    const bool packed = reader.wire_type() == Wire::length_delimited;
    if constexpr (std::is_same_v<T, float>) {
      packed ? append(reader.get_packed_float())
             : all.push_back(expect(reader, Wire::fixed32).get_float());
    } else if constexpr (std::is_same_v<T, double>) {
      packed ? append(reader.get_packed_double())
             : all.push_back(expect(reader, Wire::fixed64).get_double());
    } else {
      packed ? append(reader.get_packed_int64())
             : all.push_back(expect(reader, Wire::varint).get_int64());
    }
  }
  return all;
}

template std::vector<std::int64_t> Message::numbers(Number field) const;
template std::vector<float> Message::numbers(Number field) const;
template std::vector<double> Message::numbers(Number field) const;

}  // namespace faltung::onnx
