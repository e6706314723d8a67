#include "cpu/simd/bytes.h"

#include <bit>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/bytes.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

using Byte = std::uint8_t;
using std::int32_t;

// Adding this to a small float rounds it to a whole number, which the low bits of the sum then
// hold.
constexpr float kRounder = 0x1.8p23F;
constexpr auto kRounderBits = std::bit_cast<int32_t>(kRounder);

/// A product that the compiler cannot fuse with an addition.
template <class V>
HWY_INLINE V rounded_product(V a, V b) {
  V product = hn::Mul(a, b);
#if HWY_ARCH_X86
  asm("" : "+v"(product.raw));
#else
  asm("" : "+w"(product.raw));
#endif
  return product;
}

/// round(clamp(v)) + zero, where NaN counts as lowest. `offset` is zero - kRounderBits.
template <class V, class I>
HWY_INLINE I to_code(V v, V lowest, V highest, I offset) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  const V raised = hn::Max(v, lowest);  // x86 gives the second operand if either is NaN
#else
  const V raised = hn::IfThenElse(hn::Gt(v, lowest), v, lowest);
#endif
  const V rounded = hn::Add(hn::Min(raised, highest), hn::Set(hn::DFromV<V>(), kRounder));
  return hn::Add(hn::BitCast(hn::DFromV<I>(), rounded), offset);
}

/// For a tag of floats, that many bytes as int32.
template <class D>
HWY_INLINE auto load_codes(D /*d*/, const Byte* from) {
  return hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<Byte, D>(), from));
}

/// The codes are from 0 to 255.
template <class I>
HWY_INLINE void store_codes(I codes, Byte* to) {
  const hn::Rebind<Byte, hn::DFromV<I>> bytes;
  hn::StoreU(hn::DemoteTo(bytes, codes), bytes, to);
}

/// The same for two whole vectors.
template <class I>
HWY_INLINE void store_codes(I first, I second, Byte* to) {
#if HWY_TARGET == HWY_AVX2
  const __m256i words = _mm256_packus_epi32(first.raw, second.raw);
  const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(words, words),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(bytes));
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const __m512i words = _mm512_packus_epi32(first.raw, second.raw);
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 0, 0, 0, 0, 0, 0, 0, 0);
  const hn::Vec512<int32_t> bytes{_mm512_packus_epi16(words, words)};
  const auto ordered = hn::TableLookupLanes(bytes, hn::Indices512<int32_t>{order});
  hn::StoreU(hn::LowerHalf(ordered), hn::Full256<int32_t>(), reinterpret_cast<int32_t*>(to));
#else
  store_codes(first, to);
  store_codes(second, to + kLanes<int32_t>);
#endif
}

/// Stores code(d, i) for the elements from i on, as many as the tag of floats d has lanes.
template <class F>
HWY_INLINE void store_all_codes(Int count, Byte* y, const F& code) {
  const hn::ScalableTag<float> whole;
  Int done = 0;
  for (; done + 2 * kLanes<float> <= count; done += 2 * kLanes<float>)
    store_codes(code(whole, done), code(whole, done + kLanes<float>), y + done);
  for_each_piece<float>(count - done, [&](auto d, Int i) FALTUNG_INLINE {
    store_codes(code(d, done + i), y + done + i);
  });
}

/// One vector of columns of a table, in registers.
template <class D>
class Columns {
  using Ints = hn::RebindToSigned<D>;

 public:
  HWY_INLINE Columns(const Requantization& r, Int column)
      : scale_(row(r, column, 0)),
        bias_(row(r, column, 1)),
        lowest_(r.dtype == DType::uint8 ? row(r, column, 2) : hn::Set(D(), r.low)),
        highest_(r.dtype == DType::uint8 ? row(r, column, 3) : hn::Set(D(), r.high)),
        offset_(r.dtype == DType::uint8 ? hn::Sub(hn::ConvertTo(Ints(), row(r, column, 4)),
                                                  hn::Set(Ints(), kRounderBits))
                                        : hn::Zero(Ints())) {}

  HWY_INLINE auto real(const int32_t* sums) const { return clamp(scaled(sums), lowest_, highest_); }
  HWY_INLINE auto code(const int32_t* sums) const {
    return to_code(scaled(sums), lowest_, highest_, offset_);
  }

