// NumPy's .npy format: a magic string, a version, the header's length, a header that is a Python
// dict such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, and the elements.
#include <faltung/io.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>
#include <utility>

#include "graph/check.h"
#include "graph/element.h"
#include "io/atomic_file.h"
#include "io/file.h"

namespace faltung {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr char kNativeOrder = std::endian::native == std::endian::little ? '<' : '>';
constexpr char kForeignOrder = kNativeOrder == '<' ? '>' : '<';

/// Stores elements of the file's type From in a tensor of To.
template <class From, class To>
void decode(std::string_view bytes, bool swap, Tensor& result) {
  const char* next = bytes.data();
  for (To& element : result.mutable_values<To>()) {
    std::array<char, sizeof(From)> raw{};
    std::memcpy(raw.data(), std::exchange(next, next + raw.size()), raw.size());
    if (swap) std::ranges::reverse(raw);
    element = static_cast<To>(std::bit_cast<From>(raw));
  }
}

struct Format {
  std::size_t width;
  DType dtype;
  void (*decode)(std::string_view, bool, Tensor&);
};

template <class From, class To>
Format stored_as() {
  return {sizeof(From), dtype_of<To>(), decode<From, To>};
}

std::optional<Format> format_of(std::string_view code) {
  if (code == text("f{}", sizeof(long double))) return stored_as<long double, double>();
  const ElementType* type = find_type(&ElementType::numpy, code);
  if (type == nullptr || code.empty()) return {};
  return with_element(type->dtype, []<class T>(T) {
    // A stored bool may be any byte.
    return stored_as<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>, T>();
  });
}

void skip(std::string_view& rest, std::string_view characters) {
  rest.remove_prefix(std::min(rest.find_first_not_of(characters), rest.size()));
}

/// The header from the value of `key` on.
std::string_view field(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) fail("the .npy header is damaged: it has no {}", key);
  header.remove_prefix(colon + 1);
  skip(header, " ");
  return header;
}

/// The element format, and whether its bytes are in the other order than this machine's.
std::pair<Format, bool> parse_descr(std::string_view value) {
  if (value.starts_with('[')) fail("it holds records, not real numbers");
  skip(value, "'\"");
  const std::string_view descr = value.substr(0, value.find_first_of("'\""));
  std::string_view code = descr;
  skip(code, "<>|=");
  if (const auto format = format_of(code)) return {*format, descr.starts_with(kForeignOrder)};
  fail("its elements have the type '{}', which is not a real number", descr.substr(0, 16));
}

bool parse_fortran_order(std::string_view value) {
  if (value.starts_with("True")) return true;
  if (value.starts_with("False")) return false;
  fail("the .npy header is damaged: fortran_order is neither True nor False");
}

Extents parse_shape(std::string_view value) {
  Extents shape;
  for (skip(value, "( "); !value.starts_with(')'); skip(value, "L, ")) {  // Python 2 wrote 3L.
    Int size = -1;
    const char* end = std::from_chars(value.data(), value.data() + value.size(), size).ptr;
    if (size < 0) fail("the .npy header is damaged: the shape is not a tuple of sizes");
    shape.push_back(size);
    value.remove_prefix(end - value.data());
  }
  return shape;
}

std::string_view take(std::string_view& rest, std::size_t count) {
  if (rest.size() < count) fail("the file is cut short in its .npy header");
  return std::exchange(rest, rest.substr(count)).substr(0, count);
}

std::string_view take_header(std::string_view& rest) {
  if (rest.starts_with("PK")) fail("this is a zip archive (.npz), not a .npy file");
  if (!rest.starts_with(kMagic)) fail("this is not a .npy file");
  const int version = static_cast<unsigned char>(take(rest, kMagic.size() + 2)[kMagic.size()]);
  if (version < 1 || version > 3) fail("version {} of the .npy format is unknown", version);
  const std::string_view digits = take(rest, version == 1 ? 2 : 4);
  std::size_t length = 0;
  for (std::size_t i = 0; i < digits.size(); ++i) {
    length |= std::size_t{static_cast<unsigned char>(digits[i])} << 8 * i;
  }
  return take(rest, length);
}

Tensor from_column_major(const Tensor& stored) {
  Extents strides;
  Int stride = item_size(stored.dtype());
  for (const Int size : stored.shape()) strides.push_back(std::exchange(stride, stride * size));
  return Tensor::from_strided(stored.data(), stored.dtype(), stored.shape(), strides);
}

Tensor parse_npy(std::string_view bytes) {
  const std::string_view header = take_header(bytes);
  const auto [format, swap] = parse_descr(field(header, "descr"));
  const bool column_major = parse_fortran_order(field(header, "fortran_order"));
  const Extents shape = parse_shape(field(header, "shape"));
  const Int count = element_count(to_shape(shape)).value();
  if (const std::size_t held = bytes.size() / format.width; std::cmp_less(held, count)) {
    fail("the file is cut short: it has {} of the {} elements of its shape {}", held, count, shape);
  }
  Tensor result = Tensor::empty(format.dtype, shape);
  format.decode(bytes, swap, result);
  return column_major ? from_column_major(result) : result;
}

std::string make_header(const Tensor& tensor) {
  const ElementType& type = type_info(tensor.dtype());
  if (type.numpy.empty()) fail(".npy has no {}; convert it to float32 with astype", type.name);
  std::string dict = text("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                          type.bytes == 1 ? '|' : kNativeOrder, type.numpy,
                          join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  // Spaces and a newline put the elements at a multiple of 64 bytes.
  dict += std::string(63 - (kMagic.size() + 4 + dict.size()) % 64, ' ') + '\n';
  if (dict.size() > 0xffff) fail("{} axes are too many for a .npy file", tensor.shape().size());
  const std::array<char, 4> version_and_length = {1, 0, static_cast<char>(dict.size() % 256),
                                                  static_cast<char>(dict.size() / 256)};
  return std::string(kMagic).append(version_and_length.data(), 4) + dict;
}

}  // namespace

Tensor load_npy_as_stored(const std::filesystem::path& path) {
  return in_context(path.string(), [&] { return parse_npy(io::read_file(path)); });
}

Tensor load_npy(const std::filesystem::path& path) {
  const Tensor array = load_npy_as_stored(path);
  return in_context(path.string(), [&] { return widen(array); });
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  in_context(path.string(), [&] {
    if (!tensor) fail("the tensor holds nothing");
    const Tensor values = tensor.to("cpu");
    const std::string_view elements(static_cast<const char*>(values.data()), tensor.bytes());
    io::write_atomically(path, {make_header(tensor), elements}, io::Contents::result);
  });
}

}  // namespace faltung
