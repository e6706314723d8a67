// The weight gradient. Boxes of pixels are added into a number of partial sums that the problem
// alone fixes, so the result is the same on any number of threads.
#include "cpu/conv/weight_grad.h"

#include <bit>

#include "cpu/conv/layouts.h"
#include "cpu/conv/transform.h"

namespace faltung::cpu {
namespace {

constexpr Int kMostPartials = 16;
constexpr Int kPartialBytes = 6 << 20;  // for all of them together, unless one alone is larger

template <class T>
class PartialSums {
 public:
  /// The slides are parts of one problem, whose gradients add up.
  PartialSums(const std::vector<DenseConv>& phases, GradMethod<T> method)
      : method_(std::move(method)) {
    const Slide& slide = phases[0].slide;
    if (const std::optional<Staging> staging = method_.staging)
      charge_copy<T>(
          method_, [=](const Dims& size) { return staging->elements(slide.box({}, size)); }, false);
    if (copies_dy(slide))
      charge_copy<T>(
          method_, [=](const Dims& size) { return product(size) * slide.out.channels; }, false);
    for (const DenseConv& phase : phases) {
      const Boxes boxes(phase.slide.out.size, 1, method_.workload, 1);
      parts_.push_back({phase.slide, boxes, boxes_});
      boxes_ += boxes.tasks();
      cycles_ += boxes.cycles();
      own_bytes_ = std::max(own_bytes_, method_.scratch_bytes(boxes.largest()));
    }
    const Int affordable =
        std::min(kPartialBytes / (method_.sum_size * Int{sizeof(T)}), kMostPartials);
    // A power of two, which common thread counts divide.
    partials_ =
        static_cast<Int>(std::bit_floor<std::uint64_t>(std::clamp<Int>(affordable, 1, boxes_)));
  }

  const GradMethod<T>& method() const { return method_; }
  Int partials() const { return partials_; }
  double cycles() const { return cycles_ + static_cast<double>(partials_ * method_.sum_size); }
  Int scratch_bytes(int threads) const {
    return sums_bytes() +
           worker_bytes() * std::min<Int>(threads, partials_ * channel_parts(threads));
  }

  void run(const Threads& threads, const Launch& launch) const {
    T* sums = launch.scratch.as<T>();
    const Int size = method_.sum_size;
    const Int blocks = method_.blocks.count();
    const Int ways = channel_parts(threads.count());
    threads.for_each(partials_ * ways, [&](Int task, int worker) {
      const Int partial = task / ways;
      T* sum = sums + partial * size;
      const Int first = boxes_ * partial / partials_;
      for (Int i = first; i < boxes_ * (partial + 1) / partials_; ++i) {
        add({.box = box(i),
             .first_block = blocks * (task % ways) / ways,
             .end_block = blocks * (task % ways + 1) / ways,
             .x = launch.in[0].as<const T>(),
             .padding = nullptr,
             .weights = launch.in[1].as<const T>(),
             .y = sum,
             .epilogue = {.addend = i > first ? sum : nullptr},
             .scratch =
                 Scratch(launch.scratch.as<std::byte>() + sums_bytes() + worker * worker_bytes())});
      }
    });
    threads.for_runs(partials_ > 1 ? size : 0, partials_, [&](Int begin, Int end) {
      for (Int p = 1; p < partials_; ++p)
        add_(sums + begin, sums + p * size + begin, nullptr, sums + begin, end - begin);
    });
    threads.for_runs(blocks, size / blocks, [&](Int begin, Int end) {
      for (Int block = begin; block < end; ++block) method_.store(sums, block, launch.out.as<T>());
    });
  }

 private:
  struct Part {
    Slide slide;
    Boxes boxes;
    Int first_box;
  };

  bool copies_dy(const Slide& box) const {
    return method_.needs_adjacent_dy && !box.out.channels_adjacent();
  }
  Int channel_parts(int threads) const {
    return std::min(method_.blocks.count(), threads / std::gcd<Int>(threads, partials_));
  }
  Int padding_size() const {
    return std::max(parts_[0].slide.in.channels, parts_[0].slide.out.channels);
  }
  Int sums_bytes() const { return bytes_for<T>(partials_ * method_.sum_size); }
  Int worker_bytes() const { return bytes_for<T>(padding_size()) + own_bytes_; }

  Slide box(Int i) const {
    const Part& part = *std::prev(std::ranges::upper_bound(parts_, i, {}, &Part::first_box));
    const Boxes::Task task = part.boxes[i - part.first_box];
    return part.slide.box(task.origin, task.size);
  }

  void add(Job<T> job) const {
    T* zeros = job.scratch.template take<T>(padding_size());
    std::fill_n(zeros, padding_size(), T{0});
    job.padding = zeros;
    if (method_.staging) stage(job, *method_.staging, T{0});
    if (copies_dy(job.box)) {
      T* copy = job.scratch.template take<T>(job.box.out.pixels() * job.box.out.channels);
      const Grid compact = Grid::compact(job.box.out.size, job.box.out.channels);
      copy_channels(std::exchange(job.weights, copy), std::exchange(job.box.out, compact), copy,
                    compact, 0, compact.channels);
    }
    method_.add(job);
  }

  GradMethod<T> method_;
  simd::Loop add_ = map_loop(Scalar::add, dtype_of<T>());
  std::vector<Part> parts_;
  Int boxes_ = 0, partials_ = 1, own_bytes_ = 0;
  double cycles_ = 0;
};

template <class T>
std::vector<PartialSums<T>> candidates(const Request& request, const Conv& op) {
  DenseConv conv = DenseConv::forward(op, request.node.inputs);
  const bool forced = forces_transform(op, request, conv.slide);
  conv.slide = conv.slide.flattened();
  const std::vector<DenseConv> phases =
      forced && !dilation_fits_a_box(conv.slide) ? dilation_phases(conv) : std::vector{conv};
  std::vector<PartialSums<T>> result;
  if (op.algorithm == Algorithm::gemm) {
    result.emplace_back(phases, direct_grad<T>(conv, true));
  } else if (!forced) {
    result.emplace_back(
        phases, conv.filter.depthwise() ? depthwise_grad<T>(conv) : direct_grad<T>(conv, false));
    if (suits_planar(conv)) result.emplace_back(phases, planar_grad<T>(conv));
  }
  if constexpr (std::is_same_v<T, float>) {
    for (const Transform& transform : transforms_for(phases[0], op, request))
      result.emplace_back(phases, tiled_grad(phases[0], transform));
  }
  return result;
}

}  // namespace

Kernel conv_weight_grad_kernel(const Request& request) {
  const Threads& threads = request.threads;
  return with_float(request.dtype(), [&]<class T>(T) -> Kernel {
    const auto sums = std::ranges::min(candidates<T>(request, *as<Conv>(request.node)), {},
                                       &PartialSums<T>::cycles);
    return {.run = [=](const Launch& launch) { sums.run(threads, launch); },
            .algorithm = sums.method().algorithm,
            .detail = text("{}, partial sums: {}", sums.method().detail, sums.partials()),
            .scratch_bytes = sums.scratch_bytes(threads.count())};
  });
}

}  // namespace faltung::cpu