 private:
  HWY_INLINE static hn::Vec<D> row(const Requantization& r, Int column, Int which) {
    return hn::LoadU(D(), r.table + which * r.table_pitch + column);
  }
  HWY_INLINE hn::Vec<D> scaled(const int32_t* sums) const {
    return hn::Add(rounded_product(hn::ConvertTo(D(), hn::LoadU(Ints(), sums)), scale_), bias_);
  }

  hn::Vec<D> scale_, bias_, lowest_, highest_;
  hn::Vec<Ints> offset_;
};

void requantize(const int32_t* sums, Int pitch, Int rows, Int columns, const Requantization& to) {
  const Requantization r = to;
  if (r.dtype == DType::int32) {
    for (Int i = 0; i < rows; ++i)
      std::copy_n(sums + i * pitch, columns, reinterpret_cast<int32_t*>(r.y) + r.rows[i]);
    return;
  }
  auto* const codes = reinterpret_cast<Byte*>(r.y);
  constexpr Int kVector = kLanes<float>;
  Int done = 0;
  for (; r.dtype == DType::uint8 && done + 2 * kVector <= columns; done += 2 * kVector) {
    const Columns<hn::ScalableTag<float>> first(r, done);
    const Columns<hn::ScalableTag<float>> second(r, done + kVector);
    const int32_t* row = sums + done;
    for (Int i = 0; i < rows; ++i, row += pitch)
      store_codes(first.code(row), second.code(row + kVector), codes + done + r.rows[i]);
  }
  for_each_piece<float>(columns - done, [&](auto d, Int j) FALTUNG_INLINE {
    j += done;
    const Columns<decltype(d)> some(r, j);
    if (r.dtype == DType::uint8) {
      for (Int i = 0; i < rows; ++i)
        store_codes(some.code(sums + i * pitch + j), codes + r.rows[i] + j);
    } else {
      for (Int i = 0; i < rows; ++i)
        hn::StoreU(some.real(sums + i * pitch + j), d,
                   reinterpret_cast<float*>(r.y) + r.rows[i] + j);
    }
  });
}

template <bool PerColumn, class D, class T>
HWY_INLINE hn::Vec<D> for_column(D d, const T* values, T first, Int column) {
  return PerColumn ? hn::LoadU(d, values + column) : hn::Set(d, first);
}

template <bool PerColumn>
void quantize_rows(const float* x, const ScaledRows s, Byte* y) {
  const float scale = s.scales[0];
  const int32_t zero = s.zeros[0];
  const int32_t least = s.is_signed ? -128 : 0;
  for (Int row = 0; row < s.rows; ++row, x += s.width, y += s.width) {
    store_all_codes(s.width, y, [&](auto d, Int i) FALTUNG_INLINE {
      const hn::RebindToSigned<decltype(d)> ints;
      const auto zeros = for_column<PerColumn>(ints, s.zeros, zero, i);
      const auto lowest = hn::ConvertTo(d, hn::Sub(hn::Set(ints, least), zeros));
      const auto steps = hn::Div(hn::LoadU(d, x + i), for_column<PerColumn>(d, s.scales, scale, i));
      const auto code = to_code(steps, lowest, hn::Add(lowest, hn::Set(d, 255)), zeros);
      return hn::And(code, hn::Set(ints, 255));
    });
  }
}

template <bool PerColumn>
void dequantize_rows(const Byte* x, const ScaledRows s, float* y) {
  const float scale = s.scales[0];
  const int32_t zero = s.zeros[0];
  const int32_t flip = s.is_signed ? 128 : 0;
  for (Int row = 0; row < s.rows; ++row, x += s.width, y += s.width) {
    for_each_piece<float>(s.width, [&](auto d, Int i) FALTUNG_INLINE {
      const hn::RebindToSigned<decltype(d)> ints;
      const auto codes = hn::Xor(load_codes(d, x + i), hn::Set(ints, flip));
      const auto zeros =
          hn::Add(for_column<PerColumn>(ints, s.zeros, zero, i), hn::Set(ints, flip));
      const auto steps = hn::ConvertTo(d, hn::Sub(codes, zeros));
      hn::StoreU(hn::Mul(steps, for_column<PerColumn>(d, s.scales, scale, i)), d, y + i);
    });
  }
}

