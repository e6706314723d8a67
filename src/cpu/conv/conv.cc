// Forward convolution and its input gradient: from a node to tile schedulers, by way of the choice
// of algorithm.
#include "ops/conv.h"

#include <map>

#include "cpu/conv/tile_scheduler.h"
#include "cpu/conv/transform.h"
#include "cpu/epilogue.h"

namespace faltung::cpu {
namespace {

// Algorithms are compared as if on this many threads, whatever the real number, because the choice
// decides the rounding.
constexpr int kNominalThreads = 2;
// Cycles to pack one weight, which a call pays if the weights are not fixed.
constexpr double kPackCycles = 1;
constexpr double kNearTie = 1.08;

/// An algorithm, with the geometry that it is for.
template <class T>
struct Choice {
  ConvGeometry geometry;
  ConvAlgorithm<T> algorithm;
  /// Everything that the packed form of its weights depends on.
  std::string format;
  /// False if the geometry gives only the two grids.
  bool has_window = true;
};

std::string format_of(const DenseConv& conv) {
  const Filter& f = conv.filter;
  return text("{};{} {} {} {} {} {} {};", join(conv.geometry.kernel), f.groups, f.inputs, f.outputs,
              f.offset, join(f.tap_stride), f.input_stride, f.output_stride);
}

/// The algorithms without a transform that the algorithm leaves open.
template <class T>
std::vector<Maker<T>> plain_algorithms(const DenseConv& conv, Algorithm algorithm) {
  if (algorithm == Algorithm::gemm) return {im2col<T>};
  if (algorithm != Algorithm::automatic && algorithm != Algorithm::direct) return {};
  std::vector<Maker<T>> makers = {conv.filter.depthwise() && conv.filter.groups > 1 ? depthwise<T>
                                                                                    : direct<T>};
  if (suits_planar(conv)) makers.emplace_back(planar<T>);
  return makers;
}

template <class T>
Choice<T> cheapest(const Request& request, const ConvGeometry& geometry,
                   const std::vector<ConvAlgorithm<T>>& candidates, const std::string& format) {
  std::vector<double> costs;
  for (const ConvAlgorithm<T>& algorithm : candidates) {
    const double packing =
        request.placement.fixed[1] ? 0 : kPackCycles * static_cast<double>(algorithm.packed_size);
    costs.push_back(candidates.size() == 1
                        ? 0
                        : TileScheduler<T>(geometry, algorithm, kNominalThreads).cycles() +
                              packing / kNominalThreads);
  }
  auto chosen = static_cast<std::size_t>(std::ranges::min_element(costs) - costs.begin());
  // The estimates are not exact, so of near ties take the one with the least memory for weights.
  const double near = kNearTie * costs[chosen];
  const bool large = candidates[chosen].packed_size * Int{sizeof(T)} > 8 * l2_bytes();
  for (std::size_t i = 0; i < candidates.size() && large; ++i) {
    if (costs[i] <= near && candidates[i].packed_size < candidates[chosen].packed_size) chosen = i;
  }
  const ConvAlgorithm<T>& best = candidates[chosen];
  return {geometry, best,
          text("{} {} {} {}", *best.kind, best.detail, simd::target_name(), format)};
}

template <class T>
Choice<T> choose(const Request& request, const Conv& op, DenseConv conv) {
  conv.geometry = conv.geometry.flattened();
  std::vector<ConvAlgorithm<T>> candidates;
  for (const Maker<T>& make : plain_algorithms<T>(conv, op.algorithm))
    candidates.push_back(make(conv));
  if constexpr (std::is_same_v<T, float>) {
    for (const Transform& transform : transforms_for(conv, op, request))
      candidates.push_back(winograd_or_fft(conv, transform));
  }
  return cheapest(request, conv.geometry, candidates, format_of(conv));
}

template <class T>
Choice<T> choose_interleaved(const Request& request, const Conv& op, const DenseConv& forward) {
  const std::vector<Phase> phases = input_grad_phases(forward);
  const DenseConv& fullest = std::ranges::max_element(phases, {}, [](const Phase& p) {
                               return p.conv.geometry.taps();
                             })->conv;
  std::vector<ConvAlgorithm<T>> candidates;
  for (const Maker<T>& make : plain_algorithms<T>(fullest, op.algorithm))
    candidates.push_back(interleaved(forward, phases, make));
  std::string format;
  for (const Phase& phase : phases) {
    if (phase.conv.geometry.taps() > 0) format += format_of(phase.conv);
  }
  constexpr Dims kOnes{1, 1, 1, 1};
  Choice<T> choice =
      cheapest(request, {forward.geometry.out, forward.geometry.in, kOnes, kOnes, kOnes, {}},
               candidates, format);
  choice.has_window = false;
  return choice;
}

/// One choice, unless a forced transform has to take the phases of a wide dilation one by one.
template <class T>
std::vector<Choice<T>> choose_all(const Request& request, const Conv& op) {
  DenseConv conv = DenseConv::forward(op, request.node.inputs);
  const bool forward = op.pass == ConvPass::forward;
  (forward ? conv.geometry.in : conv.geometry.out).set_pitch(request.placement.pitches[0]);
  (forward ? conv.geometry.out : conv.geometry.in).set_pitch(request.placement.pitch);
  const bool forced = forces_transform(op, request, conv.geometry);
  if (!forward) {
    if (product(conv.geometry.stride) > 1) return {choose_interleaved<T>(request, op, conv)};
    conv = input_grad_phases(conv)[0].conv;
  }
  if (!forced || dilation_fits_an_output_tile(conv.geometry)) return {choose<T>(request, op, conv)};
  std::vector<Choice<T>> choices;
  for (const DenseConv& phase : dilation_phases(conv))
    choices.push_back(choose<T>(request, op, phase));
  return choices;
}

template <class T>
Kernel schedule_all(const Request& request, const WithEpilogue& fused,
                    const std::vector<Choice<T>>& choices) {
  const Threads& threads = request.threads;
  struct Part {
    TileScheduler<T> scheduler;
    /// Where its weights start, and whether it is the first of the parts that share them.
    Int start;
    bool packs;
  };
  const auto parts = std::make_shared<std::vector<Part>>();
  std::map<std::string, Int> starts;
  Kernel kernel{
      .run = {}, .algorithm = choices[0].algorithm.kind, .detail = choices[0].algorithm.detail};
  std::string formats;
  Int packed_size = 0;
  for (const auto& [geometry, algorithm, format, has_window] : choices) {
    const auto [entry, is_new] = starts.emplace(format, packed_size);
    parts->push_back(
        {TileScheduler<T>(geometry, algorithm, threads.count()), entry->second, is_new});
    if (is_new) {
      packed_size += round_up(algorithm.packed_size, 16);
      formats += format;
    }
    kernel.scratch_bytes =
        std::max(kernel.scratch_bytes, parts->back().scheduler.scratch_bytes(threads.count()));
  }
  kernel.packing = {1, formats, packed_size * Int{sizeof(T)}, [=](Address from, Address to) {
                      for (const auto& [scheduler, start, packs] : *parts) {
                        if (packs) scheduler.pack(threads, from.as<const T>(), to.as<T>() + start);
                      }
                    }};
  kernel.run = [=](const Launch& launch) {
    for (const auto& [scheduler, start, packs] : *parts) {
      scheduler.run(threads, launch,
                    {launch.in[1].as<const T>() + start, epilogue_of<T>(fused, launch)});
    }
  };
  if (choices.size() == 1) {
    kernel.row_kernel = TileScheduler<T>::row_kernel(
        {parts, &parts->front().scheduler}, request.node.inputs.size(), choices[0].has_window,
        [=](const Launch& launch) {
          return typename TileScheduler<T>::Operands{launch.in[1].as<const T>(),
                                                     epilogue_of<T>(fused, launch)};
        });
  }
  return kernel;
}

}  // namespace

Kernel conv_kernel(const Request& request, const WithEpilogue& fused) {
  return with_float(request.dtype(), [&]<class T>(T) {
    return schedule_all(request, fused, choose_all<T>(request, *as<Conv>(*fused.product)));
  });
}

}  // namespace faltung::cpu
