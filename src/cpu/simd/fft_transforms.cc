// The FFT as a tile transform, with channels in the lanes.
//
// A tile is a polynomial, and the transform splits it into remainders: one modulo x^2k - r^2 gives
// two modulo x^k - r and x^k + r. Node j of that tree has the root r = roots[j] and the children 2j
// and 2j + 1. The order of the results does not matter, so nothing is bit-reversed.
//
// A column is taken modulo x^n - 1, which is node 0. A row is taken modulo x^n + 1: wrapped outputs
// are dropped, whatever their sign. Its remainder at node 2, modulo x^(n/2) - i, is its left half
// plus i times its right half, and the other remainder is the conjugate. So a real tile is a
// complex one of half the width, with no special cases.
//
// Each complex product is three real ones (Gauss), which are then positions like Winograd's.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "cpu/simd/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/fft_transforms.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
/// The floats of a complex vector in the work area.
constexpr Int kPoint = 2 * kLanes<float>;

struct Complex {
  V re, im;
};

HWY_INLINE Complex load_point(const float* point) {
  return {hn::Load(D(), point), hn::Load(D(), point + kLanes<float>)};
}
HWY_INLINE void store_point(Complex z, float* point) {
  hn::Store(z.re, D(), point);
  hn::Store(z.im, D(), point + kLanes<float>);
}
HWY_INLINE Complex root(const float* roots, Int node) {
  return {hn::Set(D(), roots[2 * node]), hn::Set(D(), roots[2 * node + 1])};
}

/// (a, b) becomes (a + r b, a - r b); or the reverse, times 2.
template <bool Inverse>
HWY_INLINE void butterfly(Complex& a, Complex& b, Complex r) {
  Complex t = Inverse ? Complex{hn::Sub(a.re, b.re), hn::Sub(a.im, b.im)} : b;
  if constexpr (Inverse) {
    a = {hn::Add(a.re, b.re), hn::Add(a.im, b.im)};
    b = {hn::MulAdd(t.re, r.re, hn::Mul(t.im, r.im)),
         hn::NegMulAdd(t.re, r.im, hn::Mul(t.im, r.re))};
  } else {
    t = {hn::NegMulAdd(t.im, r.im, hn::Mul(t.re, r.re)),
         hn::MulAdd(t.re, r.im, hn::Mul(t.im, r.re))};
    b = {hn::Sub(a.re, t.re), hn::Sub(a.im, t.im)};
    a = {hn::Add(a.re, t.re), hn::Add(a.im, t.im)};
  }
}

/// One level of the tree, between the halves of `size` floats.
template <bool Inverse>
HWY_INLINE void split_in_two(float* z, Int size, const float* roots, Int node) {
  const Complex r = root(roots, node);
  for (float* p = z; p != z + size / 2; p += kPoint) {
    Complex a = load_point(p);
    Complex b = load_point(p + size / 2);
    butterfly<Inverse>(a, b, r);
    store_point(a, p);
    store_point(b, p + size / 2);
  }
}

/// Two levels at once, which halves the loads and stores.
template <bool Inverse>
HWY_INLINE void split_in_four(float* z, Int size, const float* roots, Int node) {
  const Int quarter = size / 4;
  const Complex r = root(roots, node);
  const Complex left = root(roots, 2 * node);
  const Complex right = root(roots, 2 * node + 1);
  for (float* p = z; p != z + quarter; p += kPoint) {
    Complex v[4] = {load_point(p), load_point(p + quarter), load_point(p + 2 * quarter),
                    load_point(p + 3 * quarter)};
    const auto parent = [&]() FALTUNG_INLINE {
      butterfly<Inverse>(v[0], v[2], r);
      butterfly<Inverse>(v[1], v[3], r);
    };
    if constexpr (!Inverse) parent();
    butterfly<Inverse>(v[0], v[1], left);
    butterfly<Inverse>(v[2], v[3], right);
    if constexpr (Inverse) parent();
    for (int i = 0; i < 4; ++i) store_point(v[i], p + i * quarter);
  }
}

/// Transforms `size` floats as `length` equal items, from a node down. It goes depth first, so the
/// lower levels run in L1.
template <bool Inverse>
void transform(float* z, Int size, Int length, const float* roots, Int node) {
  if (length == 1) return;
  const Int ways = std::countr_zero(static_cast<std::uint64_t>(length)) % 2 == 0 ? 4 : 2;
  const Int part = ways == 4 ? size / 4 : size / 2;
  const Int rest = ways == 4 ? length / 4 : length / 2;
  const auto children = [&]() FALTUNG_INLINE {
    for (Int i = 0; i < ways && rest > 1; ++i) {
      if (rest == 4) {
        split_in_four<Inverse>(z + i * part, part, roots, ways * node + i);
      } else {
        transform<Inverse>(z + i * part, part, rest, roots, ways * node + i);
      }
    }
  };
  if constexpr (Inverse) children();
  if (ways == 4) {
    split_in_four<Inverse>(z, size, roots, node);
  } else {
    split_in_two<Inverse>(z, size, roots, node);
  }
  if constexpr (!Inverse) children();
}

