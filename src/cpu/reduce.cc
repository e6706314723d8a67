// Reductions, as passes that each combine blocks of rows of an (outer, length, inner) array. The
// blocks depend on the sizes alone, so sums round alike on any number of threads, and little.
#include "ops/reduce.h"

#include <cstring>

#include "cpu/copy.h"
#include "cpu/kernels.h"

namespace faltung::cpu {
namespace {

constexpr Int kStrip = 512;
// The most terms that are added one after another, before their sum goes on to the next pass.
constexpr Int kChain = 64;
// Rows shorter than this are combined a column at a time, across many rows.
constexpr Int kShortRow = 16;

struct Pass {
  AroundAxis n;
  Int item;
  simd::Loop combine;

  /// Rows that lie side by side in one strip.
  Int abreast() const { return std::max<Int>(kStrip / n.inner, 1); }
  Int block() const { return abreast() * kChain; }
  Int blocks() const { return ceil_div(n.length, block()); }
  Int result_bytes() const { return n.outer * blocks() * n.inner * item; }

  /// Combines `rows` rows of `width` elements, which start n.inner apart.
  void combine_block(const std::byte* x, Int rows, Int width, std::byte* y) const {
    alignas(64) std::byte totals[kStrip * 8];
    const Int row_bytes = n.inner * item;
    Int held = std::min(abreast(), rows);
    std::memcpy(totals, x, held * width * item);
    for (Int row = held; row < rows; row += held) {
      combine(totals, x + row * row_bytes, nullptr, totals, std::min(held, rows - row) * width);
    }
    for (; held > 1; held -= held / 2) {
      combine(totals, totals + (held - held / 2) * row_bytes, nullptr, totals, held / 2 * width);
    }
    std::memcpy(y, totals, width * item);
  }

  void combine_short_rows(const std::byte* x, Int rows, std::byte* y) const {
    alignas(64) std::byte column[kStrip * 8];
    for (Int k = 0; k < n.length; ++k) {
      copy_matrix(item, x + k * item, k == 0 ? y : column, {1, 0, 0}, {rows, n.length, 1});
      if (k > 0) combine(y, column, nullptr, y, rows);
    }
  }

  void run(const Threads& threads, const std::byte* x, std::byte* y) const {
    if (n.inner == 1 && n.length < kShortRow) {
      threads.for_runs(n.outer, n.length, [&](Int begin, Int end) {
        for (Int o = begin; o < end; o += kStrip) {
          combine_short_rows(x + o * n.length * item, std::min(kStrip, end - o), y + o * item);
        }
      });
      return;
    }
    const Int strips = ceil_div(n.inner, kStrip);
    const Int each = std::min(block(), n.length) * std::min(kStrip, n.inner);
    threads.for_runs(n.outer * blocks() * strips, each, [&](Int begin, Int end) {
      for (Int i = begin; i < end; ++i) {
        const Int column = i % strips * kStrip;
        const Int row = i / strips % blocks() * block();
        const Int outer = i / strips / blocks();
        combine_block(x + ((outer * n.length + row) * n.inner + column) * item,
                      std::min(block(), n.length - row), std::min(kStrip, n.inner - column),
                      y + (i / strips * n.inner + column) * item);
      }
    });
  }
};

std::vector<Pass> plan_passes(const Reduce& op, Extents shape, DType dtype) {
  std::vector<Pass> passes;
  const auto reduced = [&](int axis) { return contains(op.axes, axis) || shape[axis] == 1; };
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    if (!reduced(axis)) continue;
    for (; axis > 0 && reduced(axis - 1); --axis) shape[axis - 1] *= std::exchange(shape[axis], 1);
    while (shape[axis] > 1) {
      passes.push_back({around_axis(shape, axis), item_size(dtype), map_loop(op.op, dtype)});
      shape[axis] = passes.back().blocks();
    }
  }
  if (passes.empty()) passes.push_back({{product(shape), 1, 1}, item_size(dtype), nullptr});
  return passes;
}

}  // namespace

Kernel reduce_kernel(const Request& request) {
  const Reduce& op = *as<Reduce>(request.node);
  const Threads& threads = request.threads;
  if (count(request.node.inputs[0]) == 0) {
    const Tensor neutral =
        Tensor::from<Int>({op.op == Scalar::multiply ? 1 : 0}, {}).astype(request.dtype());
    const StridedCopy fill(neutral.bytes(), {product(request.shape())}, {0}, {1});
    return {[=](const Launch& launch) {
      fill(threads, static_cast<const std::byte*>(neutral.data()), launch.out.as<std::byte>());
    }};
  }
  const std::vector<Pass> passes =
      plan_passes(op, extents(request.node.inputs[0]), request.dtype());
  Scratch sizes;
  for (std::size_t i = 0; i + 1 < passes.size(); ++i)
    sizes.take<std::byte>(passes[i].result_bytes());
  return {.run =
              [=](const Launch& launch) {
                Scratch scratch(launch.scratch.as<std::byte>());
                const std::byte* x = launch.in[0].as<std::byte>();
                for (const Pass& pass : passes) {
                  std::byte* y = &pass == &passes.back()
                                     ? launch.out.as<std::byte>()
                                     : scratch.take<std::byte>(pass.result_bytes());
                  pass.run(threads, std::exchange(x, y), y);
                }
              },
          .scratch_bytes = sizes.used()};
}

}  // namespace faltung::cpu
