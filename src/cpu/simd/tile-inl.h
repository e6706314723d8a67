// The GEMM micro-kernel, which every convolution and matrix product uses.
#if defined(FALTUNG_SIMD_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FALTUNG_SIMD_TILE_INL_H
#undef FALTUNG_SIMD_TILE_INL_H
#else
#define FALTUNG_SIMD_TILE_INL_H
#endif

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {

// Rows of B per block. The block stays in L1 or close by while every tile of rows passes over it,
// and summing a block at a time keeps the rounding error of a long product small.
constexpr Int kBlockDepth = 384;

/// The instruction at the heart of a micro-kernel.
struct MultiplyAdd {
  template <class V>
  HWY_INLINE static V add(V sums, V a, V b) {
    return hn::MulAdd(a, b, sums);
  }
};

/// A source of rows of B: one block of a panel, which is read from start to end.
template <class T, class B, class Instruction = MultiplyAdd>
struct Packed {
  using Product = Instruction;
  const B* next;
  const T* scales;
  /// Weights come from memory far more slowly than one tile consumes them. So the tiles take turns
  /// to fetch the next block, this many bytes for each row of B.
  const char* ahead;
  Int ahead_step;

  HWY_INLINE void fetch_ahead(Int rows) {
    __builtin_prefetch(ahead, 0, 2);
    ahead += rows * ahead_step;
  }
  template <int Vectors, class D>
  HWY_INLINE void load_row(D d, hn::Vec<D>* row) {
    for (int j = 0; j < Vectors; ++j) {
      if constexpr (std::is_same_v<B, Half>) {
        const auto* bits = reinterpret_cast<const hwy::float16_t*>(next + j * kLanes<T>);
        row[j] = hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>(), bits));
      } else {
        row[j] = hn::LoadU(d, reinterpret_cast<const T*>(next) + j * kLanes<T>);
      }
    }
    next += Vectors * kLanes<T>;
  }
  HWY_INLINE const B* after(Int rows, int vectors) const {
    return next + rows * vectors * kLanes<T>;
  }
  template <class D>
  HWY_INLINE hn::Vec<D> adjust(D d, hn::Vec<D> sum, int /*row*/, int vector) const {
    return std::is_same_v<B, Half> ? hn::Mul(sum, hn::LoadU(d, scales + vector * kLanes<T>)) : sum;
  }
};

/// A tile of rows of A, and of C.
template <class A, class C = A>
struct Tile {
  const A* const* a;
  const Int* shifts;
  Int a_pitch, a_offset, a_step, segments, depth;
  Int columns;
  Output<C> c;
  /// The sums of the blocks before this one, in whole vectors. Null for the first.
  const C* earlier = nullptr;
  Int earlier_pitch = 0;
};

/// Stores a row that may end within a vector.
template <class T>
HWY_NOINLINE void finish_row(const T* values, Int columns, const Output<T>& c, Int row) {
  const auto finish_at = [&](auto d, Int j)
                             FALTUNG_INLINE { finish(d, load(d, values + j), c, row, j); };
#if HWY_TARGET <= HWY_AVX2
  const Int whole = columns / kLanes<T> * kLanes<T>;
  for (Int j = 0; j < whole; j += kLanes<T>) finish_at(hn::ScalableTag<T>(), j);
  if (whole < columns) finish_at(Tail<T>::of(columns - whole), whole);
#else
  for_each_vector<T>(columns, finish_at);
#endif
}

