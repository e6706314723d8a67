// Forward convolution and its input gradient: choosing a method and a tiling, and the kernel that
// runs a choice.
#include "cpu/conv/choice.h"
#include "cpu/conv/tile_scheduler.h"
#include "cpu/conv/transform.h"

namespace faltung::cpu {
namespace {

template <class T>
ConvAlgorithm<T> algorithm_of(const Method& method, const BFloat16Config& rounding,
                              const DenseConv& conv) {
  using Kind = Method::Kind;
  if (method.kind == Kind::direct) return direct<T>(conv, rounding);
  if (method.kind == Kind::im2col) return im2col<T>(conv, rounding);
  if (method.kind == Kind::depthwise) return depthwise<T>(conv);
  if (method.kind == Kind::planar) return planar<T>(conv);
  if constexpr (std::is_same_v<T, float>) {
    return winograd_or_fft(conv, transform_of(method, conv.geometry), method.packs_late);
  }
  bug("only float32 has transforms");
}

/// Everything about a convolution that its packed weights depend on.
std::string format_of(const DenseConv& conv) {
  const Filter& f = conv.filter;
  return text("{};{} {} {} {} {} {} {};", join(conv.geometry.kernel), f.groups, f.inputs, f.outputs,
              f.offset, join(f.tap_stride), f.input_stride, f.output_stride);
}

/// A node in the form that the algorithms take.
class Problem {
 public:
  explicit Problem(const Request& request)
      : request_(request), op_(*as<Conv>(*epilogue_of(request.node).product)) {
    DenseConv conv = DenseConv::forward(op_, request.node.inputs);
    const bool forward = op_.pass == ConvPass::forward;
    (forward ? conv.geometry.in : conv.geometry.out).set_pitch(request.placement.pitches[0]);
    (forward ? conv.geometry.out : conv.geometry.in).set_pitch(request.placement.pitch);
    const bool forced = forces_transform(op_, request, conv.geometry);
    if (!forward && product(conv.geometry.stride) > 1) {
      stride_phases_ = input_grad_phases(conv);
      parts_ = {conv};
      return;
    }
    if (!forward) conv = input_grad_phases(conv)[0].conv;
    const bool splits = forced && !dilation_fits_an_output_tile(conv.geometry);
    parts_ = splits ? dilation_phases(conv) : std::vector{conv};
    for (DenseConv& part : parts_) part.geometry = part.geometry.flattened();
  }

  std::size_t parts() const { return parts_.size(); }
  /// False if the geometry gives only the two grids.
  bool has_window() const { return stride_phases_.empty(); }

  ConvGeometry geometry(std::size_t part = 0) const {
    const ConvGeometry& s = parts_[part].geometry;
    constexpr Dims kOnes{1, 1, 1, 1};
    return has_window() ? s : ConvGeometry{s.out, s.in, kOnes, kOnes, kOnes, {}};
  }

  Int phases() const { return std::ssize(parts_) + std::ssize(stride_phases_); }

  std::vector<Method> methods() const {
    if (has_window()) return methods_for(parts_[0], op_, request_);
    const auto taps = [](const Phase& phase) { return phase.conv.geometry.taps(); };
    return methods_for(std::ranges::max(stride_phases_, {}, taps).conv, op_, request_);
  }

  template <class T>
  ConvAlgorithm<T> algorithm(const Method& method, std::size_t part = 0) const {
    const Maker<T> make = std::bind_front(
        algorithm_of<T>, method, method.bfloat16 ? bfloat16_config(request_) : std::nullopt);
    const DenseConv& conv = parts_[part];
    ConvAlgorithm<T> own = for_any_layout(
        geometry(part), has_window() ? make(conv) : interleaved(conv, stride_phases_, make));
    return prologue_ ? prologue_->charged(std::move(own), geometry(part)) : own;
  }

  template <class T>
  std::vector<TimedTiling> tilings(const ConvAlgorithm<T>& algorithm, int threads) const {
    return rank_tilings(geometry().out.size, algorithm.blocks.count(), algorithm.workload, threads);
  }

  std::string format() const {
    if (has_window()) return format_of(parts_[0]);
    std::string format;
    for (const Phase& phase : stride_phases_) {
      if (phase.conv.geometry.taps() > 0) format += format_of(phase.conv);
    }
    return format;
  }

