// Reductions, as passes that each combine blocks of rows of an (outer, length, inner) array. The
// blocks depend on the sizes alone, so sums round alike on any number of threads, and little.
#include "ops/reduce.h"

#include <cstring>

#include "cpu/copy.h"
#include "cpu/strips.h"

namespace faltung::cpu {
namespace {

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

  // `read(first, count)` gives up to a strip of the input, from flat position `first` on.

  /// Combines `rows` rows of `width` elements, which start n.inner apart.
  template <class Read>
  void combine_block(const Read& read, Int first, Int rows, Int width, std::byte* y) const {
    alignas(64) std::byte totals[kStrip * 8];
    Int held = std::min(abreast(), rows);
    std::memcpy(totals, read(first, held * width), held * width * item);
    for (Int row = held; row < rows; row += held) {
      const Int count = std::min(held, rows - row) * width;
      combine(totals, read(first + row * n.inner, count), nullptr, totals, count);
    }
    for (; held > 1; held -= held / 2) {
      combine(totals, totals + (held - held / 2) * width * item, nullptr, totals, held / 2 * width);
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

  /// `reader(worker)` gives the `read` for one task.
  template <class Reader>
  void run(const Threads& threads, const Reader& reader, std::byte* y) const {
    const bool short_rows = n.inner == 1 && n.length < kShortRow;
    const Int strips = ceil_div(n.inner, kStrip);
    const Int pieces = n.outer * blocks() * strips;
    const Int per_task =
        ceil_div(Threads::kTaskElements, std::min(block(), n.length) * std::min(kStrip, n.inner));
    threads.for_each(ceil_div(pieces, per_task), [&](Int task, int worker) {
      const auto read = reader(worker);
      const Int end = std::min(pieces, (task + 1) * per_task);
      for (Int i = task * per_task; i < end;) {
        if (short_rows) {
          const Int rows = std::min(kStrip / n.length, end - i);
          combine_short_rows(read(i * n.length, rows * n.length), rows, y + i * item);
          i += rows;
          continue;
        }
        const Int column = i % strips * kStrip;
        const Int row = i / strips % blocks() * block();
        const Int outer = i / strips / blocks();
        combine_block(read, (outer * n.length + row) * n.inner + column,
                      std::min(block(), n.length - row), std::min(kStrip, n.inner - column),
                      y + (i / strips * n.inner + column) * item);
        ++i;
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
  const auto* fused = as<ReducedRegion>(request.node);
  const Reduce& op = fused != nullptr ? fused->reduce : *as<Reduce>(request.node);
  const Extents shape = fused != nullptr ? fused->region.shape : extents(request.node.inputs[0]);
  const Threads& threads = request.threads;
  if (product(shape) == 0) {
    const Tensor neutral =
        Tensor::from<Int>({op.op == Scalar::multiply ? 1 : 0}, {}).astype(request.dtype());
    const StridedCopy fill(neutral.bytes(), {product(request.shape())}, {0}, {1});
    return {[=](const Launch& launch) {
      fill(threads, static_cast<const std::byte*>(neutral.data()), launch.out.as<std::byte>());
    }};
  }
  const std::vector<Pass> passes = plan_passes(op, shape, request.dtype());
  const Program program =
      fused != nullptr ? Program::of(PlacedRegion::of(request.node, request.placement).value())
                       : Program{};
  const Int each = program.scratch_bytes();
  Scratch sizes;
  sizes.take<std::byte>(each * threads.count());
  for (std::size_t i = 0; i + 1 < passes.size(); ++i)
    sizes.take<std::byte>(passes[i].result_bytes());
  const auto run = [=](const Launch& launch) {
    Scratch scratch(launch.scratch.as<std::byte>());
    auto* registers = scratch.take<std::byte>(each * threads.count());
    const auto computed = [&](int worker) {
      return [strips = Strips(program, launch, Scratch(registers + worker * each))](
                 Int first, Int count) { return strips.compute(first, count); };
    };
    const std::byte* x = program.code.empty() ? launch.in[0].as<std::byte>() : nullptr;
    for (const Pass& pass : passes) {
      std::byte* y = &pass == &passes.back() ? launch.out.as<std::byte>()
                                             : scratch.take<std::byte>(pass.result_bytes());
      const auto stored = [&](int /*worker*/) {
        return [&](Int first, Int /*count*/) { return x + first * pass.item; };
      };
      if (x == nullptr) {
        pass.run(threads, computed, y);
      } else {
        pass.run(threads, stored, y);
      }
      x = y;
    }
  };
  return {.run = run, .scratch_bytes = sizes.used()};
}

}  // namespace faltung::cpu