/// Adds one segment's products to the sums.
template <bool Unrolled, int Rows, int Vectors, class D, class A, class Source>
HWY_INLINE void multiply_segment(D d, hn::Vec<D> (&sums)[Rows][Vectors], const A* const* rows,
                                 Int k, Int step, Int depth, Source& b) {
  const A* a[Rows];
  for (int i = 0; i < Rows; ++i) a[i] = rows[i];
  const auto term = [&](Int at) FALTUNG_INLINE {
    hn::Vec<D> row[Vectors];
    b.template load_row<Vectors>(d, row);
    for (int i = 0; i < Rows; ++i) {
      hn::TFromD<D> element;
      hwy::CopyBytes<sizeof(A)>(a[i] + at, &element);
      const auto value = hn::Set(d, element);
      for (int j = 0; j < Vectors; ++j)
        sums[i][j] = Source::Product::add(sums[i][j], value, row[j]);
    }
  };
  const auto* const end = b.after(depth, Vectors);
  // The loop's own instructions cost nothing until a hyperthread competes for the decoder. GCC
  // spills sums if there are more than two terms in it.
  if constexpr (Unrolled) {
    const auto* const pairs = b.after(depth & ~Int{1}, Vectors);
    for (; b.next != pairs; k += step) {
      b.fetch_ahead(2);
      term(k);
      term(k += step);
    }
  }
  for (; b.next != end; k += step) {
    b.fetch_ahead(1);
    term(k);
  }
}

/// A Plain tile has one segment, whose elements lie side by side.
template <bool Plain, bool Unrolled, int Rows, int Vectors, class A, class T, class Source>
HWY_INLINE void multiply_tile(const Tile<A, T>& tile, Int first, Source& b) {
  const hn::ScalableTag<T> d;
  constexpr Int kWidth = Vectors * kLanes<T>;
  const Output<T> c{tile.c.data, tile.c.rows + first, tile.c.epilogue};
  // The rows of a tile lie too far apart for the hardware to foresee.
  const auto prefetch = [&](const T* data) FALTUNG_INLINE {
    for (int i = 0; i < Rows; ++i) {
      for (Int j = 0; j < kWidth; j += 64 / sizeof(T)) __builtin_prefetch(data + c.rows[i] + j);
    }
  };
  prefetch(c.data);
  if (c.epilogue.addend != nullptr) prefetch(c.epilogue.addend);
  asm("" ::: "memory");  // reading the offsets again later is cheaper than spilling them

  hn::Vec<decltype(d)> sums[Rows][Vectors];
  for (auto& row : sums) {
    for (auto& sum : row) sum = hn::Zero(d);
  }
  const auto* const start = b.next;
  if constexpr (Plain) {
    multiply_segment<true>(d, sums, tile.a + first, tile.a_offset, 1, tile.depth, b);
  } else {
    for (Int segment = 0; segment < tile.segments; ++segment) {
      const Int k = tile.a_offset + (tile.shifts != nullptr ? tile.shifts[segment] : 0);
      multiply_segment<Unrolled>(d, sums, tile.a + segment * tile.a_pitch + first, k, tile.a_step,
                                 tile.depth, b);
    }
  }
  b.next = start;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    for (int j = 0; j < Vectors; ++j) sums[i][j] = b.adjust(d, sums[i][j], i, j);
  }
  if (tile.earlier != nullptr) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const T* earlier = tile.earlier + (first + i) * tile.earlier_pitch;
      for (int j = 0; j < Vectors; ++j)
        sums[i][j] = hn::Add(sums[i][j], hn::LoadU(d, earlier + j * kLanes<T>));
    }
  }

  if (tile.columns == kWidth) {
    finish_all(d, sums, Output<T>{tile.c.data, c.rows, tile.c.epilogue}, 0);
    return;
  }
  T spilled[Rows][kWidth];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    for (int j = 0; j < Vectors; ++j) hn::StoreU(sums[i][j], d, spilled[i] + j * kLanes<T>);
  }
  for (int i = 0; i < Rows; ++i) finish_row(spilled[i], tile.columns, tile.c, c.rows[i]);
}

/// The tiles from row `first` to `end`. A Hot kernel is faster, and three times the code.
template <class A, class T, class Source, int Rows, int Vectors, bool Hot = false>
HWY_NOINLINE void multiply_tiles(const Tile<A, T>& tile, Int first, Int end, const Source& source) {
  Source b = source;
  if constexpr (Hot) {
    if (tile.segments == 1 && tile.a_step == 1 && tile.shifts == nullptr) {
      for (; first < end; first += Rows) multiply_tile<true, true, Rows, Vectors>(tile, first, b);
    }
  }
  for (; first < end; first += Rows) multiply_tile<false, Hot, Rows, Vectors>(tile, first, b);
}

}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
