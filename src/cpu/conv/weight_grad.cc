// The weight gradient: a product whose rows are the taps' input channels, whose columns are dy's
// channels, and whose sum runs over the pixels. Boxes of pixels are added into a number of partial
// sums that the problem alone fixes, so the result is the same on any number of threads.
#include "cpu/conv/method.h"

namespace faltung::cpu {
namespace {

constexpr Int kMostPartials = 16;
constexpr Int kPartialBytes = 4 << 20;  // for all of them together, unless one alone is larger
constexpr Int kMostPixels = 384;        // one block of the micro-kernel's sum
constexpr Int kRowsAtOnce = 48;

template <class T>
class WeightGrad {
 public:
  WeightGrad(const DenseConv& conv, bool unfold, int threads)
      : slide_(conv.slide.flattened()),
        filter_(conv.filter),
        channelwise_(filter_.depthwise() && !unfold),
        staging_(unfold ? Staging::all_unfolded() : Staging::compact(slide_)),
        blocks_(channelwise_ ? ChannelBlocks{1, filter_.groups, filter_.groups}
                             : ChannelBlocks{filter_.groups, filter_.outputs, simd_.panel_width}),
        rows_(slide_.taps() * filter_.inputs),
        size_(rows_ * slide_.out.channels),
        boxes_(slide_.out.size, 1, workload(), 1),
        partials_(std::clamp<Int>(kPartialBytes / (size_ * Int{sizeof(T)}), 1,
                                  std::min(kMostPartials, boxes_.tasks()))),
        channel_parts_(std::min(blocks_.count(), threads / std::gcd<Int>(threads, partials_))) {
    Scratch scratch;
    take_buffers(scratch);
    worker_bytes_ = scratch.used();
  }

  std::string detail() const {
    return text("{}{} partial sums", channelwise_ ? "depthwise, " : "", partials_);
  }
  Int scratch_bytes(int threads) const {
    return sums_bytes() + worker_bytes_ * std::min<Int>(threads, partials_ * channel_parts_);
  }

  void run(const Threads& threads, const Launch& launch) const {
    T* sums = launch.scratch.as<T>();
    threads.for_each(partials_ * channel_parts_, [&](Int task, int worker) {
      Scratch scratch(launch.scratch.as<std::byte>() + sums_bytes() + worker * worker_bytes_);
      const Buffers buffers = take_buffers(scratch);
      const Int partial = task / channel_parts_;
      const Int part = task % channel_parts_;
      const Int first = boxes_.tasks() * partial / partials_;
      for (Int i = first; i < boxes_.tasks() * (partial + 1) / partials_; ++i) {
        const Slide box = slide_.box(boxes_[i].origin, boxes_[i].size);
        staging_.copy(box, launch.in[0].as<const T>(), T{0}, buffers.x);
        T* sum = sums + partial * size_;
        const simd::Output<T> out{sum, buffers.rows, {.addend = i > first ? sum : nullptr}};
        if (channelwise_) {
          add_channelwise(staging_.staged(box), launch.in[1].as<const T>(), buffers, out);
          continue;
        }
        blocks_.for_each_group(blocks_.count() * part / channel_parts_,
                               blocks_.count() * (part + 1) / channel_parts_,
                               [&](Int group, Int column, Int columns) {
                                 add_product(staging_.staged(box), launch.in[1].as<const T>(),
                                             group, column, columns, buffers, out);
                               });
      }
    });
    add_partials(threads, sums);
    store(threads, sums, launch.out.as<T>());
  }

 private:
  struct Buffers {
    T* x;
    T* dy;
    const T** table;
    Int* rows;
  };

  Int sums_bytes() const { return round_up(partials_ * size_ * Int{sizeof(T)}, 64); }
  Int staged_size(const Dims& size) const {
    return staging_.staged(slide_.box({}, size)).in.pixels() * slide_.in.channels;
  }

  Workload workload() const {
    const auto fits = [this](const Dims& size) {
      return product(size) <= kMostPixels && staged_size(size) * Int{sizeof(T)} <= 4 * l2_bytes();
    };
    const auto cycles = [this](const Dims& size, double /*share*/) {
      // Each row of pixels restarts the micro-kernel, and each box loads and stores the sums.
      const Int pixels = product(size);
      return product_cycles(simd_, pixels + pixels / size[kWidth] + 16,
                            static_cast<double>(size_)) +
             static_cast<double>(staged_size(size));
    };
    return {.fits = fits, .cycles = cycles};
  }

  Buffers take_buffers(Scratch& scratch) const {
    const Int pixels = product(boxes_.largest());
    const Int rows = channelwise_ ? rows_ : kRowsAtOnce;
    return {scratch.take<T>(staged_size(boxes_.largest())),
            scratch.take<T>(pixels * round_up(blocks_.outputs, simd_.lanes)),
            scratch.take<const T*>(pixels * rows), scratch.take<Int>(rows)};
  }

