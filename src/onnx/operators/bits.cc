// Operators on bits, and on codes that are packed into bytes.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <bit>

#include "functions/bitwise.h"
#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "ops/movement.h"

namespace faltung::onnx {
namespace {

Operator::Convert binary(Expr (*f)(const Expr&, const Expr&)) {
  return [f](Call& in) { return f(in[0], in[1]); };
}

Expr bit_shift(Call& in) {
  in.get<std::string>("direction");
  return (in.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? left_shift : right_shift)(in[0],
                                                                                          in[1]);
}

Expr reinterpret(Call& in) {
  const Int to = in.get<Int>("to");
  if (in.value(0).narrow() != nullptr || NarrowType::find(to) != nullptr)
    fail<ModelError>(
        "types of under 8 bits, and floats of 8, are held widened, without their bits");
  return bit_cast(in[0], element_type(to));
}

/// The last axis of x, with each element replaced by `count` digits, the lowest first.
Expr to_digits(const Expr& x, Int base, Int count) {
  Shape shape = x.shape();
  shape.back() = shape.back() * count;
  return remainder(floor_divide(expand_dims(x, {-1}), power(base, arange(count))), base)
      .reshape(shape);
}

/// The reverse, after filling the last number with zeros.
Expr from_digits(const Expr& x, Int base, Int count) {
  Shape shape = x.shape();
  shape.back() = floor_divide(shape.back() + count - 1, count);
  const Expr filled = pad_axis(x, x.ndim() - 1, 0, shape.back() * count);
  shape.emplace_back(count);
  return sum(filled.reshape(shape) * power(base, arange(count)), {.axis = -1});
}

/// Pack and Unpack take `group` codes as the digits of one number of `width` bits.
struct Packing {
  Int radix, group, width = 0;
  int axis;

  explicit Packing(Call& in) : axis(to_axis(in.integer("axis", -1), in[0].ndim())) {
    const std::optional<Int> bits = in.find<Int>("bits");
    if (bits && (*bits < 1 || *bits > 8))
      fail<ModelError>("bits is {}, but must be from 1 to 8", *bits);
    radix = bits ? Int{1} << *bits : in.get<Int>("radix");
    group = bits ? 1 : positive(in, "group_size");
    if (radix < 2 || radix > 256) fail<ModelError>("radix is {}, but must be from 2 to 256", radix);
    Size numbers = 1;
    for (Int i = 0; i < group; ++i) numbers = numbers * radix;
    width = static_cast<Int>(std::bit_width(static_cast<std::uint64_t>(numbers.value() - 1)));
  }
};

Int word_bits(DType dtype) {
  if (dtype != DType::uint8 && dtype != DType::uint32)
    fail<ModelError>("the words are {}, but must be uint8 or uint32", dtype);
  return 8 * item_size(dtype);
}

Expr pack(Call& in) {
  const Packing p(in);
  const DType dtype = element_type(in.integer("output_type", element_number(DType::uint8)));
  const Expr numbers =
      from_digits(moveaxis(in[0], p.axis, -1).astype(DType::int64), p.radix, p.group);
  return moveaxis(from_digits(to_digits(numbers, 2, p.width), 2, word_bits(dtype)), -1, p.axis)
      .astype(dtype);
}

Expr unpack(Call& in) {
  const Packing p(in);
  const Size count = one_size(in, 1);
  const Int word = word_bits(in[0].dtype());
  const Size used = floor_divide(count + p.group - 1, p.group) * p.width;
  if (provably_negative(count) ||
      provably_differ(floor_divide(used + word - 1, word), in[0].shape(p.axis)))
    fail<ShapeError>("axis {} of {} does not hold {} codes", p.axis, in[0], count);
  const Expr bits = to_digits(moveaxis(in[0], p.axis, -1).astype(DType::int64), 2, word);
  const Expr codes =
      to_digits(from_digits(bits[{Ellipsis{}, Range{0, used}}], 2, p.width), p.radix, p.group);
  return moveaxis(codes[{Ellipsis{}, Range{0, count}}], -1, p.axis).astype(DType::uint8);
}

/// The fields of GGUF's blocks, each of which is a row of bytes.
struct Blocks {
  Expr bytes;