 private:
  const Request& request_;
  Conv op_;
  std::shared_ptr<const Prologue> prologue_ = Prologue::of(request_);
  /// One, unless a forced transform has to take the phases of a wide dilation one by one. Those
  /// share their weights, and the first is the largest.
  std::vector<DenseConv> parts_;
  /// Only for the input gradient of a strided convolution, whose part is the forward convolution.
  std::vector<Phase> stride_phases_;
};

/// The method, with its tiling for the nominal number of threads.
template <class T>
ConvChoice cheapest_choice(const Request& request, const Problem& problem) {
  struct Estimate {
    ConvChoice choice;
    double cycles;
    Int weight_bytes;
  };
  std::vector<Estimate> estimates;
  for (const Method& method : problem.methods()) {
    const ConvAlgorithm<T> algorithm = problem.algorithm<T>(method);
    const Int packed_at_call = request.placement.fixed[1] ? 0 : algorithm.packed_size;
    const double packing = cost::kPack * static_cast<double>(packed_at_call);
    const auto [tiling, running] = problem.tilings(algorithm, cost::kNominalThreads)[0];
    estimates.push_back({{method, tiling},
                         running + packing / cost::kNominalThreads,
                         algorithm.packed_size * Int{sizeof(T)}});
  }
  const Estimate best = std::ranges::min(estimates, {}, &Estimate::cycles);
  if (best.weight_bytes <= cost::kLargeWeights * l2_bytes()) return best.choice;
  std::erase_if(estimates,
                [&](const Estimate& each) { return each.cycles > cost::kNearTie * best.cycles; });
  return std::ranges::min(estimates, {}, &Estimate::weight_bytes).choice;
}

template <class T>
Kernel kernel_of(const Request& request, const ConvChoice& choice) {
  const Problem problem(request);
  const Threads& threads = request.threads;

  const auto parts = std::make_shared<std::vector<TileScheduler<T>>>();
  Int scratch_bytes = 0;
  for (std::size_t i = 0; i < problem.parts(); ++i) {
    parts->emplace_back(request, problem.geometry(i), problem.algorithm<T>(choice.method, i),
                        choice.tiling);
    scratch_bytes = std::max(scratch_bytes, parts->back().scratch_bytes(threads.count()));
  }
  const std::shared_ptr<const TileScheduler<T>> first(parts, &parts->front());
  const ConvAlgorithm<T>& algorithm = first->algorithm();
  const auto run = [=](const Launch& launch) {
    for (const TileScheduler<T>& part : *parts) part.run(threads, launch);
  };
  const auto pack = [=](Address from, Address to) {
    first->pack(threads, from.as<const T>(), to.as<T>());
  };
  const std::string format =
      text("{} {} {} {}", *algorithm.kind, algorithm.detail, simd::target_name(), problem.format());
  Kernel kernel{.run = run,
                .algorithm = algorithm.kind,
                .detail = algorithm.detail,
                .scratch_bytes = scratch_bytes,
                .packing = Packing{1, format, bytes_for<T>(algorithm.packed_size), pack},
                .overwrites = first->epilogue().overwrites(),
                .factors = choice.method.bfloat16 ? Factors::bfloat16 : Factors::exact};
  // Each phase has an algorithm of its own.
  constexpr Int kPhaseBytes = 1500;
  kernel.table_bytes = kPhaseBytes * problem.phases();
  if (!algorithm.pack) {
    kernel.packing.reset();
  } else if (parts->size() == 1) {
    kernel.row_kernel =
        TileScheduler<T>::row_kernel(first, request.node.inputs.size(), problem.has_window());
  }
  return kernel;
}

}  // namespace

std::vector<ConvChoice> conv_choices(const Request& request) {
  const Problem problem(request);
  return with_float(request.dtype(), [&]<class T>(T) {
    std::vector<ConvChoice> choices;
    for (const Method& method : problem.methods()) {
      for (const TimedTiling& each :
           problem.tilings(problem.algorithm<T>(method), request.threads.count())) {
        choices.push_back({method, each.tiling});
      }
    }
    return choices;
  });
}

ConvChoice choose_conv(const Request& request) {
  const Problem problem(request);
  return with_float(request.dtype(), [&]<class T>(T) {
    ConvChoice choice = cheapest_choice<T>(request, problem);
    const int threads = has_reduction(request) ? cost::kReducingThreads : request.threads.count();
    if (threads != cost::kNominalThreads)
      choice.tiling = problem.tilings(problem.algorithm<T>(choice.method), threads)[0].tiling;
    return choice;
  });
}

Kernel conv_kernel(const Request& request, const ConvChoice& choice) {
  return with_float(request.dtype(), [&]<class T>(T) { return kernel_of<T>(request, choice); });
}

}  // namespace faltung::cpu
