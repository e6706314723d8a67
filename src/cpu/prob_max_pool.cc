// Probabilistic max pooling in one pass. A strip of blocks is gathered unit by unit, so that every
// layout and window runs the same vector loops, with one block in each lane.
#include "functions/prob_max_pool.h"

#include "cpu/kernels.h"

namespace faltung::cpu {
namespace {

template <class T>
class BlockPool {
 public:
  BlockPool(const BlockSoftmax& op, const Extents& z)
      : op_(op),
        columns_(z[2] / op.width),
        inner_(z[3]),
        units_(op.height * op.width),
        blocks_(product(z) / units_),
        // The units of a strip should fit in L1 together.
        strip_(std::clamp<Int>(4096 / units_, 16, 512)) {}

  Int strips() const { return ceil_div(blocks_, strip_); }
  Int scratch_bytes() const {
    return round_up(strip_ * 8, 64) + round_up((units_ + 3) * strip_ * Int{sizeof(T)}, 64);
  }

  void run(const Launch& launch, Int strip, Scratch scratch) const {
    const Int first = strip * strip_;
    const Int n = std::min(strip_, blocks_ - first);
    Int* corners = scratch.take<Int>(strip_);
    T* off = scratch.take<T>((units_ + 3) * strip_);
    T* top = off + n;
    T* total = top + n;
    T* weights = total + n;
    find_corners(first, n, corners);

    const auto apply = [&](simd::Loop loop, const T* a, const T* b, T* y) {
      loop(a, b, nullptr, y, n);
    };
    for (Int i = 0; i < n; ++i)
      top[i] = off[i] = op_.has_top_down ? -launch.in[1].as<const T>()[first + i] : 0;
    for (Int k = 0; k < units_; ++k) {
      const T* z = launch.in[0].as<const T>() + unit_offset(k);
      for (Int i = 0; i < n; ++i) weights[k * n + i] = z[corners[i]];
      apply(maximum_, top, weights + k * n, top);
    }
    apply(subtract_, off, top, total);
    apply(exp_, total, total, total);
    for (T* w = weights; w < weights + units_ * n; w += n) {
      apply(subtract_, w, top, w);
      apply(exp_, w, w, w);
      apply(add_, total, w, total);
    }

    // p is the running sum of h. A sample is the unit at which that passes the draw.
    T* p = launch.out.as<T>() + first;
    T* h = launch.out.as<T>() + blocks_;
    const T* draws = op_.samples ? launch.in.back().as<const T>() + first : nullptr;
    const Int to_sample = blocks_ * (1 + units_);
    std::fill_n(p, n, T{0});
    if (draws != nullptr) std::fill_n(p + to_sample, n, T{0});
    for (Int k = 0; k < units_; ++k) {
      T* w = weights + k * n;
      T* unit = h + unit_offset(k);
      apply(divide_, w, total, w);
      apply(add_, p, w, p);
      for (Int i = 0; i < n; ++i) unit[corners[i]] = w[i];
      for (Int i = 0; i < n && draws != nullptr; ++i) {
        const T on = draws[i] < p[i] ? 1 : 0;
        unit[to_sample + corners[i]] = on - std::exchange(p[to_sample + i], on);
      }
    }
  }

 private:
  Int row_pitch() const { return columns_ * op_.width * inner_; }
  Int unit_offset(Int k) const { return k / op_.width * row_pitch() + k % op_.width * inner_; }

  /// Where in z the first unit of each of n blocks lies.
  void find_corners(Int first, Int n, Int* corners) const {
    Int inner = first % inner_;
    Int column = first / inner_ % columns_;
    Int row = first / inner_ / columns_;
    for (Int i = 0; i < n; ++i) {
      corners[i] = row * op_.height * row_pitch() + column * op_.width * inner_ + inner;
      if (++inner < inner_) continue;
      inner = 0;
      if (++column < columns_) continue;
      column = 0;
      ++row;
    }
  }

  static simd::Loop loop(Scalar op) { return map_loop(op, dtype_of<T>()); }

  BlockSoftmax op_;
  Int columns_, inner_, units_, blocks_, strip_;
  simd::Loop maximum_ = loop(Scalar::maximum), add_ = loop(Scalar::add),
             subtract_ = loop(Scalar::subtract), divide_ = loop(Scalar::divide),
             exp_ = loop(Scalar::exp);
};

}  // namespace

Kernel prob_max_pool_kernel(const Request& request) {
  const BlockSoftmax& op = *as<BlockSoftmax>(request.node);
  const Threads& threads = request.threads;
  return with_float(request.dtype(), [&]<class T>(T) -> Kernel {
    const BlockPool<T> pool(op, extents(request.node.inputs[0]));
    return {.run =
                [=](const Launch& launch) {
                  threads.for_each(pool.strips(), [&](Int strip, int worker) {
                    pool.run(
                        launch, strip,
                        Scratch(launch.scratch.as<std::byte>() + worker * pool.scratch_bytes()));
                  });
                },
            .detail = op.attributes(),
            .scratch_bytes = pool.scratch_bytes() * std::min<Int>(threads.count(), pool.strips())};
  });
}

}  // namespace faltung::cpu
