// The weight gradient. Output tiles of pixels are added into a number of partial sums that the
// problem alone fixes, so the result is the same on any number of threads.
#include "cpu/conv/weight_grad.h"

#include <bit>

#include "cpu/conv/layouts.h"
#include "cpu/conv/prologue.h"
#include "cpu/conv/transform.h"

namespace faltung::cpu {
namespace {

constexpr Int kMostPartials = 16;
constexpr Int kPartialBytes = 6 << 20;  // for all of them together, unless one alone is larger

template <class T>
bool copies_dy(const WeightGradAlgorithm<T>& algorithm, const ConvGeometry& geometry) {
  return algorithm.needs_adjacent_dy && !geometry.out.channels_adjacent();
}

template <class T>
class PartialSums {
 public:
  /// The geometries are parts of one problem, whose gradients add up.
  PartialSums(const Request& request, const std::vector<DenseConv>& phases,
              WeightGradAlgorithm<T> algorithm, const Tiling& tiling)
      : algorithm_(std::move(algorithm)), prologue_(Prologue::of(request)) {
    for (const DenseConv& phase : phases) {
      const OutputTiles output_tiles(phase.geometry.out.size, algorithm_.workload.granule, 1,
                                     tiling);
      parts_.push_back({phase.geometry, output_tiles, output_tiles_});
      output_tiles_ += output_tiles.tasks();
      cycles_ += output_tiles.cycles(algorithm_.workload, 1);
      own_bytes_ = std::max(own_bytes_, algorithm_.scratch_bytes(output_tiles.largest()));
    }
    const Int affordable =
        std::min(kPartialBytes / (algorithm_.sum_size * Int{sizeof(T)}), kMostPartials);
    // A power of two, which common thread counts divide.
    partials_ = static_cast<Int>(
        std::bit_floor<std::uint64_t>(std::clamp<Int>(affordable, 1, output_tiles_)));
  }

  const WeightGradAlgorithm<T>& algorithm() const { return algorithm_; }
  Int partials() const { return partials_; }
  double cycles() const {
    const auto size = static_cast<double>(algorithm_.sum_size);
    return cycles_ + (stores_at_once() ? cost::kLatePack * size - sum_cycles(algorithm_.sum_size)
                                       : static_cast<double>(partials_) * size);
  }
  Int scratch_bytes(int threads) const {
    return sums_bytes() +
           worker_bytes() * std::min<Int>(threads, partials_ * channel_parts(threads));
  }

  void run(const Threads& threads, const Launch& launch) const {
    T* sums = launch.scratch.as<T>();
    const Int size = algorithm_.sum_size;
    const Int blocks = algorithm_.blocks.count();
    const Int ways = channel_parts(threads.count());
    threads.for_each(partials_ * ways, [&](Int task, int worker) {
      const Int partial = task / ways;
      T* sum = stores_at_once() ? launch.out.as<T>() : sums + partial * size;
      const Int first = output_tiles_ * partial / partials_;
      for (Int i = first; i < output_tiles_ * (partial + 1) / partials_; ++i) {
        add(launch, {.output_tile = output_tile(i),
                     .first_block = blocks * (task % ways) / ways,
                     .end_block = blocks * (task % ways + 1) / ways,
                     .x = launch.in[0].as<const T>(),
                     .padding = nullptr,
                     .weights = launch.in[1].as<const T>(),
                     .y = sum,
                     .epilogue = {.addend = i > first ? sum : nullptr},
                     .scratch = Scratch(launch.scratch.as<std::byte>() + sums_bytes() +
                                        worker * worker_bytes())});
      }
    });
    if (stores_at_once()) return;
    threads.for_runs(partials_ > 1 ? size : 0, partials_, [&](Int begin, Int end) {
      for (Int p = 1; p < partials_; ++p)
        add_(sums + begin, sums + p * size + begin, nullptr, sums + begin, end - begin);
    });
    threads.for_runs(blocks, size / blocks, [&](Int begin, Int end) {
      for (Int block = begin; block < end; ++block)
        algorithm_.store(sums, block, launch.out.as<T>());
    });
  }

 private:
  struct Part {
    ConvGeometry geometry;
    OutputTiles output_tiles;
    Int first_output_tile;
  };

  Int channel_parts(int threads) const {
    return std::min(algorithm_.blocks.count(), threads / std::gcd<Int>(threads, partials_));
  }
  Int padding_size() const {
    return std::max(parts_[0].geometry.in.channels, parts_[0].geometry.out.channels);
  }
  bool stores_at_once() const { return output_tiles_ == 1 && algorithm_.add_and_store; }
  Int sums_bytes() const {
    return stores_at_once() ? 0 : bytes_for<T>(partials_ * algorithm_.sum_size);
  }
  Int worker_bytes() const {
    const Int block =
        algorithm_.sum_size / algorithm_.blocks.groups / algorithm_.blocks.outputs + 1;
    return bytes_for<T>(padding_size()) + own_bytes_ +
           (stores_at_once() ? bytes_for<T>(block * algorithm_.blocks.width) : 0);
  }

  ConvGeometry output_tile(Int i) const {
    const Part& part =
        *std::prev(std::ranges::upper_bound(parts_, i, {}, &Part::first_output_tile));
    const OutputTiles::Task task = part.output_tiles[i - part.first_output_tile];
    return part.geometry.output_tile(task.origin, task.size);
  }

  /// Whether the prologue's result is the very copy that the algorithm asks for.
  bool is_staged(const ConvGeometry& tile) const {
    return algorithm_.staging->im2col == std::array<bool, 4>{} && !tile.reads_padding();
  }