void quantize(const float* x, const ScaledRows& s, Byte* y) {
  (s.per_column ? quantize_rows<true> : quantize_rows<false>)(x, s, y);
}

void dequantize(const Byte* x, const ScaledRows& s, float* y) {
  (s.per_column ? dequantize_rows<true> : dequantize_rows<false>)(x, s, y);
}

void lookup(const Byte* table, const Byte* x, Byte* y, Int count) {
  Int i = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // A shuffle looks up 16 entries by the low bits of an index, and gives zero if its top bit is
  // set. An index that drops by 16 at each step so picks from its own row of the table and from all
  // before it. These rows are stored as differences, which cancel. Each half of the table takes
  // eight steps, and the index's own top bit chooses between the two results.
  const hn::ScalableTag<Byte> d;
  const hn::Full128<Byte> sixteen;
  HWY_ALIGN Byte differences[256];
  for (int at = 0; at < 256; at += 16) {
    const auto before = at % 128 == 0 ? hn::Zero(sixteen) : hn::LoadU(sixteen, table + at - 16);
    hn::Store(hn::Xor(hn::LoadU(sixteen, table + at), before), sixteen, differences + at);
  }
  constexpr int kAtOnce = 3;
  const auto some = [&]<int N>(Constant<N>) FALTUNG_INLINE {
    hn::Vec<decltype(d)> index[N], low[N], high[N];
    for (int k = 0; k < N; ++k) {
      index[k] = hn::And(hn::LoadU(d, x + i + k * kLanes<Byte>), hn::Set(d, 127));
      low[k] = high[k] = hn::Zero(d);
    }
#pragma GCC unroll 1
    for (int at = 0; at < 128; at += 16) {
      const auto lower = hn::LoadDup128(d, differences + at);
      const auto upper = hn::LoadDup128(d, differences + 128 + at);
      for (int k = 0; k < N; ++k) {
        low[k] = hn::Xor(low[k], hn::TableLookupBytesOr0(lower, index[k]));
        high[k] = hn::Xor(high[k], hn::TableLookupBytesOr0(upper, index[k]));
        index[k] = hn::Sub(index[k], hn::Set(d, 16));
      }
    }
    for (int k = 0; k < N; ++k, i += kLanes<Byte>) {
      const auto is_high = hn::TestBit(hn::LoadU(d, x + i), hn::Set(d, 128));
      hn::StoreU(hn::IfThenElse(is_high, high[k], low[k]), d, y + i);
    }
  };
  while (i + kAtOnce * kLanes<Byte> <= count) some(Constant<kAtOnce>());
  while (i + kLanes<Byte> <= count) some(Constant<1>());
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  // Each instruction looks up 64 entries, and leaves the lanes whose index is beyond them.
  const uint8x16x4_t quarters[4] = {vld1q_u8_x4(table), vld1q_u8_x4(table + 64),
                                    vld1q_u8_x4(table + 128), vld1q_u8_x4(table + 192)};
  for (; i + 16 <= count; i += 16) {
    uint8x16_t index = vld1q_u8(x + i);
    uint8x16_t found = vdupq_n_u8(0);
    for (const uint8x16x4_t& quarter : quarters) {
      found = vqtbx4q_u8(found, quarter, index);
      index = vsubq_u8(index, vdupq_n_u8(64));
    }
    vst1q_u8(y + i, found);
  }
#endif
  for (; i < count; ++i) y[i] = table[x[i]];
}

template <bool Multiplies>
void combine_all(const BytePair p, const Byte* a, const Byte* b, Byte* y, Int count) {
  store_all_codes(count, y, [&](auto d, Int i) FALTUNG_INLINE {
    const hn::RebindToSigned<decltype(d)> ints;
    const auto steps = [&](const Byte* from, int32_t zero) FALTUNG_INLINE {
      return hn::ConvertTo(d, hn::Sub(load_codes(d, from + i), hn::Set(ints, zero)));
    };
    const auto left = steps(a, p.a_zero);
    const auto right = steps(b, p.b_zero);
    const auto v = Multiplies ? hn::Mul(hn::Mul(left, right), hn::Set(d, p.a_scale * p.b_scale))
                              : hn::Add(rounded_product(left, hn::Set(d, p.a_scale)),
                                        rounded_product(right, hn::Set(d, p.b_scale)));
    return to_code(v, hn::Set(d, p.lowest), hn::Set(d, p.highest),
                   hn::Set(ints, p.zero - kRounderBits));
  });
}

