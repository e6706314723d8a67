// Forward convolution and its input gradient: from a node to sweeps, by way of the choice of
// algorithm.
#include "ops/conv.h"

#include "cpu/conv/sweep.h"
#include "cpu/epilogue.h"

namespace faltung::cpu {
namespace {

// Algorithms are compared as if on this many threads, whatever the real number, because the choice
// decides the rounding.
constexpr int kNominalThreads = 2;
// Cycles to pack one weight, which a call pays if the weights are not fixed.
constexpr double kPackCycles = 1;

template <class T>
std::vector<Method<T>> candidates(const DenseConv& conv, Algorithm algorithm, Math math) {
  if (algorithm == Algorithm::gemm) return {direct<T>(conv, true)};
  std::vector<Method<T>> methods;
  if (algorithm != Algorithm::winograd) {
    methods.push_back(conv.filter.depthwise() ? depthwise<T>(conv) : direct<T>(conv, false));
  }
  if constexpr (std::is_same_v<T, float>) {
    const bool allowed = algorithm == Algorithm::winograd ||
                         (algorithm == Algorithm::automatic && math != Math::strict);
    if (allowed && suits_winograd(conv.slide) && dilation_fits_a_box(conv.slide)) {
      for (const int m : {2, 4, 6}) methods.push_back(winograd(conv, m));
    }
  }
  return methods;
}

template <class T>
Method<T> choose(const DenseConv& conv, Algorithm algorithm, const Request& request) {
  std::vector<Method<T>> methods = candidates<T>(conv, algorithm, request.math);
  if (methods.size() == 1) return methods[0];
  std::vector<double> costs;
  for (const Method<T>& method : methods) {
    const double packing =
        request.fixed[1] ? 0 : kPackCycles * static_cast<double>(method.packed_size);
    costs.push_back(Sweep<T>(conv.slide, method, kNominalThreads).cycles() +
                    packing / kNominalThreads);
  }
  return methods[std::ranges::min_element(costs) - costs.begin()];
}

/// Everything that the packed form of a phase's weights depends on.
template <class T>
std::string format_of(const DenseConv& conv, const Method<T>& method) {
  const Filter& f = conv.filter;
  return text("{} {} {} {};{} {} {} {} {} {} {};", method.algorithm, method.detail,
              simd::target_name(), join(conv.slide.kernel), f.groups, f.inputs, f.outputs, f.offset,
              join(f.tap_stride), f.input_stride, f.output_stride);
}

template <class T>
Kernel sweep_phases(const Request& request, const WithEpilogue& fused, Algorithm algorithm,
                    const std::vector<DenseConv>& phases) {
  const Threads& threads = request.threads;
  struct Phase {
    Sweep<T> sweep;
    /// Where its weights start, and whether it is the first of the phases that share them.
    Int start;
    bool packs;
  };
  const auto sweeps = std::make_shared<std::vector<Phase>>();
  std::map<std::string, Int> starts;
  Kernel kernel;
  std::string format;
  Int packed_size = 0;
  Int most_taps = -1;
  for (DenseConv phase : phases) {
    phase.slide = phase.slide.flattened();
    const Method<T> method = choose<T>(phase, algorithm, request);
    const auto [entry, is_new] = starts.emplace(format_of(phase, method), packed_size);
    sweeps->push_back({Sweep<T>(phase.slide, method, threads.count()), entry->second, is_new});
    if (is_new) {
      packed_size += round_up(method.packed_size, 16);
      format += entry->first;
    }
    kernel.scratch_bytes =
        std::max(kernel.scratch_bytes, sweeps->back().sweep.scratch_bytes(threads.count()));
    if (phase.slide.taps() <= most_taps) continue;
    most_taps = phase.slide.taps();
    kernel.algorithm = method.algorithm;
    kernel.detail = method.detail + (phases.size() > 1 ? text(", {} phases", phases.size()) : "");
  }
  kernel.packing = {1, format, packed_size * Int{sizeof(T)}, [=](Address from, Address to) {
                      for (const auto& [sweep, start, packs] : *sweeps) {
                        if (packs) sweep.pack(threads, from.as<const T>(), to.as<T>() + start);
                      }
                    }};
  kernel.run = [=](const Launch& launch) {
    for (const auto& [sweep, start, packs] : *sweeps) {
      sweep.run(threads, launch, launch.in[1].as<const T>() + start, epilogue_of<T>(fused, launch));
    }
  };
  return kernel;
}

}  // namespace

Kernel conv_kernel(const Request& request, const WithEpilogue& fused) {
  const Conv& op = *as<Conv>(*fused.product);
  const DenseConv forward = DenseConv::forward(op, request.node.inputs);
  if (op.algorithm > Algorithm::winograd) fail("the cpu device has no algorithm {}", op.algorithm);
  if (op.algorithm == Algorithm::winograd) require_winograd(op, request, forward.slide);
  std::vector<DenseConv> phases =
      op.pass == ConvPass::forward ? std::vector{forward} : input_grad_phases(forward);
  if (op.algorithm == Algorithm::winograd && !dilation_fits_a_box(phases[0].slide))
    phases = dilation_phases(phases[0]);
  return with_float(request.dtype(), [&]<class T>(T) {
    return sweep_phases<T>(request, fused, op.algorithm, phases);
  });
}

}  // namespace faltung::cpu
