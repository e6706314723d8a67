// The IntegerGemmConfigs, and their micro-kernel.
#include "cpu/simd/integer_gemm.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/integer_gemm.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/dot-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

constexpr Int kSums = kLanes<std::int32_t>;
// 6 rows x 2 vectors = 12 sums, which leaves 4 of 16 registers for operands and a product. With 32
// registers, 6 x 4 = 24.
constexpr int kTileRows = 6;
constexpr int kPanelVectors = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;

constexpr int kUsualVectors = std::min<int>(64 / kSums, 8);

/// One panel's part of a product.
struct PanelWork {
  const IntegerGemm& g;
  const std::byte* b;
  Int column;
  /// What to fetch next, and the bytes to move on by for each group of terms.
  const std::byte* ahead;
  Int ahead_step;
};

template <class A, class B, Sums (*Dot)(Sums, Sums, Sums)>
class Family {
  static constexpr Int kVectorOfB = kSums * (4 / sizeof(A)) * sizeof(B);

 public:
  static IntegerGemmConfig config(const char* name, double cost) {
    IntegerGemmConfig result{{kSums, kTileRows, kPanelVectors * kSums},
                             name,
                             dtype_of<A>(),
                             dtype_of<B>(),
                             cost,
                             multiply<false>};
    if constexpr (sizeof(B) == 2) result.depthwise = multiply<true>;
    return result;
  }

 private:
  /// Weights that are stored narrower than A take half the memory, and are widened here.
  HWY_INLINE static Sums load_b(const std::byte* from) {
    const hn::ScalableTag<std::int32_t> d;
    if constexpr (sizeof(A) == sizeof(B)) {
      return hn::LoadU(d, reinterpret_cast<const std::int32_t*>(from));
    } else {
      const auto* weights = reinterpret_cast<const std::int8_t*>(from);
#if HWY_TARGET == HWY_SCALAR
      return hn::Set(d, weights[1] * 65536 + static_cast<std::uint16_t>(weights[0]));
#else
      const hn::ScalableTag<std::int16_t> words;
      const hn::Rebind<std::int8_t, decltype(words)> bytes;
      return hn::BitCast(d, hn::PromoteTo(words, hn::LoadU(bytes, weights)));
#endif
    }
  }