void combine(const BytePair& p, const Byte* a, const Byte* b, Byte* y, Int count) {
  (p.multiplies ? combine_all<true> : combine_all<false>)(p, a, b, y, count);
}

void maximum(const Byte* const* pixels, Int taps, Int count, Int channels, Byte* y,
             const Int* rows) {
  for_each_piece<Byte>(channels, [&](auto d, Int c) FALTUNG_INLINE {
    for (Int i = 0; i < count; ++i) {
      auto top = hn::Zero(d);
      for (Int t = 0; t < taps; ++t) top = hn::Max(top, hn::LoadU(d, pixels[t * count + i] + c));
      hn::StoreU(top, d, y + rows[i] + c);
    }
  });
}

void sum(const Byte* x, Int rows, Int pitch, Int columns, int32_t zero, float scale, float* y) {
  const auto start = static_cast<int32_t>(-rows * zero);
  if (pitch == 1) {
    int32_t total = start;
    for (Int i = 0; i < rows; ++i) total += x[i];
    *y = static_cast<float>(total) * scale;
    return;
  }
  for_each_piece<float>(columns, [&](auto d, Int c) FALTUNG_INLINE {
    auto total = hn::Set(hn::RebindToSigned<decltype(d)>(), start);
#pragma GCC unroll 4
    for (Int i = 0; i < rows; ++i) total = hn::Add(total, load_codes(d, x + i * pitch + c));
    hn::StoreU(hn::Mul(hn::ConvertTo(d, total), hn::Set(d, scale)), d, y + c);
  });
}

void flip_sign(Byte* x, Int count) {
  for (Int i = 0; i < count; ++i) x[i] ^= 128U;
}

Excess* limit_pairs(const Byte* x, Byte* y, Int count, Int at, Excess* list) {
  const auto one_group = [&](Int i) FALTUNG_INLINE {
    std::array<Byte, 4> kept{};
    hwy::CopyBytes<4>(x + i, kept.data());
    std::array<Byte, 4> excess{};
    for (const int k : {1, 3}) {
      excess[k] = static_cast<Byte>(std::max(kept[k - 1] + kept[k] - 255, 0));
      kept[k] -= excess[k];
    }
    hwy::CopyBytes<4>(kept.data(), y + i);
    *list = {static_cast<int32_t>(at + i), std::bit_cast<int32_t>(excess)};
    list += list->bytes != 0 ? 1 : 0;
  };
  Int i = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const hn::ScalableTag<Byte> d;
  const hn::ScalableTag<std::uint16_t> pairs;
  const hn::ScalableTag<int32_t> groups;
  for (; i + kLanes<Byte> <= count; i += kLanes<Byte>) {
    const auto v = hn::LoadU(d, x + i);
    const auto room = hn::Not(hn::BitCast(d, hn::ShiftLeft<8>(hn::BitCast(pairs, v))));
    const auto kept = hn::Min(v, room);
    hn::StoreU(kept, d, y + i);
    const auto excess = hn::BitCast(groups, hn::Sub(v, kept));
    const auto is_zero = hn::Eq(excess, hn::Zero(groups));
    if (HWY_LIKELY(hn::AllTrue(groups, is_zero))) continue;
    int32_t lanes[kLanes<int32_t>];
    hn::StoreU(excess, groups, lanes);
    std::uint64_t places = 0;
    hn::StoreMaskBits(groups, hn::Not(is_zero), reinterpret_cast<Byte*>(&places));
    for (; places != 0; places &= places - 1) {
      const Int k = std::countr_zero(places);
      *list++ = {static_cast<int32_t>(at + i + 4 * k), lanes[k]};
    }
  }
#endif
  for (; i < count; i += 4) one_group(i);
  return list;
}

void widen(const Byte* x, Byte zero, std::int16_t* y, Int count) {
  for_each_piece<std::int16_t>(count, [&](auto d, Int i) FALTUNG_INLINE {
    const auto wide = hn::PromoteTo(d, hn::LoadU(hn::Rebind<Byte, decltype(d)>(), x + i));
    hn::StoreU(hn::Sub(wide, hn::Set(d, zero)), d, y + i);
  });
}