/// Where column j lies in a row of `half` complex points.
HWY_INLINE Int column_at(Int j, Int half) {
  return j < half ? j * kPoint : (j - half) * kPoint + kLanes<float>;
}

/// From the tile's corner of `Extent`, with zeros beyond. A filter is conjugated, which makes the
/// product a correlation, and takes the scale of the inverse.
template <auto Extent>
void forward(const TileShape& shape, const float* const* pixels, Int offset, Int channels,
             float* transformed, Int pitch) {
  const auto [rows, columns] = shape.*Extent;
  const Int height = shape.inputs[0];
  const Int half = shape.inputs[1] / 2;
  const Int row_size = half * kPoint;
  const float scale = 1.0F / static_cast<float>(height * half);
  for (Int c = 0; c < channels; c += kLanes<float>) {
    const Int lanes = std::min(kLanes<float>, channels - c);
    if (columns < 2 * half || rows < height || lanes < kLanes<float>)
      std::fill_n(shape.work, height * row_size, 0.0F);
    for (Int i = 0; i < rows; ++i) {
      float* row = shape.work + i * row_size;
      for (Int j = 0; j < columns; ++j) {
        const float* pixel = pixels[i * columns + j] + offset + c;
        float* to = row + column_at(j, half);
        for_each_vector<float>(lanes, [&](auto tag, Int k) FALTUNG_INLINE {
          store(load(tag, pixel + k), tag, to + k);
        });
      }
      transform<false>(row, row_size, half, shape.roots, 2);
    }
    transform<false>(shape.work, height * row_size, height, shape.roots, 0);
    for_each_vector<float>(lanes, [&](auto tag, Int k) FALTUNG_INLINE {
      float* to = transformed + c + k;
      for (const float* z = shape.work + k; z < shape.work + height * row_size; z += kPoint) {
        auto re = load(tag, z);
        auto im = load(tag, z + kLanes<float>);
        if constexpr (Extent == &TileShape::inputs) {
          store(hn::Add(re, im), tag, to);
          store(im, tag, to + pitch);
          store(re, tag, to + 2 * pitch);
        } else {
          re = hn::Mul(re, hn::Set(tag, scale));
          im = hn::Mul(im, hn::Set(tag, scale));
          store(re, tag, to);
          store(hn::Sub(im, re), tag, to + pitch);
          store(hn::Add(im, re), tag, to + 2 * pitch);
        }
        to += 3 * pitch;
      }
    });
  }
}

/// To the tile's corner of `Extent`.
template <auto Extent>
void backward(const TileShape& shape, const float* transformed, Int pitch, Int channels,
              const Output<float>& output) {
  const Output<float> y = output;
  const auto [rows, columns] = shape.*Extent;
  const Int height = shape.inputs[0];
  const Int half = shape.inputs[1] / 2;
  const Int row_size = half * kPoint;
  for (Int c = 0; c < channels; c += kLanes<float>) {
    const Int lanes = std::min(kLanes<float>, channels - c);
    if (lanes < kLanes<float>) std::fill_n(shape.work, height * row_size, 0.0F);
    for_each_vector<float>(lanes, [&](auto tag, Int k) FALTUNG_INLINE {
      const float* from = transformed + c + k;
      for (float* z = shape.work + k; z < shape.work + height * row_size; z += kPoint) {
        const auto shared = load(tag, from);
        store(hn::Add(shared, load(tag, from + pitch)), tag, z);
        store(hn::Sub(shared, load(tag, from + 2 * pitch)), tag, z + kLanes<float>);
        from += 3 * pitch;
      }
    });
    transform<true>(shape.work, height * row_size, height, shape.roots, 0);
    for (Int i = 0; i < rows && y.rows[i * columns] >= 0; ++i) {
      float* row = shape.work + i * row_size;
      transform<true>(row, row_size, half, shape.roots, 2);
      for_each_vector<float>(lanes, [&](auto tag, Int k) FALTUNG_INLINE {
        for (Int j = 0; j < columns && y.rows[i * columns + j] >= 0; ++j)
          finish(tag, load(tag, row + column_at(j, half) + k), y, y.rows[i * columns + j], c + k);
      });
    }
  }
}

Transforms fft_transforms() {
  return {.input = forward<&TileShape::inputs>,
          .weights = forward<&TileShape::taps>,
          .output_grad = forward<&TileShape::outputs>,
          .output = backward<&TileShape::outputs>,
          .weights_grad = backward<&TileShape::taps>};
}

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(fft_transforms);
Transforms fft() { return HWY_DYNAMIC_DISPATCH(fft_transforms)(); }

std::vector<float> fft_roots(const std::array<Int, 2>& inputs) {
  // The children's roots are the square roots of r and of -r.
  std::vector<double> angles(std::max(inputs[0], inputs[1]));
  std::vector<float> roots;
  for (std::size_t node = 0; node < angles.size(); ++node) {
    angles[node] = (angles[node / 2] + (node % 2 == 1 ? std::numbers::pi : 0)) / 2;
    roots.push_back(static_cast<float>(std::cos(angles[node])));
    roots.push_back(static_cast<float>(std::sin(angles[node])));
  }
  return roots;
}

}  // namespace faltung::simd
#endif
