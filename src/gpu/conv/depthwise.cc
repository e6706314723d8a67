// Depthwise layers on a GPU. An item takes one channel of a run of pixels in a row, whose windows
// overlap, so it loads each input and each weight once for all of them.
#include <set>

#include "gpu/conv/conv.h"
#include "gpu/kernels/reduce.h"

namespace faltung::gpu {
namespace {

// The inputs of a run and its sums have to fit in an item's registers.
constexpr Int kLongestRun = 8;
constexpr Int kWidestKernel = 32;
// The weight gradient has a result for each tap in a row, and each takes local memory.
constexpr Int kWidestGradient = 12;
// A small layer gets shorter runs, so as to have about this many items.
constexpr Int kEnoughItems = 1 << 16;

/// One product in a run: of which output pixel, under which tap, with which input of the row.
struct Term {
  Int pixel, tap, source;

  std::string input() const {
    return text("in{}{}", source < 0 ? "_before" : "", std::abs(source));
  }
};

/// Equal runs that cover each row of the output.
struct Runs {
  Int length, in_a_row, total;
  std::vector<Term> terms{};

  static Runs of(const SpacedGeometry& s) {
    const Int width = s.out.size[kWidth];
    const Int outputs = s.out.pixels() * s.out.channels;
    const Int longest = std::clamp<Int>(outputs / kEnoughItems, 2, kLongestRun);
    // Every run starts in the same phase of the spacing, so its taps are known here.
    const Int length = round_up(ceil_div(width, ceil_div(width, longest)), s.spacing[kWidth]);
    Runs runs{length, ceil_div(width, length), s.out.pixels() / width * ceil_div(width, length)};
    for (Int tap = 0; tap < s.kernel[kWidth]; ++tap) {
      for (Int pixel = 0; pixel < length; ++pixel) {
        const Int position = pixel * s.stride[kWidth] + tap * s.dilation[kWidth] - s.before[kWidth];
        if (position % s.spacing[kWidth] == 0)
          runs.terms.push_back({pixel, tap, position / s.spacing[kWidth]});
      }
    }
    return runs;
  }
};

/// Declares the first pixel of the run with this number, as LOCATE does.
void locate_run(Source& k, const Layer& layer, const Runs& runs, std::string_view number) {
  k.type("T", layer.dtype);
  declare(k, layer.geometry);
  k.reads("x", Ref::operand(0));
  k.size("group_outputs", layer.w.outputs, 1);
  k.size("runs", runs.in_a_row);
  k.add(text(R"(const Index ox = {0} % runs * {1}, oy = {0} / runs % out_h;
const Index oz = {0} / runs / out_h % out_d, image = {0} / runs / out_h / out_d;
SPAN(oz, d) SPAN(oy, h)
const Index left = ox * stride_w / spacing_w;)",
             number, runs.length));
}

/// Loads what the run reads of the input's row at iz and iy, for the output's `channel`.
void load_row(Source& k, const Runs& runs) {
  k.add(R"(const Index start = image * in_image + ((iz * in_h + iy) * in_w + left) * in_pixel +
                    channel / group_outputs * in_channel;)");
  std::set<Int> loaded;
  for (const Term& term : runs.terms) {
    if (!loaded.insert(term.source).second) continue;
    k.add(text(R"(const bool has_{0} = (iz | iy) >= 0 && (Unsigned)(left + {1}) < (Unsigned)in_w;
const T {0} = has_{0} ? x[start + {1} * in_pixel] : 0;)",
               term.input(), term.source));
  }
}

