// The weight gradient. Boxes of pixels are added into a number of partial sums that the problem
// alone fixes, so the result is the same on any number of threads.
#include "cpu/conv/weight_grad.h"

#include <bit>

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
    for (const DenseConv& phase : phases) {
      const Boxes boxes(phase.slide.out.size, 1, method_.workload, 1);
      parts_.push_back({phase.slide, boxes, boxes_});
      boxes_ += boxes.tasks();
      cycles_ += boxes.cycles();
      const Slide box = phase.slide.box({}, boxes.largest());
      if (method_.staging)
        x_copy_ = std::max(x_copy_, method_.staging->staged(box).in.pixels() * box.in.channels);
      if (copies_dy(box)) dy_copy_ = std::max(dy_copy_, box.out.pixels() * box.out.channels);
      own_bytes_ = std::max(own_bytes_, method_.scratch_bytes(box.out.size));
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
  static Int bytes_for(Int elements) { return round_up(elements * Int{sizeof(T)}, 64); }
  Int sums_bytes() const { return bytes_for(partials_ * method_.sum_size); }
  Int worker_bytes() const {
    return bytes_for(padding_size()) + bytes_for(x_copy_) + bytes_for(dy_copy_) + own_bytes_;
  }

  Slide box(Int i) const {
    const Part& part = *std::prev(std::ranges::upper_bound(parts_, i, {}, &Part::first_box));
    const Boxes::Task task = part.boxes[i - part.first_box];
    return part.slide.box(task.origin, task.size);
  }

  void add(Job<T> job) const {
    T* zeros = job.scratch.template take<T>(padding_size());
    std::fill_n(zeros, padding_size(), T{0});
    job.padding = zeros;
    if (method_.staging) stage(job, *method_.staging, x_copy_, T{0});
    if (copies_dy(job.box)) {
      T* copy = job.scratch.template take<T>(dy_copy_);
      const Grid compact = Grid::compact(job.box.out.size, job.box.out.channels);
      copy_channels(std::exchange(job.weights, copy), std::exchange(job.box.out, compact), copy,
                    compact, 0, compact.channels);
    }
    method_.add(job);
  }

  GradMethod<T> method_;
  simd::Loop add_ = map_loop(Scalar::add, dtype_of<T>());
  std::vector<Part> parts_;
  Int boxes_ = 0, partials_ = 1, x_copy_ = 0, dy_copy_ = 0, own_bytes_ = 0;
  double cycles_ = 0;
};

template <class T>
std::vector<PartialSums<T>> candidates(const DenseConv& conv, Algorithm algorithm, Math math) {
  std::vector<PartialSums<T>> result;
  if (algorithm != Algorithm::winograd) {
    const bool unfold = algorithm == Algorithm::gemm;
    result.emplace_back(std::vector{conv}, conv.filter.depthwise() && !unfold
                                               ? depthwise_grad<T>(conv)
                                               : direct_grad<T>(conv, unfold));
  }
  if constexpr (std::is_same_v<T, float>) {
    const bool fits = dilation_fits_a_box(conv.slide);
    const bool offered = algorithm == Algorithm::automatic && math != Math::strict &&
                         suits_winograd(conv.slide) && fits;
    if (offered || algorithm == Algorithm::winograd) {
      const std::vector<DenseConv> phases = fits ? std::vector{conv} : dilation_phases(conv);
      // F(6x6) would round too much: its large coefficients meet in every term of a long sum.
      for (const int m : {2, 4}) result.emplace_back(phases, winograd_grad(phases[0], m));
    }
  }
  return result;
}

}  // namespace

Kernel conv_weight_grad_kernel(const Request& request) {
  const Conv& op = *as<Conv>(request.node);
  DenseConv conv = DenseConv::forward(op, request.node.inputs);
  if (op.algorithm > Algorithm::winograd) fail("the cpu device has no algorithm {}", op.algorithm);
  if (op.algorithm == Algorithm::winograd) require_winograd(op, request, conv.slide);
  conv.slide = conv.slide.flattened();
  const Threads& threads = request.threads;
  return with_float(request.dtype(), [&]<class T>(T) -> Kernel {
    const auto sums = std::ranges::min(candidates<T>(conv, op.algorithm, request.math), {},
                                       &PartialSums<T>::cycles);
    return {.run = [=](const Launch& launch) { sums.run(threads, launch); },
            .algorithm = sums.method().algorithm,
            .detail = text("{}, partial sums: {}", sums.method().detail, sums.partials()),
            .scratch_bytes = sums.scratch_bytes(threads.count())};
  });
}

}  // namespace faltung::cpu
