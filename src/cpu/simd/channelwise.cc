// Windows that do not mix channels: depthwise convolution, its weight gradient, and pooling.
// Channels are in the lanes, and neighbouring outputs share the pixels that they load.
#include "cpu/simd/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/channelwise.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

enum class Combine : std::uint8_t { weigh, sum, maximum };

/// Calls f(o, t, x) for the pixel x under each of Taps taps of each of Outputs outputs, and for one
/// output in the order of the taps. With a constant Stride, each pixel is loaded once.
template <int Outputs, int Taps, int Stride, class D, class T, class F>
HWY_INLINE void visit(D d, const T* const* pixels, Int stride, Int channel, const F& f) {
  if constexpr (Taps == 1) {
#pragma GCC unroll 8
    for (int o = 0; o < Outputs; ++o) f(o, 0, load(d, pixels[o * stride] + channel));
  } else {
#pragma GCC unroll 32
    for (int i = 0; i < (Outputs - 1) * Stride + Taps; ++i) {
      const auto x = load(d, pixels[i] + channel);
#pragma GCC unroll 8
      for (int t = 0; t < Taps; ++t) {
        if (i >= t && (i - t) % Stride == 0 && (i - t) / Stride < Outputs)
          f((i - t) / Stride, t, x);
      }
    }
  }
}

/// Calls f(d, outputs, corner, output, channel, weight) for every tile, where `weight` is the
/// offset of the channel's first weight. Without masks, the last channels go one by one.
template <class T, class F>
HWY_INLINE void for_each_tile(const Windows<T>& w, const F& f) {
  const Int whole = w.channels / kLanes<T> * kLanes<T>;
  const Int taps = std::ssize(w.runs) * w.run;
  Int output = 0;
  for (const Int start : w.starts) {
    const T* const* corner = w.pixels + start;
    const Int end = output + w.width;
    const auto tiles = [&](auto outputs) FALTUNG_INLINE {
      for (; output + outputs <= end; output += outputs, corner += outputs * w.stride) {
        for (Int c = 0; c < whole; c += kLanes<T>)
          f(hn::ScalableTag<T>(), outputs, corner, output, c, c * taps);
#if HWY_TARGET <= HWY_AVX2
        if (whole < w.channels)
          f(Tail<T>::of(w.channels - whole), outputs, corner, output, whole, whole * taps);
#endif
      }
    };
    // 7 sums, 7 weights and a pixel fit 16 registers.
    tiles(Constant<7>());
    if constexpr (kCurrentTarget) tiles(Constant<3>());
    tiles(Constant<1>());
#if HWY_TARGET > HWY_AVX2
    for (Int o = 0; o < w.width && whole < w.channels; ++o) {
      for (Int c = whole; c < w.channels; ++c) {
        f(hn::CappedTag<T, 1>(), Constant<1>(), w.pixels + start + o * w.stride, end - w.width + o,
          c, whole * taps + c - whole);
      }
    }
#endif
  }
}

template <Combine Kind, int Run, int Stride, class T>
HWY_NOINLINE void combine(const Windows<T> w, const T* weights, const Output<T> y) {
  for_each_tile(w, [&]<class D>(D d, auto outputs, const T* const* corner, Int output, Int c,
                                Int weight) FALTUNG_INLINE {
    hn::Vec<D> totals[outputs][1];
    for (auto& total : totals)
      total[0] = Kind == Combine::maximum ? hn::Neg(hn::Inf(d)) : hn::Zero(d);
    for (const Int run : w.runs) {
      hn::Vec<D> factors[Run];
      for (int t = 0; t < Run && Kind == Combine::weigh; ++t, weight += kLanes<T>)
        factors[t] = load(d, weights + weight);
      visit<outputs, Run, Stride>(d, corner + run, w.stride, c,
                                  [&](int o, int t, auto x) FALTUNG_INLINE {
                                    auto& total = totals[o][0];
                                    if constexpr (Kind == Combine::weigh)
                                      total = hn::MulAdd(x, factors[t], total);
                                    if constexpr (Kind == Combine::sum) total = hn::Add(x, total);
                                    if constexpr (Kind == Combine::maximum)
                                      total = maximum(x, total);
                                  });
    }
    // The taps' rows and the channels make too many streams for the hardware to foresee. Only the
    // last row is new.
    if constexpr (outputs > 3 && Run > 1) {
      const T* const* ahead = corner + w.runs.back() + outputs * Stride;
      for (int o = 0; o < outputs * Stride; ++o) __builtin_prefetch(ahead[o] + c, 0, 2);
    }
    finish_all(d, totals, Output<T>{y.data, y.rows + output, y.epilogue}, c);
  });
}

template <int Run, int Stride, class T>
HWY_NOINLINE void accumulate(const Windows<T> w, const T* dy, const Int* rows, T* dw) {
  for_each_tile(w, [&]<class D>(D d, auto outputs, const T* const* corner, Int output, Int c,
                                Int weight) FALTUNG_INLINE {
    hn::Vec<D> factors[outputs];
    for (int o = 0; o < outputs; ++o) factors[o] = load(d, dy + rows[output + o] + c);
    for (const Int run : w.runs) {
      hn::Vec<D> totals[Run];
      for (auto& total : totals) total = hn::Zero(d);
      visit<outputs, Run, Stride>(d, corner + run, w.stride, c,
                                  [&](int o, int t, auto x) FALTUNG_INLINE {
                                    totals[t] = hn::MulAdd(x, factors[o], totals[t]);
                                  });
      for (int t = 0; t < Run; ++t, weight += kLanes<T>)
        store(hn::Add(load(d, dw + weight), totals[t]), d, dw + weight);
    }
  });
}

/// Calls f(run, stride) with the windows' own, as constants.
template <class T, class F>
HWY_INLINE void with_run(const Windows<T>& w, const F& f) {
  if constexpr (std::is_same_v<T, float>) {
    if (w.run == 7) return f(Constant<7>(), Constant<1>());
    if (w.run == 5)
      return w.stride == 1 ? f(Constant<5>(), Constant<1>()) : f(Constant<5>(), Constant<2>());
    if (w.run == 3)
      return w.stride == 1 ? f(Constant<3>(), Constant<1>()) : f(Constant<3>(), Constant<2>());
  }
  return f(Constant<1>(), Constant<1>());
}

template <class T>
void weigh(const Windows<T>& w, const T* weights, const Output<T>& y) {
  with_run(w, [&](auto run, auto stride)
                  FALTUNG_INLINE { combine<Combine::weigh, run, stride>(w, weights, y); });
}

template <class T>
void weigh_grad(const Windows<T>& w, const T* dy, const Int* rows, T* dw) {
  with_run(w,
           [&](auto run, auto stride) FALTUNG_INLINE { accumulate<run, stride>(w, dy, rows, dw); });
}

template <Combine Kind, class T>
void pool(const Windows<T>& w, const T* weights, const Output<T>& y) {
  combine<Kind, 1, 1>(w, weights, y);
}

template <class T>
Channelwise<T> kernels() {
  return {weigh<T>, pool<Combine::sum, T>, pool<Combine::maximum, T>, weigh_grad<T>};
}
Channelwise<float> float_kernels() { return kernels<float>(); }
Channelwise<double> double_kernels() { return kernels<double>(); }

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(float_kernels);
HWY_EXPORT(double_kernels);

template <>
Channelwise<float> channelwise() {
  return HWY_DYNAMIC_DISPATCH(float_kernels)();
}

template <>
Channelwise<double> channelwise() {
  return HWY_DYNAMIC_DISPATCH(double_kernels)();
}

}  // namespace faltung::simd
#endif
