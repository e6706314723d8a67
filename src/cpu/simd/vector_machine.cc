#include "cpu/simd/vector_machine.h"

#include <cmath>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/vector_machine.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

constexpr Int kWidth = kLanes<float>;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

// Eight independent vectors hide the latency of two FMA units, and leave AVX2 eight registers.
constexpr int kAbreast = 8;

/// What the accumulator holds.
enum class Kind : std::uint8_t {
  flat,    ///< neighbouring vectors of one row
  rows,    ///< one vector of each of eight rows
  ragged,  ///< the same, but it may have fewer lanes, and repeats its last row if it has fewer rows
};

#define FALTUNG_EACH _Pragma("GCC unroll 16") for (int i = 0; i < kHeld; ++i)

template <Kind K>
struct Block {
  static constexpr int kHeld = K == Kind::flat && HWY_TARGET <= HWY_AVX3 ? 16 : kAbreast;

  const VectorOperand* operands;
  float* temporaries;
  Int row, column, rows, lanes;

  HWY_INLINE VectorOperand find(int number) const {
    if (number < 0) return {temporaries + kWidth * kHeld * (-1 - number), kWidth, 1};
    const VectorOperand& x = operands[number];
    return {x.data + row * x.pitch + column * x.step, x.pitch, x.step};
  }
  HWY_INLINE float* at(const VectorOperand& x, int i) const {
    if (K == Kind::flat) return x.data + i * kWidth;
    return x.data + (K == Kind::ragged ? std::min<Int>(i, rows - 1) : i) * x.pitch;
  }
  HWY_INLINE V load(const VectorOperand& x, int i) const {
    return K == Kind::ragged ? load_first(D(), at(x, i), lanes) : hn::LoadU(D(), at(x, i));
  }
  /// Slower than `for_each`, but less code.
  HWY_INLINE V any(const VectorOperand& x, int i) const {
    return x.step == 0 ? hn::Set(D(), K == Kind::flat ? *x.data : *at(x, i)) : load(x, i);
  }

  /// Calls f(i, vector) for the vectors of an operand.
  template <class F>
  HWY_INLINE void for_each(int number, const F& f) const {
    const VectorOperand x = find(number);
    if constexpr (K == Kind::ragged) {
      HWY_ALIGN float vectors[kHeld * kWidth];
#pragma GCC unroll 1
      for (int i = 0; i < kHeld; ++i) hn::Store(any(x, i), D(), vectors + i * kWidth);
      FALTUNG_EACH f(i, hn::Load(D(), vectors + i * kWidth));
    } else if (K == Kind::flat ? x.step == 0 : x.pitch == 0) {
      const V same = any(x, 0);
      FALTUNG_EACH f(i, same);
    } else if (x.step == 0) {
      FALTUNG_EACH f(i, hn::Set(D(), *at(x, i)));
    } else {
      FALTUNG_EACH f(i, load(x, i));
    }
  }

  HWY_INLINE void call(const VectorOp& op, V (&held)[kHeld]) const {
    HWY_ALIGN float a[kHeld * kWidth];
    HWY_ALIGN float b[kHeld * kWidth];
    FALTUNG_EACH hn::Store(held[i], D(), a + i * kWidth);
    for_each(op.a, [&](int i, V v) FALTUNG_INLINE { hn::Store(v, D(), b + i * kWidth); });
    op.loop(a, b, nullptr, a, kHeld * kWidth);
    FALTUNG_EACH held[i] = hn::Load(D(), a + i * kWidth);
  }

#define FALTUNG_UNARY(name, value) \
  case VectorOp::Code::name:       \
    FALTUNG_EACH {                 \
      const V x = held[i];         \
      held[i] = value;             \
    }                              \
    break;
#define FALTUNG_BINARY(name, value)                 \
  case VectorOp::Code::name:                        \
    for_each(op.a, [&](int i, V a) FALTUNG_INLINE { \
      [[maybe_unused]] const V x = held[i];         \
      held[i] = value;                              \
    });                                             \
    break;