void widen_pairs(const Byte* const* pixels, Int count, Int first, Int channels, const Byte* zeros,
                 std::int16_t* y, Int pitch) {
  for_each_piece<float>(channels, [&](auto d, Int c) FALTUNG_INLINE {
    const Int at = first + c;
#if HWY_TARGET == HWY_SCALAR
    for (Int i = 0; i < 2 * count; ++i)
      y[i / 2 * pitch + 2 * c + i % 2] = pixels[i][at] - zeros[at];
    (void)d;
#else
    const hn::Repartition<std::int16_t, decltype(d)> words;
    const auto pair = [&](const Byte* a, const Byte* b) FALTUNG_INLINE {
#if HWY_TARGET == HWY_AVX2
      if constexpr (hn::MaxLanes(decltype(d)()) == 8) {
        const auto eight = [&](const Byte* from) FALTUNG_INLINE {
          return _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from + at));
        };
        return hn::Vec256<std::int16_t>{_mm256_cvtepu8_epi16(_mm_unpacklo_epi8(eight(a), eight(b)))};
      } else
#endif
        return hn::BitCast(words,
                           hn::Or(load_codes(d, a + at), hn::ShiftLeft<16>(load_codes(d, b + at))));
    };
    const auto zero = pair(zeros, zeros);
    for (Int i = 0; i < count; ++i)
      hn::StoreU(hn::Sub(pair(pixels[2 * i], pixels[2 * i + 1]), zero), words, y + i * pitch + 2 * c);
#endif
  });
}

void copy(const Byte* from, Int from_pitch, Byte* to, Int to_pitch, Int rows, Int columns) {
  // A few rows at a time, so that their cache lines are still there for the next piece.
  constexpr Int kRows = 16;
  for (Int first = 0; first < rows; first += kRows) {
    const Int end = std::min(rows, first + kRows);
    for_each_piece<Byte>(columns, [&](auto d, Int j) FALTUNG_INLINE {
      for (Int i = first; i < end; ++i)
        hn::StoreU(hn::LoadU(d, from + i * from_pitch + j), d, to + i * to_pitch + j);
    });
  }
}

void transpose(const Byte* from, Int from_pitch, Byte* to, Int to_pitch, Int rows, Int columns) {
  Int whole_rows = 0;
  Int whole_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<Byte> d;
  whole_columns = columns / 16 * 16;
  whole_rows = rows == 3 && to_pitch == 3 ? 3 : rows / 16 * 16;
  // Three rows are the colours of a picture.
  for (Int j = 0; j < whole_columns && whole_rows == 3; j += 16) {
    hn::StoreInterleaved3(hn::LoadU(d, from + j), hn::LoadU(d, from + from_pitch + j),
                          hn::LoadU(d, from + 2 * from_pitch + j), d, to + 3 * j);
  }
  for (Int i = 0; i + 16 <= whole_rows; i += 16) {
    for (Int j = 0; j < whole_columns; j += 16) {
      // Four perfect shuffles of 16 rows transpose them.
      std::array<hn::Vec<decltype(d)>, 16> block{}, shuffled{};
      for (int k = 0; k < 16; ++k) block[k] = hn::LoadU(d, from + (i + k) * from_pitch + j);
      for (int round = 0; round < 4; ++round, block = shuffled) {
        for (std::size_t k = 0; k < 8; ++k) {
          shuffled[2 * k] = hn::InterleaveLower(d, block[k], block[k + 8]);
          shuffled[2 * k + 1] = hn::InterleaveUpper(d, block[k], block[k + 8]);
        }
      }
      for (int k = 0; k < 16; ++k) hn::StoreU(block[k], d, to + (j + k) * to_pitch + i);
    }
  }
#endif
  for (Int i = 0; i < rows; ++i) {
    for (Int j = i < whole_rows ? whole_columns : 0; j < columns; ++j)
      to[j * to_pitch + i] = from[i * from_pitch + j];
  }
}

ByteLoops all_byte_loops() {
  return {requantize, quantize,    dequantize, lookup,      combine, maximum,  sum,
          flip_sign,  limit_pairs, widen,      widen_pairs, copy,    transpose};
}

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(all_byte_loops);

ByteLoops byte_loops() { return HWY_DYNAMIC_DISPATCH(all_byte_loops)(); }

}  // namespace faltung::simd
#endif