  /// Adds the products of the groups `at` bytes into each row of A.
  template <bool Depthwise, int Rows, int Vectors>
  HWY_INLINE static void add_groups(Sums (&sums)[Rows][Vectors], const std::byte* const (&a)[Rows],
                                    Int at, const std::byte*& b) {
    const hn::ScalableTag<std::int32_t> d;
    Sums weights[Vectors];
    for (int j = 0; j < Vectors; ++j) weights[j] = load_b(b + j * kVectorOfB);
    b += Vectors * kVectorOfB;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      std::int32_t group = 0;
      if constexpr (!Depthwise) hwy::CopyBytes<4>(a[i] + at, &group);
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j) {
        const auto* own = reinterpret_cast<const std::int32_t*>(a[i] + at) + j * kSums;
        sums[i][j] = Dot(sums[i][j], Depthwise ? hn::LoadU(d, own) : hn::Set(d, group), weights[j]);
      }
    }
  }

  /// As many tiles of this height as fit from `row` on. Returns the row after them.
  template <bool Depthwise, int Rows, int Vectors>
  HWY_NOINLINE static Int multiply_tiles(PanelWork& work, Int row) {
    const hn::ScalableTag<std::int32_t> d;
    const IntegerGemm g = work.g;
    const Int column = work.column;
    const Int ahead_step = work.ahead_step;
    const std::byte* ahead = work.ahead;
    for (; row + Rows <= g.row_count; row += Rows) {
      Sums sums[Rows][Vectors];
      const std::byte* a[Rows];
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        a[i] = g.a + g.rows[row + i] + (Depthwise ? 4 * column : 0);
        for (int j = 0; j < Vectors; ++j) {
          sums[i][j] = Depthwise || g.start == nullptr ? hn::Zero(d)
                                                       : hn::LoadU(d, g.start + column + j * kSums);
        }
      }
      const std::byte* b = work.b;
      for (const Int* shift = g.shifts; shift != g.shifts + g.segments; ++shift) {
        Int at = *shift;
        if (Depthwise || g.depth % 2 != 0)
          add_groups<Depthwise>(sums, a, std::exchange(at, at + 4), b);
        if constexpr (!Depthwise) {
          for (const Int end = *shift + 4 * g.depth; at != end; at += 8) {
            __builtin_prefetch(ahead, 0, 2);
            ahead += 2 * ahead_step;
            add_groups<false>(sums, a, at, b);
            add_groups<false>(sums, a, at + 4, b);
          }
        }
      }
      std::int32_t* to = g.sums + row * g.pitch + column;
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i, to += g.pitch) {
        for (int j = 0; j < Vectors; ++j) hn::StoreU(sums[i][j], d, to + j * kSums);
      }
    }
    work.ahead = ahead;
    return row;
  }

  /// For as many columns from `column` on as the vectors hold. They are whole panels, or one.
  template <int Vectors>
  HWY_NOINLINE static void add_extras(const IntegerGemm& g, Int column) {
    const hn::ScalableTag<std::int32_t> d;
    constexpr int kWidth = std::min(Vectors, kPanelVectors);
    const Int panel_bytes = g.segments * g.depth * kPanelVectors * kVectorOfB;
    const std::byte* const first = g.b + column / (kPanelVectors * kSums) * panel_bytes;
    std::int32_t* const all_sums = g.sums + column;
    const Int pitch = g.pitch;
    for (const ExtraGroup extra : g.extras) {
      std::int32_t* sums = all_sums + extra.row * pitch;
      const std::byte* b = first + Int{extra.group} * kWidth * kVectorOfB;
      const Sums bytes = hn::Set(d, extra.bytes);
      for (int j = 0; j < Vectors; ++j, sums += kSums) {
        const Sums weights = load_b(b + j / kWidth * panel_bytes + j % kWidth * kVectorOfB);
        hn::StoreU(Dot(hn::LoadU(d, sums), bytes, weights), d, sums);
      }
    }
  }

  /// Whether one pass over the extra groups serves all the columns, as it mostly does.
  static bool has_usual_width(const IntegerGemm& g) { return g.columns == kUsualVectors * kSums; }

  template <bool Depthwise, int Vectors = kPanelVectors>
  HWY_INLINE static void multiply_panel(PanelWork& work) {
    if constexpr (Vectors > 1) {
      if (work.g.columns - work.column < Vectors * kSums)
        return multiply_panel<Depthwise, Vectors - 1>(work);
    }
    Int row = multiply_tiles<Depthwise, kTileRows, Vectors>(work, 0);
    if (row + 4 <= work.g.row_count) row = multiply_tiles<Depthwise, 4, Vectors>(work, row);
    if (row < work.g.row_count) multiply_tiles<Depthwise, 1, Vectors>(work, row);
    if constexpr (std::is_same_v<A, std::uint8_t>) {
      if (!work.g.extras.empty() && !has_usual_width(work.g))
        add_extras<Vectors>(work.g, work.column);
    }
  }

  template <bool Depthwise>
  static void multiply(const IntegerGemm& g) {
    constexpr Int kPanel = kPanelVectors * kSums;
    const Int groups = g.segments * g.depth;
    const Int steps = groups * ceil_div(g.row_count, kTileRows) * ceil_div(g.columns, kPanel);
    // One fetch for every two groups brings at most a cache line.
    const Int step = g.ahead_bytes > 0 ? std::min<Int>(ceil_div(g.ahead_bytes, steps), 32) : 0;
    PanelWork work{g, g.b, 0, g.ahead != nullptr ? g.ahead : g.b, step};
    for (; work.column < g.columns; work.column += kPanel) {
      multiply_panel<Depthwise>(work);
      work.b += groups * kPanelVectors * kVectorOfB;
    }
    if constexpr (std::is_same_v<A, std::uint8_t>) {
      if (has_usual_width(g)) add_extras<kUsualVectors>(g, 0);
    }
  }
};

std::vector<IntegerGemmConfig> integer_configs() {
  using std::int16_t, std::int8_t, std::uint8_t;
  // A multiplication and an addition, which share the CPU's three or four vector units.
  constexpr double kTwoInstructions = HWY_TARGET == HWY_NEON ? 4 : 1.33;
  constexpr double kTwin = 100;
  std::vector<IntegerGemmConfig> all = {
      Family<int16_t, int8_t, dot_words>::config("int16 by int8", kTwoInstructions),
      Family<int16_t, int16_t, dot_words>::config("int16", kTwoInstructions),
      Family<uint8_t, int8_t, plain_dot<uint8_t>>::config("uint8, plain", kTwin),
      Family<int8_t, int8_t, plain_dot<int8_t>>::config("int8, plain", kTwin)};
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  all.push_back(Family<uint8_t, int8_t, dot_limited_pairs>::config("uint8, limited pairs", 2.1));
  all.back().needs_limited_pairs = true;
  static const bool vnni = has_vnni();
  if (vnni) {
    all.push_back(Family<uint8_t, int8_t, vnni_bytes>::config("uint8, VNNI", 1));
    all.push_back(Family<int16_t, int16_t, vnni_words>::config("int16, VNNI", 1));
  }
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  if (has_sdot()) all.push_back(Family<int8_t, int8_t, sdot_bytes>::config("int8, SDOT", 1));
#endif
  return all;
}

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(integer_configs);

std::vector<IntegerGemmConfig> integer_gemm_configs() {
  return HWY_DYNAMIC_DISPATCH(integer_configs)();
}

}  // namespace faltung::simd
#endif
