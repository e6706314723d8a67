// Changes one field of a protobuf message and mends the lengths around it. Changing bytes at random
// mostly breaks the framing, so that little would get as far as the operators.
#include <array>
#include <cstdint>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <utility>
#include <vector>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

using Generator = std::mt19937_64;

std::int64_t awkward_integer(Generator& random) {
  if (random() % 2 == 0) return static_cast<std::int64_t>(random() % 14) - 4;
  const std::uint64_t power = std::uint64_t{1}
                              << std::array{7, 13, 31, 32, 55, 62, 63}[random() % 7];
  return static_cast<std::int64_t>((random() % 4 == 0 ? -power : power) - random() % 2);
}

/// The bytes of each field; none if this is no message.
std::vector<std::string> fields_of(const std::string& bytes) try {
  std::vector<std::string> fields;
  protozero::pbf_reader reader(bytes);
  for (std::size_t left = bytes.size(); reader.next(); left = reader.length()) {
    reader.skip();
    fields.push_back(bytes.substr(bytes.size() - left, left - reader.length()));
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

void change_bytes(std::string& bytes, Generator& random) {
  if (const std::size_t words = bytes.size() / 8; words > 0 && random() % 4 != 0) {
    const std::int64_t value = awkward_integer(random);
    std::memcpy(&bytes[random() % words * 8], &value, sizeof value);
    return;
  }
  const std::size_t size = bytes.size();
  bytes.resize(size + 8);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, size + 8));
}

void mutate(std::string& message, Generator& random) {
  std::vector<std::string> fields = fields_of(message);
  if (fields.empty() || random() % 32 == 0) return change_bytes(message, random);
  // Long fields hold more to change.
  std::vector<double> weights;
  for (const std::string& field : fields) weights.push_back(static_cast<double>(field.size() + 8));
  std::string& field = fields[std::discrete_distribution(weights.begin(), weights.end())(random)];

  const std::string old = std::exchange(field, "");
  protozero::pbf_reader reader(old);
  protozero::pbf_writer writer(field);
  reader.next();
  const std::uint32_t tag = reader.tag();
  if (random() % 12 == 0) {
    if (random() % 2 == 0) field = old + old;
  } else if (reader.wire_type() == protozero::pbf_wire_type::varint) {
    writer.add_int64(tag, awkward_integer(random));
  } else if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
    std::string inner = reader.get_bytes();
    mutate(inner, random);
    writer.add_bytes(tag, inner);
  } else {
    field = old;
    field.back() = static_cast<char>(random());  // a float's sign and exponent
  }
  message.clear();
  for (const std::string& each : fields) message += each;
}

}  // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  Generator random(seed);
  std::string message(reinterpret_cast<const char*>(data), size);
  mutate(message, random);
  return message.copy(reinterpret_cast<char*>(data), most);
}