void compute_outputs(CommandList& list, const Layer& layer) {
  const Runs runs = Runs::of(layer.geometry);
  Source k(list, "depthwise");
  locate_run(k, layer, runs, "row");
  declare_store(k, layer.fused, layer.dtype);
  k.reads("w", Ref::operand(1));
  k.add(text("const Index channel = column;\nT total[{}] = {{0}};", runs.length));
  k.add("TAPS(tz, iz, d) TAPS(ty, iy, h) {");
  // The forward pass pads with zeros, which an infinite weight turns into NaN.
  const bool pads = layer.pass == ConvPass::forward;
  if (!pads) k.add("if ((iz | iy) < 0) continue;");
  load_row(k, runs);
  for (Int tap = 0; tap < layer.geometry.kernel[kWidth]; ++tap) {
    k.add(text("const T w{0} = w[((tz * kernel_h + ty) * kernel_w + {0}) * columns + channel];",
               tap));
  }
  for (const Term& term : runs.terms) {
    k.add(text("{0}total[{1}] = MULTIPLY_ADD({2}, w{3}, total[{1}]);",
               pads ? "" : text("if (has_{}) ", term.input()), term.pixel, term.input(), term.tap));
  }
  k.add("}");
  for (Int pixel = 0; pixel < runs.length; ++pixel)
    k.add(text("if (ox + {0} < out_w) STORE(OUT(channel) + {0} * out_pixel, channel, total[{0}])",
               pixel));
  k.for_each(layer.geometry.out.channels, runs.total);
}

void compute_weights(CommandList& list, const Layer& layer) {
  const SpacedGeometry& geometry = layer.geometry;
  const Filter& w = layer.w;
  const Runs runs = Runs::of(geometry);
  const Int width = geometry.kernel[kWidth];
  const auto row_of_taps = [&](Source& k) {
    locate_run(k, layer, runs, "term");
    k.reads("dy", Ref::operand(1));
    k.size("channels", geometry.out.channels);
    k.add(R"(const Index channel = output % channels, tap_row = output / channels;
const Index iy = READ_BY(tap_row % kernel_h, h), iz = READ_BY(tap_row / kernel_h, d);)");
    load_row(k, runs);
    for (Int pixel = 0; pixel < runs.length; ++pixel) {
      k.add(text(R"(const bool has_dy{0} = ox + {0} < out_w;
const T dy{0} = has_dy{0} ? dy[OUT(channel) + {0} * out_pixel] : 0;)",
                 pixel));
    }
    k.add(text("T sum[{}] = {{0}};", width));
    for (const Term& term : runs.terms) {
      k.add(text("if (has_dy{0}) sum[{1}] = MULTIPLY_ADD({2}, dy{0}, sum[{1}]);", term.pixel,
                 term.tap, term.input()));
    }
    std::vector<std::string> sums;
    for (Int tap = 0; tap < width; ++tap) sums.push_back(text("sum[{}]", tap));
    return sums;
  };
  const Extents shape = {width, geometry.taps() / width, w.groups, w.outputs};
  const Ref sums = list.scratch(product(shape), layer.dtype);
  reduce(list, Combiner::of(Scalar::add, layer.dtype),
         {product(shape) / width, runs.total, geometry.out.stride[kWidth] > 1, row_of_taps, width},
         sums);
  store(list, Formula::compact(sums, layer.dtype, shape), Ref::result().at(w.offset, layer.dtype),
        {w.tap_stride[kWidth], width * w.tap_stride[kWidth], w.group_stride, w.output_stride});
}

}  // namespace

bool convolve_depthwise(CommandList& list, const Layer& layer) {
  const SpacedGeometry& s = layer.geometry;
  const bool gives_weights = layer.pass == ConvPass::weight_grad;
  if (!list.target.has_warps || layer.w.inputs > 1 || s.spacing[kWidth] > kLongestRun ||
      s.kernel[kWidth] > (gives_weights ? kWidestGradient : kWidestKernel))
    return false;
  // A last run overhangs its row, and offsets are computed before they are known to be inside.
  const double widest = double(s.reach()) + double(2 * kLongestRun) * double(s.stride[kWidth]);
  list.reach = std::max(list.reach, convert<Int>(widest * double(s.in.stride[kWidth])));
  (gives_weights ? compute_weights : compute_outputs)(list, layer);
  return true;
}

}  // namespace faltung::gpu