  /// The same kernel as a depthwise convolution's, with the roles of taps and pixels exchanged.
  void add_channelwise(const Slide& box, const T* dy, const Buffers& b,
                       const simd::Output<T>& out) const {
    const Int channels = box.out.channels;
    copy_channels(dy, box.out, b.dy, Grid::compact(box.out.size, channels), 0, channels);
    point_at_inputs<T>(box, box.kernel, b.x, nullptr, b.table);
    for (Int tap = 0; tap < rows_; ++tap) b.rows[tap] = tap * channels;
    simd_.taps({.combine = simd::Taps<T>::Combine::weighted_sum,
                .rows = rows_,
                .taps = box.out.pixels(),
                .channels = channels,
                .a = b.table,
                .tap_pitch = 1,
                .row_pitch = box.out.pixels(),
                .weights = b.dy,
                .c = out});
  }

  void add_product(const Slide& box, const T* dy, Int group, Int first, Int columns,
                   const Buffers& b, const simd::Output<T>& out) const {
    const Int channel = group * filter_.outputs + first;
    const Int width = box.out.size[kWidth];
    T* packed = b.dy;
    for (Int column = 0; column < columns; column += simd_.panel_width) {
      const Panel panel = panel_at(simd_, column, columns);
      for_each_row(box.out.size, [&](const Dims& row) {
        fill_panel(panel, dy + box.out.at(row) + channel * box.out.channel_stride, width,
                   box.out.stride[kWidth], box.out.channel_stride, packed);
        packed += width * panel.width;
      });
    }
    Dims pixel_step{};
    Dims tap_step{};
    for (int axis = 0; axis <= kWidth; ++axis) {
      pixel_step[axis] = box.stride[axis] * box.in.stride[axis];
      tap_step[axis] = box.dilation[axis] * box.in.stride[axis];
    }
    // Each row of pixels is a segment of the sum.
    Int starts[kRowsAtOnce];
    Int held = 0;
    Int row = 0;
    const auto multiply = [&] {
      const T** next = b.table;
      for_each_row(box.out.size, [&](const Dims& pixel) {
        for (Int i = 0; i < held; ++i) *next++ = b.x + dot(pixel, pixel_step) + starts[i];
      });
      simd_.gemm({.rows = std::exchange(held, 0),
                  .columns = columns,
                  .segments = box.out.pixels() / width,
                  .depth = width,
                  .a = b.table,
                  .a_step = pixel_step[kWidth],
                  .b = b.dy,
                  .c = out.from_column(channel)});
    };
    for_each_point(box.kernel, [&](const Dims& tap) {
      for (Int c = 0; c < filter_.inputs; ++c) {
        starts[held] = dot(tap, tap_step) + group * filter_.inputs + c;
        b.rows[held++] = row++ * box.out.channels;
        if (held == kRowsAtOnce || row == rows_) multiply();
      }
    });
  }

  void add_partials(const Threads& threads, T* sums) const {
    threads.for_runs(partials_ > 1 ? size_ : 0, partials_, [&](Int begin, Int end) {
      for (Int p = 1; p < partials_; ++p)
        add_(sums + begin, sums + p * size_ + begin, nullptr, sums + begin, end - begin);
    });
  }

  /// From (taps, inputs, all outputs) to the layout of the weights.
  void store(const Threads& threads, const T* sum, T* dw) const {
    constexpr Int kOutputs = 16;  // a cache line of each row
    const Int outputs = slide_.out.channels;
    threads.for_runs(ceil_div(outputs, kOutputs), rows_ * kOutputs, [&](Int begin, Int end) {
      for (Int first = begin * kOutputs; first < std::min(outputs, end * kOutputs);
           first += kOutputs) {
        const T* from = sum + first;
        for_each_point(slide_.kernel, [&](const Dims& tap) {
          copy_matrix(
              from,
              dw + filter_.offset + dot(tap, filter_.tap_stride) + first * filter_.output_stride,
              {filter_.inputs, outputs, filter_.input_stride},
              {std::min(kOutputs, outputs - first), 1, filter_.output_stride});
          from += filter_.inputs * outputs;
        });
      }
    });
  }

  simd::Products<T> simd_ = simd::products<T>();
  simd::Loop add_ = map_loop(Scalar::add, dtype_of<T>());
  Slide slide_;
  Filter filter_;
  bool channelwise_;
  Staging staging_;
  ChannelBlocks blocks_;
  Int rows_, size_;
  Boxes boxes_;
  Int partials_, channel_parts_;
  Int worker_bytes_ = 0;
};

}  // namespace

Kernel conv_weight_grad_kernel(const Request& request) {
  const Conv& op = *as<Conv>(request.node);
  if (op.algorithm == Algorithm::winograd)
    fail("algorithm winograd cannot serve it; direct and gemm can");
  const bool unfold = op.algorithm == Algorithm::gemm;
  const Threads& threads = request.threads;
  return with_float(request.dtype(), [&]<class T>(T) -> Kernel {
    const WeightGrad<T> grad(DenseConv::forward(op, request.node.inputs), unfold, threads.count());
    return {.run = [=](const Launch& launch) { grad.run(threads, launch); },
            .algorithm = unfold ? "gemm" : "direct",
            .detail = grad.detail(),
            .scratch_bytes = grad.scratch_bytes(threads.count())};
  });
}

}  // namespace faltung::cpu
