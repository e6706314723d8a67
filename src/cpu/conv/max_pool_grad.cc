// The gradient of max pooling. A task owns a slab of one image's dx. Windows on its border are also
// visited for the next slab, so that no two threads add to one pixel.
#include "cpu/conv/tile_scheduler.h"

namespace faltung::cpu {
namespace {

template <class T>
class PoolSlabs {
 public:
  explicit PoolSlabs(const Request& request)
      : s_(ConvGeometry::of(as<MaxPoolGrad>(request.node)->pool, request.node.inputs[0].shape(),
                            request.node.inputs[1].shape())),
        prologue_(Prologue::of(request)) {
    while (axis_ < kWidth && s_.in.size[axis_] == 1) ++axis_;
    thickness_ = std::max(4 * s_.span(axis_), Threads::kTaskElements / s_.in.stride[axis_]);
    slabs_ = ceil_div(s_.in.size[axis_], thickness_);
    worker_bytes_ = bytes_for<T>(s_.in.channels) + 2 * bytes_for<T*>(s_.taps());
    const Int reach = std::min(s_.in.size[axis_], thickness_ + 2 * s_.span(axis_));
    if (prologue_) worker_bytes_ += prologue_->scratch_bytes(reach * s_.in.stride[axis_]);
    if (has_reduction(request))
      reduction_.emplace(*request.whole, tasks(),
                         thickness_ * s_.in.stride[axis_] / s_.in.channels);
  }

  Int scratch_bytes(int threads) const {
    return sums_bytes() + worker_bytes_ * std::min<Int>(threads, tasks());
  }

  void run(const Threads& threads, const Launch& launch) const {
    const std::vector<Address> summed =
        reduction_ ? reduction_->operands(launch) : std::vector<Address>();
    threads.for_each(tasks(), [&](Int task, int worker) {
      const Address scratch = launch.scratch + sums_bytes() + worker * worker_bytes_;
      const Run owned = route_slab(launch, task, Scratch(scratch.as<std::byte>()));
      if (!reduction_) return;
      reduction_->start(task, summed, launch.scratch, {0, s_.in.channels})
          .add({owned.first / s_.in.channels, owned.end / s_.in.channels});
    });
    if (reduction_) reduction_->finish(threads, launch);
  }

 private:
  Int tasks() const { return s_.in.size[0] * slabs_; }
  Int sums_bytes() const { return reduction_ ? reduction_->scratch_bytes() : 0; }

  /// The windows of one image that touch its positions from `first` to `end`.
  ConvGeometry windows(Int image, Int first, Int end) const {
    const auto reaching = [&](Int position) {
      return std::clamp<Int>(-floor_div(-position - s_.before[axis_], s_.stride[axis_]), 0,
                             s_.out.size[axis_]);
    };
    Dims origin{image};
    Dims size = s_.out.size;
    size[0] = 1;
    origin[axis_] = reaching(first - s_.span(axis_) + 1);
    size[axis_] = reaching(end) - origin[axis_];
    return s_.output_tile(origin, size);
  }

  /// Returns the elements of dx that it has computed.
  Run route_slab(const Launch& launch, Int task, Scratch scratch) const {
    const Int first = task % slabs_ * thickness_;
    const Int end = std::min(s_.in.size[axis_], first + thickness_);
    const Int image = task / slabs_ * s_.in.stride[0];
    const Run owned{image + first * s_.in.stride[axis_], image + end * s_.in.stride[axis_]};
    T* dx = launch.out.as<T>();
    std::fill(dx + owned.first, dx + owned.end, T{0});
    const ConvGeometry tile = windows(task / slabs_, first, end);
    if (tile.out.pixels() == 0) return owned;

    T* elsewhere = scratch.take<T>(s_.in.channels);
    std::fill_n(elsewhere, s_.in.channels, T{0});
    auto** sources = scratch.take<const void*>(s_.taps());
    auto** targets = scratch.take<void*>(s_.taps());
    ConvGeometry read = tile;
    const T* x = prologue_ ? static_cast<const T*>(prologue_->compute(launch, read, scratch))
                           : launch.in[0].as<const T>();
    for_each_point(tile.out.size, [&](const Dims& o) {
      // The window's first tap inside the input, and how many are.
      Dims corner{};
      Dims taps = s_.kernel;
      Int source = read.in.offset;
      for (int i = 0; i <= kWidth; ++i) {
        const Int step = s_.dilation[i];
        corner[i] = o[i] * s_.stride[i] - tile.before[i];
        for (; taps[i] > 0 && corner[i] < 0; --taps[i]) corner[i] += step;
        while (taps[i] > 0 && corner[i] + (taps[i] - 1) * step >= s_.in.size[i]) --taps[i];
        source += (corner[i] + tile.before[i] - read.before[i]) * read.in.stride[i];
      }
      const Int target = s_.in.at(corner);
      Int count = 0;
      for_each_point(taps, [&](Dims tap) {
        for (int i = 1; i <= kWidth; ++i) tap[i] *= s_.dilation[i];
        const Int at = target + dot(tap, s_.in.stride);
        sources[count] = x + source + dot(tap, read.in.stride);
        targets[count++] = at >= owned.first && at < owned.end ? dx + at : elsewhere;
      });
      route_(sources, targets, count, launch.in[1].as<const T>() + tile.out.at(o),
             launch.in[2].as<const T>() + tile.out.at(o), s_.in.channels);
    });
    return owned;
  }

  ConvGeometry s_;
  std::shared_ptr<const Prologue> prologue_;
  std::optional<LayerReduction> reduction_;
  simd::Route route_ = simd::route_loop(dtype_of<T>());
  int axis_ = 1;
  Int thickness_, slabs_, worker_bytes_;
};

}  // namespace

Kernel max_pool_grad_kernel(const Request& request) {
  const Pool& op = as<MaxPoolGrad>(request.node)->pool;
  if (op.layouts.x != Channels::last) bug("max_pool_grad is not channels-last");
  const Threads& threads = request.threads;
  return with_float(request.dtype(), [&]<class T>(T) -> Kernel {
    const auto slabs = std::make_shared<const PoolSlabs<T>>(request);
    return {.run = [=](const Launch& launch) { slabs->run(threads, launch); },
            .detail = text("window {}", join(op.kernel, "x")),
            .scratch_bytes = slabs->scratch_bytes(threads.count())};
  });
}

}  // namespace faltung::cpu
