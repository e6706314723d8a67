// All that is known of each element type, in one table. A new type is an enumerator and a C++ type
// in faltung/dtype.h, and a row here.
#pragma once

#include <faltung/dtype.h>

#include <array>
#include <cfloat>
#include <cstdint>

namespace faltung {

struct ElementType {
  /// With the values of DLPack's type codes.
  enum class Kind : std::uint8_t {
    signed_integer = 0,
    unsigned_integer = 1,
    ieee_float = 2,
    brain_float = 4,
    truth = 6,
  };
  /// Of a float type: the largest relative error of rounding to it, the largest error that an
  /// underflow makes, and its largest finite value.
  struct Precision {
    double roundoff = 0, smallest = 0, largest = 0;
  };

  DType dtype;
  std::string_view name;
  Kind kind;
  std::int64_t bytes;
  /// The type of the kernels that compute with it. Where that is another, it is only stored.
  DType compute;
  /// Empty if NumPy itself lacks it.
  std::string_view numpy;
  int onnx;
  std::string_view safetensors;
  /// What holds it in a generated GPU kernel.
  std::string_view c_type;
  Precision precision{};

  constexpr bool is_float() const { return kind == Kind::ieee_float || kind == Kind::brain_float; }
  // The range of an integer type or of bool.
  constexpr std::uint64_t highest() const {
    if (kind == Kind::truth) return 1;
    return UINT64_MAX >> (64 - 8 * bytes + (kind == Kind::signed_integer ? 1 : 0));
  }
  constexpr std::int64_t lowest() const {
    return kind == Kind::signed_integer ? -static_cast<std::int64_t>(highest()) - 1 : 0;
  }
};

// Devices may flush float32's and float64's subnormals. bfloat16 has float32's exponents.
// clang-format off
inline constexpr auto kElementTypes = [] {
  using enum DType;
  using enum ElementType::Kind;
  return std::to_array<ElementType>({
    {float32,  "float32",  ieee_float,       4, float32, "f4", 1,  "F32",  "float",  {0x1p-24, FLT_MIN, FLT_MAX}},
    {float64,  "float64",  ieee_float,       8, float64, "f8", 11, "F64",  "double", {0x1p-53, DBL_MIN, DBL_MAX}},
    {float16,  "float16",  ieee_float,       2, float32, "f2", 10, "F16",  "u16",    {0x1p-11, 0x1p-24, 65504}},
    {int64,    "int64",    signed_integer,   8, int64,   "i8", 7,  "I64",  "i64"},
    {int32,    "int32",    signed_integer,   4, int32,   "i4", 6,  "I32",  "i32"},
    {int8,     "int8",     signed_integer,   1, int8,    "i1", 3,  "I8",   "i8"},
    {uint8,    "uint8",    unsigned_integer, 1, uint8,   "u1", 2,  "U8",   "u8"},
    {boolean,  "bool",     truth,            1, boolean, "b1", 9,  "BOOL", "u8"},
    {bfloat16, "bfloat16", brain_float,      2, float32, "",   16, "BF16", "u16",    {0x1p-8, FLT_MIN, 0x1.fep127}},
    {uint64,   "uint64",   unsigned_integer, 8, int64,   "u8", 13, "U64",  "u64"},
    {int16,    "int16",    signed_integer,   2, int32,   "i2", 5,  "I16",  "i16"},
    {uint16,   "uint16",   unsigned_integer, 2, int32,   "u2", 4,  "U16",  "u16"},
    {uint32,   "uint32",   unsigned_integer, 4, int64,   "u4", 12, "U32",  "u32"},
  });
}();
// clang-format on

constexpr const ElementType& type_info(DType dtype) {
  return kElementTypes[static_cast<std::size_t>(dtype)];
}

/// The row whose `column` has this value, or null.
template <class Column, class Value>
constexpr const ElementType* find_type(Column ElementType::* column, const Value& value) {
  for (const ElementType& type : kElementTypes) {
    if (type.*column == value) return &type;
  }
  return nullptr;
}

constexpr DType compute_type(DType dtype) { return type_info(dtype).compute; }
/// Whether kernels compute in this type. Values of any other are only moved and converted.
constexpr bool is_computed(DType dtype) { return compute_type(dtype) == dtype; }

/// The type that an array of `dtype` takes when nothing asks for its own.
constexpr DType widened_type(DType dtype) {
  return type_info(dtype).is_float() ? dtype : compute_type(dtype);
}

}  // namespace faltung
