// Winograd's transforms in integers, whose arithmetic wraps.
//
// F(4, 3) evaluates at 0, 1, -1, 2, -1/2 and infinity. The usual points, with -2 for -1/2, give
// denominators of 24, and results that carry a factor of 576 = 64 x 9. These give 30, and so
// 900 = 4 x 225. An odd factor can be divided out modulo 2^32, so only two bits of range are lost.
// Transformed inputs stay within 100 x 255, and weights within 225 x 128, so both fit int16.
#include "cpu/simd/integer_gemm.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/integer_winograd.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

template <class V>
HWY_INLINE V twice(V v) {
  return v + v;
}
template <class V>
HWY_INLINE V thrice(V v) {
  return v + v + v;
}

/// B' d.
template <class V>
HWY_INLINE std::array<V, 4> forward(const std::array<V, 4>& d) {
  return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
}
template <class V>
HWY_INLINE std::array<V, 6> forward(const std::array<V, 6>& d) {
  const V odd = d[3] - d[1];
  const V even = d[4] - d[2];
  return {twice(d[0] - d[2] + even) - thrice(odd),
          twice(even + odd) - thrice(d[2] + d[3]),
          twice(even - odd) + thrice(d[2] - d[3]),
          twice(even) + odd,
          even - twice(odd),
          twice(d[5] - d[3] - odd) - thrice(even)};
}

/// A' m.
template <class V>
HWY_INLINE std::array<V, 2> backward(const std::array<V, 4>& m) {
  return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
}
template <class V>
HWY_INLINE std::array<V, 4> backward(const std::array<V, 6>& m) {
  const V sum = m[1] + m[2];
  const V difference = m[1] - m[2];
  return {m[0] + sum + m[3] + hn::ShiftLeft<3>(m[4]), difference + twice(m[3] - twice(m[4])),
          sum + twice(twice(m[3]) + m[4]), difference + hn::ShiftLeft<3>(m[3]) - m[4] + m[5]};
}

template <int M>
void transform_input(const std::int16_t* x, Int row_pitch, Int channels, std::int16_t* to,
                     Int pitch) {
  constexpr int kSide = M + 2;
  const auto* from = reinterpret_cast<const std::uint16_t*>(x);
  auto* positions = reinterpret_cast<std::uint16_t*>(to);
  for_each_piece<std::uint16_t>(channels, [&](auto d, Int c) FALTUNG_INLINE {
    using Line = std::array<hn::Vec<decltype(d)>, kSide>;
    Line line{};
    std::array<Line, kSide> rows{};
    for (int i = 0; i < kSide; ++i) {
      for (int j = 0; j < kSide; ++j)
        line[j] = hn::LoadU(d, from + i * row_pitch + j * channels + c);
      rows[i] = forward(line);
    }
    for (int j = 0; j < kSide; ++j) {
      for (int i = 0; i < kSide; ++i) line[i] = rows[i][j];
      const Line column = forward(line);
      for (int i = 0; i < kSide; ++i)
        hn::StoreU(column[i], d, positions + (i * kSide + j) * pitch + c);
    }
  });
}

template <int M>
void transform_output(const std::int32_t* from, Int pitch, Int columns, std::int32_t* sums,
                      Int row_pitch) {
  constexpr int kSide = M + 2;
  constexpr std::uint32_t kInverseOf225 = 0x87654321;
  static_assert(kInverseOf225 * 225 == 1);
  const hn::ScalableTag<std::uint32_t> d;
  const hn::ScalableTag<std::int32_t> with_sign;
  using V = hn::Vec<decltype(d)>;
  for (Int c = 0; c < columns; c += kLanes<std::int32_t>) {
    std::array<V, kSide> line{};
    std::array<std::array<V, M>, kSide> rows{};
    for (int i = 0; i < kSide; ++i) {
      for (int j = 0; j < kSide; ++j)
        line[j] = hn::BitCast(d, hn::LoadU(with_sign, from + (i * kSide + j) * pitch + c));
      rows[i] = backward(line);
    }
    for (int j = 0; j < M; ++j) {
      for (int i = 0; i < kSide; ++i) line[i] = rows[i][j];
      const std::array<V, M> column = backward(line);
      for (int i = 0; i < M; ++i) {
        const V four_times = M == 4 ? column[i] * hn::Set(d, kInverseOf225) : column[i];
        hn::StoreU(hn::ShiftRight<2>(hn::BitCast(with_sign, four_times)), with_sign,
                   sums + i * row_pitch + j * columns + c);
      }
    }
  }
}

IntegerWinograd integer_transforms(Int m) {
  if (m == 2)
    return {{{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}, transform_input<2>, transform_output<2>};
  return {{{15, 0, 0}, {-5, -5, -5}, {5, -5, 5}, {1, 2, 4}, {-4, 2, -1}, {0, 0, 15}},
          transform_input<4>,
          transform_output<4>};
}

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(integer_transforms);

IntegerWinograd integer_winograd(Int m) { return HWY_DYNAMIC_DISPATCH(integer_transforms)(m); }

}  // namespace faltung::simd
#endif