  void add(const Launch& launch, Job<T> job) const {
    T* zeros = job.scratch.template take<T>(padding_size());
    std::fill_n(zeros, padding_size(), T{0});
    job.padding = zeros;
    if (prologue_)
      job.x = static_cast<const T*>(prologue_->compute(launch, job.output_tile, job.scratch));
    if (algorithm_.staging && !(prologue_ && is_staged(job.output_tile)))
      stage(job, *algorithm_.staging, T{0});
    if (copies_dy(algorithm_, job.output_tile)) {
      T* copy =
          job.scratch.template take<T>(job.output_tile.out.pixels() * job.output_tile.out.channels);
      const Grid compact = Grid::compact(job.output_tile.out.size, job.output_tile.out.channels);
      copy_channels(std::exchange(job.weights, copy), std::exchange(job.output_tile.out, compact),
                    copy, compact, 0, compact.channels);
    }
    (stores_at_once() ? algorithm_.add_and_store : algorithm_.add)(job);
  }

  WeightGradAlgorithm<T> algorithm_;
  std::shared_ptr<const Prologue> prologue_;
  simd::Loop add_ = map_loop(Scalar::add, dtype_of<T>());
  std::vector<Part> parts_;
  Int output_tiles_ = 0, partials_ = 1, own_bytes_ = 0;
  double cycles_ = 0;
};

template <class T>
WeightGradAlgorithm<T> grad_algorithm(const Request& request, const Method& method,
                                      const DenseConv& conv) {
  using Kind = Method::Kind;
  const BFloat16Config rounding = method.bfloat16 ? bfloat16_config(request) : std::nullopt;
  if (method.kind == Kind::direct) return direct_grad<T>(conv, false, rounding);
  if (method.kind == Kind::im2col) return direct_grad<T>(conv, true, rounding);
  if (method.kind == Kind::depthwise) return depthwise_grad<T>(conv);
  if (method.kind == Kind::planar) return planar_grad<T>(conv);
  if constexpr (std::is_same_v<T, float>) {
    return winograd_or_fft_grad(conv, transform_of(method, conv.geometry));
  }
  bug("only float32 has transforms");
}

/// The same, charged for the copies that PartialSums makes for it.
template <class T>
WeightGradAlgorithm<T> with_copies(const Request& request, const Method& method,
                                   const DenseConv& conv) {
  WeightGradAlgorithm<T> algorithm = grad_algorithm<T>(request, method, conv);
  const ConvGeometry& s = conv.geometry;
  if (const std::optional<Staging> staging = algorithm.staging) {
    charge_copy<T>(
        algorithm, [=](const Dims& size) { return staging->elements(s.output_tile({}, size)); },
        false);
  }
  if (copies_dy(algorithm, s)) {
    charge_copy<T>(
        algorithm, [=](const Dims& size) { return product(size) * s.out.channels; }, false);
  }
  const auto prologue = Prologue::of(request);
  return prologue ? prologue->charged(algorithm, s) : algorithm;
}

/// One, unless a forced transform has to take the phases of a wide dilation one by one.
std::vector<DenseConv> phases_of(const Request& request) {
  const Conv& op = *as<Conv>(request.node);
  DenseConv conv = DenseConv::forward(op, request.node.inputs);
  const bool forced = forces_transform(op, request, conv.geometry);
  conv.geometry = conv.geometry.flattened();
  return forced && !dilation_fits_an_output_tile(conv.geometry) ? dilation_phases(conv)
                                                                : std::vector{conv};
}

/// Calls f(method, algorithm, tilings) for each method. The tiling decides the order of the sums,
/// so it is that for one thread.
template <class F>
void for_each_method(const Request& request, const DenseConv& conv, const F& f) {
  with_float(request.dtype(), [&]<class T>(T) {
    for (const Method& method : methods_for(conv, *as<Conv>(request.node), request)) {
      const WeightGradAlgorithm<T> algorithm = with_copies<T>(request, method, conv);
      f(method, algorithm, rank_tilings(conv.geometry.out.size, 1, algorithm.workload, 1));
    }
  });
}

}  // namespace

std::vector<ConvChoice> weight_grad_choices(const Request& request) {
  std::vector<ConvChoice> choices;
  for_each_method(request, phases_of(request)[0],
                  [&](const Method& method, const auto& /*algorithm*/, const auto& tilings) {
                    for (const TimedTiling& each : tilings)
                      choices.push_back({method, each.tiling});
                  });
  return choices;
}

ConvChoice choose_weight_grad(const Request& request) {
  const std::vector<DenseConv> phases = phases_of(request);
  ConvChoice best{};
  double fewest = HUGE_VAL;
  for_each_method(
      request, phases[0], [&](const Method& method, const auto& algorithm, const auto& tilings) {
        const double cycles = PartialSums(request, phases, algorithm, tilings[0].tiling).cycles();
        if (cycles < fewest) best = {method, tilings[0].tiling};
        fewest = std::min(fewest, cycles);
      });
  return best;
}

Kernel weight_grad_kernel(const Request& request, const ConvChoice& choice) {
  const Threads& threads = request.threads;
  const std::vector<DenseConv> phases = phases_of(request);
  return with_float(request.dtype(), [&]<class T>(T) -> Kernel {
    const PartialSums sums(request, phases, with_copies<T>(request, choice.method, phases[0]),
                           choice.tiling);
    return {.run = [=](const Launch& launch) { sums.run(threads, launch); },
            .algorithm = sums.algorithm().kind,
            .detail = text("{}, partial sums: {}", sums.algorithm().detail, sums.partials()),
            .scratch_bytes = sums.scratch_bytes(threads.count()),
            .factors = choice.method.bfloat16 ? Factors::bfloat16 : Factors::exact};
  });
}

}  // namespace faltung::cpu