  Expr field(Int first, Int count) const { return bytes[{Range{}, Range{first, first + count}}]; }
  Expr half(Int first) const {
    const Expr bits = from_digits(field(first, 2).astype(DType::int64), 256, 2);
    return bit_cast(bits.astype(DType::uint16), DType::float16).astype(DType::float32);
  }
  /// Each run of `run` bytes gives its lowest `bits` bits, then its next, and so on.
  Expr planes(Int first, Int count, Int run, Int bits) const {
    const Expr runs =
        field(first, count).astype(DType::int64).reshape({bytes.shape(0), count / run, 1, run});
    const Expr codes =
        remainder(floor_divide(runs, power(1 << bits, counting(8 / bits, 2, 4))), 1 << bits);
    return codes.reshape({bytes.shape(0), count * 8 / bits});
  }
  Expr nibbles(Int first) const { return planes(first, 16, 16, 4); }
  Expr five_bits(Int first) const { return 16 * planes(first, 4, 1, 1) + nibbles(first + 4); }
  Expr signed_bytes(Int first, Int count) const { return field(first, count).astype(DType::int8); }
  static Expr repeated(const Expr& x, Int times) {
    return take(x, floor_divide(arange(x.shape(1) * times), times), 1);
  }
};

struct BlockFormat {
  std::string_view name;
  Int elements, bytes;
  Expr (*decode)(const Blocks&);
};

Expr lookup(const std::vector<float>& table, const Expr& codes) {
  return take(vector_of(table), codes);
}

Expr decode_iq4_nl(const Blocks& b) {
  return b.half(0) *
         lookup({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                b.nibbles(2));
}

Expr decode_mxfp4(const Blocks& b) {
  const Expr doubled =
      lookup({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, b.nibbles(1));
  return doubled * power(2.0, b.field(0, 1).astype(DType::float32) - 128);
}

Expr decode_q2_k(const Blocks& b) {
  const Expr steps = b.half(80) * remainder(b.field(0, 16), 16);
  const Expr lows = b.half(82) * floor_divide(b.field(0, 16), 16);
  return Blocks::repeated(steps, 16) * b.planes(16, 64, 32, 2) - Blocks::repeated(lows, 16);
}

constexpr auto kBlockFormats = std::to_array<BlockFormat>({
    {"gguf:q4_0", 32, 18, [](const Blocks& b) { return b.half(0) * (b.nibbles(2) - 8); }},
    {"gguf:q4_1", 32, 20, [](const Blocks& b) { return b.half(0) * b.nibbles(4) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const Blocks& b) { return b.half(0) * (b.five_bits(2) - 16); }},
    {"gguf:q5_1", 32, 24, [](const Blocks& b) { return b.half(0) * b.five_bits(4) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](const Blocks& b) { return b.half(0) * b.signed_bytes(2, 32); }},
    {"gguf:q8_1", 32, 36, [](const Blocks& b) { return b.half(0) * b.signed_bytes(4, 32); }},
    {"gguf:q2_k", 256, 84, decode_q2_k},
    {"gguf:iq4_nl", 32, 18, decode_iq4_nl},
    {"gguf:mxfp4", 32, 17, decode_mxfp4},
});

Expr dequantize_packed(Call& in) {
  std::vector<std::string> names;
  for (const BlockFormat& each : kBlockFormats) names.emplace_back(each.name);
  in.get<std::string>("format");
  const BlockFormat& format = kBlockFormats[enumerator<std::size_t>(in, "format", names)];
  const Shape shape = to_shape(in.get<Extents>("shape"));
  check_limits(shape);
  if (shape.empty() || shape.back().value() % format.elements != 0 || in[0].dtype() != DType::uint8)
    fail<ModelError>("{} cannot hold {} in blocks of {}", in[0], shape, format.elements);
  const Size count = floor_divide(element_count(shape), format.elements);
  const Blocks blocks{
      expect_shape(in[0], {count * format.bytes}, "x").reshape({count, format.bytes})};
  return format.decode(blocks).reshape(shape).astype(element_type(in.integer("output_dtype", 1)));
}

}  // namespace

Operators bit_operators() {
  return {
      {"BitwiseAnd", 18, "-", binary(bitwise_and)},
      {"BitwiseOr", 18, "-", binary(bitwise_or)},
      {"BitwiseXor", 18, "-", binary(bitwise_xor)},
      {"BitwiseNot", 18, "-", [](Call& in) { return bitwise_not(in[0]); }},
      {"BitShift", 11, "-", bit_shift},
      {"BitCast", 26, "-", reinterpret},
      {"Pack", 29, "-", pack},
      {"Unpack", 29, "-s", unpack},
      {"DequantizePacked", 29, "-", dequantize_packed},
  };
}

}  // namespace faltung::onnx
