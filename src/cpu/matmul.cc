#include "ops/matmul.h"

#include "cpu/epilogue.h"
#include "cpu/multiplier.h"
#include "cpu/panels.h"

namespace faltung::cpu {
namespace {

// Each panel of b is fetched once for at most this many rows of a.
constexpr Int kMostRows = 256;

struct Sizes {
  Int batch, m, n, k;
  /// The rows of a and of the result, and the matrices of b.
  Starts a, y, b;
  Int a_step, b_step, b_column;
  /// Which matrix of a and of b each product reads, and how many b has.
  Extents of_a, of_b;
  Int matrices_of_b;
  /// Whether a and the result are plain matrices.
  bool in_order;
};

Sizes sizes_of(const Request& request) {
  const OnViews viewed = OnViews::of(request.node);
  const Matmul& op = *as<Matmul>(*viewed.op);
  const Strided a = viewed.views[0].matrices(op.transpose_a);
  const Strided b = viewed.views[1].matrices(op.transpose_b);
  const Strided y = viewed.result(request.shape());
  const Extents batch(y.shape.begin(), y.shape.end() - 2);
  return {.batch = product(batch),
          .m = y.shape.end()[-2],
          .n = y.shape.back(),
          .k = a.shape.back(),
          .a = {a, 1},
          .y = {y, 1},
          .b = {b, 2},
          .a_step = a.strides.back(),
          .b_step = b.strides.end()[-2],
          .b_column = b.strides.back(),
          .of_a = matrices_read(batch, viewed.shapes[0]),
          .of_b = matrices_read(batch, viewed.shapes[1]),
          .matrices_of_b = product(b.shape) / (a.shape.back() * y.shape.back()),
          .in_order = product(batch) == 1 && a.is_all_of(count(request.node.inputs[0])) &&
                      y.is_all_of(product(y.shape))};
}

/// How a product is shared among threads.
struct MatmulChoice {
  /// The parts into which each matrix's rows and its columns are cut.
  Int down, across;
  /// How many such blocks make a task.
  Int blocks_per_task;
  /// Whether neighbouring tasks share their columns, rather than their rows.
  bool by_columns;
};

/// Each thread reads all of the smaller operand, and its own part of the larger.
MatmulChoice choose_matmul(const Sizes& s, const simd::TileSize& tile, Int item, int threads) {
  const Int panels = ceil_div(s.n, tile.panel_width);
  const Int worth = std::max<Int>(s.batch * s.m * s.n / ceil_div(cost::kLeastWork, s.k), 1);
  const Int wanted = std::min<Int>(threads > 1 ? cost::kTasksPerThread * threads : 1, worth);
  // A block of rows is read again for each panel, so it should stay in L2.
  const Int cached = std::clamp<Int>(l2_bytes() / 2 / (s.k * item), kMostRows / 4, kMostRows);
  const bool by_columns = s.n > s.m;
  Int down = ceil_div(s.m, cached);
  if (!by_columns)
    down = std::max(down, std::min(ceil_div(wanted, s.batch), s.m / (kMostRows / 4)));
  // A block of the result should stay there too, for the epilogue's program.
  const Int stored = ceil_div(ceil_div(s.m, down) * s.n * item, l2_bytes() / 4);
  Int across = std::min(panels, std::max(stored, ceil_div(wanted, s.batch * down)));
  while (panels % across != 0 && across < cost::kTasksPerThread * threads) ++across;
  const Int tiles = ceil_div(s.m, tile.tile_rows);
  down = std::min(tiles, std::max(down, ceil_div(wanted, s.batch * across)));
  while (s.batch * down * across % threads != 0 && down < tiles && wanted > threads) ++down;
  return {down, across, std::max<Int>(s.batch * down * across / worth, 1), by_columns};
}

template <class T>
Kernel float_matmul(const Request& request, const Sizes& s) {
  const Multiplier<T> simd(if_faster(bfloat16_config(request), s.n, s.k));
  const Int depth = simd.packed_depth(s.k);
  const Threads& threads = request.threads;
  const Int padded = round_up(s.n, simd.lanes);
  const Int panels = ceil_div(s.n, simd.panel_width);

  const auto pack = [=](Address from, Address to) {
    threads.for_runs(s.matrices_of_b * panels, s.k * simd.panel_width, [&](Int begin, Int end) {
      for (Int i = begin; i < end; ++i) {
        const Panel panel = panel_at(simd, i % panels * simd.panel_width, s.n);
        simd.pack(to.as<T>() + (i / panels * padded + panel.first) * depth, s.k, panel.width,
                  [&](T* rows) {
                    fill_panel(panel, from.as<const T>() + s.b[i / panels], s.k, s.b_step,
                               s.b_column, rows);
                  });
      }
    });
  };

  const MatmulChoice choice = choose_matmul(s, simd, sizeof(T), threads.count());
  const Int blocks = s.batch * choice.down * choice.across;
  const Int tasks = ceil_div(blocks, choice.blocks_per_task);
  const auto epilogue = std::make_shared<const NodeEpilogue>(request);
  const Int each =
      std::max(epilogue->scratch_bytes(), simd.scratch_bytes(std::min(s.m, kMostRows), s.k));
  const auto multiply = [=](const Launch& launch, Int batch, Int row, Int rows, Int first,
                            Int end) {
    const T* a[kMostRows];
    Int c[kMostRows];
    for (Int i = 0; i < rows; ++i) {
      a[i] = launch.in[0].as<const T>() + s.a[s.of_a[batch] * s.m + row + i];
      c[i] = s.y[batch * s.m + row + i];
    }
    const simd::Output<T> out{launch.out.as<T>(), c, epilogue->in_registers<T>(launch)};
    simd.multiply({.rows = rows,
                   .columns = end - first,
                   .segments = 1,
                   .depth = s.k,
                   .a = a,
                   .a_step = s.a_step,
                   .b = launch.in[1].as<const T>() + (s.of_b[batch] * padded + first) * depth,
                   .c = out.from_column(first),
                   .streams_a = s.in_order},
                  Scratch(launch.scratch.as<std::byte>()));
    epilogue->finish(launch, launch.scratch, [&](const auto& finish) {
      finish(end - first == s.n ? Runs{{c[0], c[0] + rows * s.n}}
                                : Runs{{c[0] + first, c[0] + end}, rows, s.n});
    });
  };
  const auto run = [=](const Launch& launch) {
    threads.for_each(tasks, [&](Int task, int worker) {
      const auto [down, across, length, by_columns] = choice;
      for (Int block = task * length; block < std::min(blocks, (task + 1) * length); ++block) {
        const Int x = (by_columns ? block / down : block) % across;
        const Int y = (by_columns ? block : block / across) % down;
        const Int row = s.m * y / down;
        multiply({launch.in, launch.out, launch.scratch + worker * each}, block / across / down,
                 row, s.m * (y + 1) / down - row, panels * x / across * simd.panel_width,
                 std::min(s.n, panels * (x + 1) / across * simd.panel_width));
      }
    });
  };
  std::optional<RowKernel> by_rows;
  if (s.in_order) {
    by_rows = row_kernel(request, s.n, s.k, [=](const Launch& launch, Int first, Int end) {
      for (Int row = first; row < end; row += kMostRows)
        multiply(launch, 0, row, std::min(kMostRows, end - row), 0, s.n);
    });
    by_rows->scratch_bytes = each;
  }
  const std::string format = text("{} in {}, {}x{}x{} by {}", simd.detail(), simd.lanes,
                                  s.matrices_of_b, s.k, s.n, s.b_step);
  return {.run = run,
          .algorithm = Algorithm::gemm,
          .detail = simd.detail(),
          .scratch_bytes = each * std::min<Int>(tasks, threads.count()),
          .packing = Packing{1, format, s.matrices_of_b * padded * depth * Int{sizeof(T)}, pack},
          .row_kernel = by_rows,
          .overwrites = epilogue->overwrites(),
          .factors = simd.rounds() ? Factors::bfloat16 : Factors::exact};
}

/// T is unsigned, so that sums wrap.
template <class T>
Kernel integer_matmul(const Request& request, const Sizes& s) {
  return {[s, threads = request.threads](const Launch& launch) {
    threads.for_runs(s.batch * s.m, s.n * s.k, [&](Int begin, Int end) {
      for (Int row = begin; row < end; ++row) {
        const T* a = launch.in[0].as<const T>() + s.a[s.of_a[row / s.m] * s.m + row % s.m];
        const T* b = launch.in[1].as<const T>() + s.b[s.of_b[row / s.m]];
        T* y = launch.out.as<T>() + row * s.n;
        std::fill_n(y, s.n, 0);
        for (Int p = 0; p < s.k; ++p) {
          for (Int j = 0; j < s.n; ++j) y[j] += a[p * s.a_step] * b[p * s.b_step + j * s.b_column];
        }
      }
    });
  }};
}

}  // namespace

Kernel matmul_kernel(const Request& request) {
  const Sizes sizes = sizes_of(request);
  if (request.dtype() == DType::int32) return integer_matmul<std::uint32_t>(request, sizes);
  if (request.dtype() == DType::int64) return integer_matmul<std::uint64_t>(request, sizes);
  return with_float(request.dtype(), [&]<class T>(T) { return float_matmul<T>(request, sizes); });
}

}  // namespace faltung::cpu
