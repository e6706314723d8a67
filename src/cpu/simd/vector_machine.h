// A small machine that runs an elementwise program of float32 without leaving the registers. Its
// accumulator holds eight or more vectors, so decoding an operation costs little beside doing it.
//
// x * sigmoid(x + b), for example, is: load x, add b, store t, sigmoid, multiply t, store y.
#pragma once

#include "cpu/simd/kernels.h"

namespace faltung::simd {

struct VectorOp {
  // clang-format off
  enum class Code : std::uint8_t {
    load, store,
    accumulate, ///< adds to a, whose step is 1. With a pitch of 0, that sums the columns
    negative, abs, square, relu, sqrt, exp, sigmoid, erf,
    add, subtract, subtract_from, multiply, divide, divide_into, minimum, maximum,
    /// These give a lane of all ones for true, and of zeros for false.
    equal, not_equal, less, less_equal,
    clamp,      ///< between the scalars a and b
    choose,     ///< accumulator ? a : b
    otherwise,  ///< a ? b : accumulator
    call,       ///< loop(accumulator, a)
  };
  // clang-format on
  static constexpr int kTemporaries = 16;

  Code code;
  /// The numbers of operands. Temporary i is -1 - i.
  int a = 0, b = 0;
  Loop loop = nullptr;
};

/// Element (i, j) is data[i * pitch + j * step], where step is 0 or 1.
struct VectorOperand {
  float* data;
  Int pitch, step;
  /// Whether it probably comes from memory rather than from a cache.
  bool streams = false;
};

constexpr Int kMostVectorOperands = 64;

/// Runs the code for each element of a matrix.
using VectorMachine = void (*)(std::span<const VectorOp> code,
                               std::span<const VectorOperand> operands, Int rows, Int columns);
VectorMachine vector_machine();

}  // namespace faltung::simd
