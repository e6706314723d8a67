// Windows that do not mix channels: depthwise convolution and pooling.
#include "cpu/conv/method.h"

namespace faltung::cpu {
namespace {

template <class T>
Method<T> channelwise(const Slide& slide, typename simd::Taps<T>::Combine combine) {
  const simd::Products<T> simd = simd::products<T>();
  const Int channels = slide.in.channels;
  const Int taps = slide.taps();
  Method<T> method{.algorithm = "", .detail = "", .blocks = {1, channels, channels}};
  if (taps > 0 && !slide.in.channels_adjacent()) method.staging = Staging::compact(slide);
  method.scratch_bytes = [=](const Dims& size) { return tables_bytes(product(size), taps); };
  method.run = [=](Job<T> job) {
    const Int pixels = job.box.out.pixels();
    auto** inputs = job.scratch.template take<const T*>(pixels * taps);
    Int* outputs = job.scratch.template take<Int>(pixels);
    point_at_inputs(job.box, slide.kernel, job.x, job.padding, inputs);
    list_pixels(job.box.out, outputs);
    simd.taps({.combine = combine,
               .rows = pixels,
               .taps = taps,
               .channels = channels,
               .a = inputs,
               .tap_pitch = pixels,
               .row_pitch = 1,
               .weights = job.weights,
               .c = {job.y, outputs, job.epilogue}});
  };
  // The table of pointers should leave most of L1 to the data.
  method.workload.fits = [=](const Dims& size) { return product(size) * (taps + 1) <= 2048; };
  method.workload.cycles = [=](const Dims& size, double /*share*/) {
    return static_cast<double>(product(size) * (taps + 2) * (simd.steps(channels) + 2));
  };
  return method;
}

}  // namespace

template <class T>
Method<T> depthwise(const DenseConv& conv) {
  Method<T> method = channelwise<T>(conv.slide, simd::Taps<T>::Combine::weighted_sum);
  method.algorithm = "direct";
  method.detail = "depthwise";
  const Filter f = conv.filter;
  method.packed_size = conv.slide.taps() * f.groups;
  method.pack = [f, kernel = conv.slide.kernel](const T* w, Int /*block*/, T* packed) {
    for_each_point(kernel, [&](const Dims& tap) {
      copy_matrix(w + f.offset + dot(tap, f.tap_stride), packed, {1, 0, 0},
                  {f.groups, f.group_stride, 1});
      packed += f.groups;
    });
  };
  return method;
}

template <class T>
Method<T> pooling(const Slide& slide, bool is_max) {
  using Combine = typename simd::Taps<T>::Combine;
  Method<T> method = channelwise<T>(slide, is_max ? Combine::maximum : Combine::sum);
  if (is_max) method.padding = -std::numeric_limits<T>::infinity();
  return method;
}

template Method<float> depthwise(const DenseConv&);
template Method<double> depthwise(const DenseConv&);
template Method<float> pooling(const Slide&, bool);
template Method<double> pooling(const Slide&, bool);

}  // namespace faltung::cpu
