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
  flat,    ///< neighbouring vectors, from where the operands point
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
    if (K == Kind::flat) return x;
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

  HWY_INLINE void accumulate(const VectorOperand& y, V (&held)[kHeld]) const {
    const auto add_to = [&](int i, V v) FALTUNG_INLINE {
      store_first(hn::Add(load(y, i), v), D(), at(y, i), K == Kind::ragged ? lanes : kWidth);
    };
    if (K == Kind::flat || y.pitch != 0) {
      FALTUNG_EACH if (K != Kind::ragged || i < rows) add_to(i, held[i]);
      return;
    }
    V sum = hn::Zero(D());
    FALTUNG_EACH if (K != Kind::ragged || i < rows) sum = hn::Add(sum, held[i]);
    add_to(0, sum);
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
        case VectorOp::Code::accumulate: accumulate(find(op.a), held); break;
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
HWY_NOINLINE void run_blocks(std::span<const VectorOp> code,
                             std::span<const VectorOperand> operands, Int top, Int bottom, Int left,
                             Int right) {
  HWY_ALIGN float temporaries[VectorOp::kTemporaries * kAbreast * kWidth];
  for (Int row = top; row < bottom; row += kAbreast) {
    for (const VectorOperand& x : operands) {
      if (K == Kind::ragged || !x.streams || x.pitch == 0 || x.step == 0) continue;
      for (Int i = row + kAbreast; i < row + 2 * Int{kAbreast}; ++i) {
        for (Int j = left; j < right; j += 16) __builtin_prefetch(x.data + i * x.pitch + j);
      }
    }
    for (Int j = left; j < right; j += kWidth)
      Block<K>{operands.data(), temporaries, row, j, bottom - row, std::min(kWidth, right - j)}.run(
          code);
  }
}

void run_matrix(std::span<const VectorOp> code, std::span<const VectorOperand> operands, Int rows,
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

constexpr Int kFlat = Block<Kind::flat>::kHeld * kWidth;
// Loads come in bursts, one operand at a time, which the hardware's prefetcher does not keep up
// with. It also stops at the end of each page, and this many elements are one.
constexpr Int kAhead = 1024;

/// Runs along one row, and moves the operands with it. Those with a pitch of 0 repeat after
/// `period` elements, and hold kFlat more than that.
HWY_NOINLINE void run_row(std::span<const VectorOp> code, std::span<VectorOperand> operands,
                          Int count, Int period) {
  if constexpr (kCurrentTarget) {
    HWY_ALIGN float temporaries[VectorOp::kTemporaries * kFlat];
    const Int turn = kFlat % period;
    for (Int phase = 0; count >= kFlat; count -= kFlat) {
      for (const VectorOperand& x : operands) {
        if (!x.streams || x.pitch == 0 || x.step == 0) continue;
#pragma GCC unroll 16
        for (Int i = 0; i < kFlat; i += 16) __builtin_prefetch(x.data + kAhead + i);
      }
      Block<Kind::flat>{operands.data(), temporaries, 0, 0, 0, 0}.run(code);
      const Int moved = phase + turn < period ? turn : turn - period;
      phase += moved;
      for (VectorOperand& x : operands) x.data += x.step * (x.pitch == 0 ? moved : kFlat);
    }
  }
  // The rest is a matrix that is one vector wide.
  for (VectorOperand& x : operands) x.pitch = x.step * kWidth;
  const Int vectors = count / kWidth;
  run_matrix(code, operands, vectors, kWidth);
  if (count % kWidth > 0)
    run_blocks<Kind::ragged>(code, operands, vectors, vectors + 1, 0, count % kWidth);
}

/// Runs a compact matrix as one long row, which memory serves best and which has no ragged ends.
/// An operand that is the same in every row, such as a norm's scales, is laid out several times in
/// a row for that. False if the operands do not allow it, or it would not pay.
HWY_NOINLINE bool run_as_one_row(std::span<const VectorOp> code,
                                 std::span<const VectorOperand> operands, Int rows, Int columns) {
  constexpr Int kRoom = 8192;
  const Int length = round_up(columns + kFlat, kWidth);
  Int needed = 0;
  for (const VectorOperand& x : operands) {
    if (x.pitch != 0 && x.pitch != columns * x.step) return false;
    if (x.pitch == 0 && x.step == 1) needed += length;
  }
  if (!kCurrentTarget || needed > kRoom || rows * columns < 8 * length) return false;

  std::uint64_t sums = 0;
  for (const VectorOp& op : code)
    sums |= op.code == VectorOp::Code::accumulate ? std::uint64_t{1} << op.a : 0;
  HWY_ALIGN float room[kRoom];
  // Calls f(is_sum, own, copy, count) for each turn of each repeating operand.
  const auto for_each_turn = [&](const auto& f) FALTUNG_INLINE {
    float* copy = room;
    for (std::size_t k = 0; k < operands.size(); ++k) {
      if (operands[k].pitch != 0 || operands[k].step == 0) continue;
      for (Int i = 0; i < length; i += columns)
        f((sums >> k & 1) != 0, operands[k].data, copy + i, std::min(columns, length - i));
      copy += length;
    }
  };
  for_each_turn([](bool is_sum, const float* own, float* copy, Int count) FALTUNG_INLINE {
    for_each_vector<float>(count, [&](auto d, Int i) FALTUNG_INLINE {
      store(is_sum ? hn::Zero(d) : load(d, own + i), d, copy + i);
    });
  });
  VectorOperand flat[kMostVectorOperands];
  float* copy = room;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    flat[k] = operands[k];
    if (flat[k].pitch == 0 && flat[k].step == 1) flat[k].data = std::exchange(copy, copy + length);
  }
  run_row(code, {flat, operands.size()}, rows * columns, columns);
  for_each_turn([](bool is_sum, float* own, const float* copy, Int count) FALTUNG_INLINE {
    for_each_vector<float>(is_sum ? count : 0, [&](auto d, Int i) FALTUNG_INLINE {
      store(hn::Add(load(d, own + i), load(d, copy + i)), d, own + i);
    });
  });
  return true;
}

void run_code(std::span<const VectorOp> code, std::span<const VectorOperand> operands, Int rows,
              Int columns) {
  if (rows > 1 && run_as_one_row(code, operands, rows, columns)) return;
  // One long row is faster than eight, and its ragged end counts for little.
  constexpr Int kLongRow = 96 * kWidth;
  Int abreast = rows;
  if (columns >= kAbreast * kWidth) abreast = columns >= kLongRow ? 0 : rows / kAbreast * kAbreast;
  if (rows == 1) abreast = 0;
  run_matrix(code, operands, abreast, columns);
  for (Int row = abreast; row < rows; ++row) {
    VectorOperand flat[kMostVectorOperands];
    for (std::size_t k = 0; k < operands.size(); ++k)
      flat[k] = {operands[k].data + row * operands[k].pitch, 1, operands[k].step,
                 operands[k].streams};
    run_row(code, {flat, operands.size()}, columns, 1);
  }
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