  HWY_INLINE void run(std::span<const VectorOp> code) const {
    const D d;
    V held[kHeld];
    FALTUNG_EACH held[i] = hn::Zero(d);
    for (const VectorOp& op : code) {
      switch (op.code) {
        FALTUNG_BINARY(load, a)
        FALTUNG_UNARY(negative, hn::Neg(x))
        FALTUNG_UNARY(abs, hn::Abs(x))
        FALTUNG_UNARY(square, hn::Mul(x, x))
        FALTUNG_UNARY(relu, hn::IfThenZeroElse(hn::Lt(x, hn::Zero(d)), x))
        FALTUNG_UNARY(sqrt, hn::Sqrt(x))
        FALTUNG_UNARY(exp, exp(d, x))
        FALTUNG_UNARY(sigmoid, sigmoid(d, x))
        FALTUNG_UNARY(erf, erf(d, x))
        FALTUNG_BINARY(add, hn::Add(x, a))
        FALTUNG_BINARY(subtract, hn::Sub(x, a))
        FALTUNG_BINARY(subtract_from, hn::Sub(a, x))
        FALTUNG_BINARY(multiply, hn::Mul(x, a))
        FALTUNG_BINARY(divide, hn::Div(x, a))
        FALTUNG_BINARY(divide_into, hn::Div(a, x))
        FALTUNG_BINARY(minimum, minimum(x, a))
        FALTUNG_BINARY(maximum, maximum(x, a))
        FALTUNG_BINARY(equal, hn::VecFromMask(d, hn::Eq(x, a)))
        FALTUNG_BINARY(not_equal, hn::VecFromMask(d, hn::Not(hn::Eq(x, a))))
        FALTUNG_BINARY(less, hn::VecFromMask(d, hn::Lt(x, a)))
        FALTUNG_BINARY(less_equal, hn::VecFromMask(d, hn::Le(x, a)))
        case VectorOp::Code::clamp: {
          const float low = *operands[op.a].data;
          const float high = *operands[op.b].data;
          if (std::isunordered(low, high)) {
            FALTUNG_EACH held[i] = hn::NaN(d);
          }
          FALTUNG_EACH held[i] = clamp(held[i], hn::Set(d, low), hn::Set(d, high));
          break;
        }
        case VectorOp::Code::store: {
          const VectorOperand y = find(op.a);
          FALTUNG_EACH store_first(held[i], d, at(y, i), K == Kind::ragged ? lanes : kWidth);
          break;
        }
        case VectorOp::Code::choose: {
          const VectorOperand b = find(op.b);
          for_each(op.a, [&](int i, V a) FALTUNG_INLINE {
            held[i] = hn::IfThenElse(hn::MaskFromVec(held[i]), a, any(b, i));
          });
          break;
        }
        case VectorOp::Code::otherwise: {
          const VectorOperand a = find(op.a);
          for_each(op.b, [&](int i, V b) FALTUNG_INLINE {
            held[i] = hn::IfThenElse(hn::MaskFromVec(load(a, i)), b, held[i]);
          });
          break;
        }
        case VectorOp::Code::call: call(op, held); break;
      }
    }
  }
#undef FALTUNG_UNARY
#undef FALTUNG_BINARY
#undef FALTUNG_EACH
};

template <Kind K>
HWY_NOINLINE void run_blocks(std::span<const VectorOp> code, const VectorOperand* operands, Int top,
                             Int bottom, Int left, Int right) {
  constexpr Int kHeld = Block<K>::kHeld;
  HWY_ALIGN float temporaries[VectorOp::kTemporaries * kHeld * kWidth];
  for (Int row = top; row < bottom; row += kHeld) {
    for (Int j = left; j < right; j += K == Kind::flat ? kHeld * kWidth : kWidth)
      Block<K>{operands, temporaries, row, j, bottom - row, std::min(kWidth, right - j)}.run(code);
  }
}

void run_matrix(std::span<const VectorOp> code, const VectorOperand* operands, Int rows,
                Int columns) {
  const Int whole_rows = rows / kAbreast * kAbreast;
  const Int whole = columns / kWidth * kWidth;
  // The ragged columns follow the others while their rows are still in the cache.
  const Int band = whole == columns ? whole_rows : kAbreast;
  for (Int row = 0; row < whole_rows; row += band) {
    run_blocks<Kind::rows>(code, operands, row, row + band, 0, whole);
    if (whole < columns) run_blocks<Kind::ragged>(code, operands, row, row + band, whole, columns);
  }
  if (whole_rows < rows) run_blocks<Kind::ragged>(code, operands, whole_rows, rows, 0, columns);
}

void run_row(std::span<const VectorOp> code, std::span<const VectorOperand> operands, Int row,
             Int columns) {
  Int done = 0;
  if constexpr (kCurrentTarget) {
    done = columns - columns % (Block<Kind::flat>::kHeld * kWidth);
    run_blocks<Kind::flat>(code, operands.data(), row, row + 1, 0, done);
  }
  // The rest is a matrix that is one vector wide.
  VectorOperand folded[kMostVectorOperands];
  for (std::size_t k = 0; k < operands.size(); ++k) {
    const VectorOperand& x = operands[k];
    folded[k] = {x.data + row * x.pitch + done * x.step, x.step * kWidth, x.step};
  }
  const Int vectors = (columns - done) / kWidth;
  run_matrix(code, folded, vectors, kWidth);
  if (columns % kWidth > 0)
    run_blocks<Kind::ragged>(code, folded, vectors, vectors + 1, 0, columns % kWidth);
}

void run_code(std::span<const VectorOp> code, std::span<const VectorOperand> operands, Int rows,
              Int columns) {
  // One long row is faster than eight, and its ragged end counts for little.
  constexpr Int kLongRow = 96 * kWidth;
  Int abreast = rows;
  if (columns >= kAbreast * kWidth) abreast = columns >= kLongRow ? 0 : rows / kAbreast * kAbreast;
  if (rows == 1) abreast = 0;
  run_matrix(code, operands.data(), abreast, columns);
  for (Int row = abreast; row < rows; ++row) run_row(code, operands, row, columns);
}

VectorMachine find_vector_machine() { return run_code; }

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(find_vector_machine);
VectorMachine vector_machine() { return HWY_DYNAMIC_DISPATCH(find_vector_machine)(); }

}  // namespace faltung::simd
#endif
