#include "ops/matmul.h"

#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/panels.h"

namespace faltung::cpu {
namespace {

// Each panel of b is fetched once for this many rows of a.
constexpr Int kMostRows = 96;

struct Sizes {
  Int batch, m, n, k;
  Int a_row, a_step, b_step, b_column;
  /// Which matrix of a and of b each product reads, and how many b has.
  Extents of_a, of_b;
  Int matrices_of_b;
};

Sizes sizes_of(const Request& request, const Matmul& op) {
  const Extents shape = request.shape();
  const Int m = shape.end()[-2];
  const Int n = shape.back();
  const Int k = op.depth(request.node.inputs[0]).value();
  const Extents batch(shape.begin(), shape.end() - 2);
  const Expr& b = request.node.inputs[1];
  return {product(batch),
          m,
          n,
          k,
          op.transpose_a ? 1 : k,
          op.transpose_a ? m : 1,
          op.transpose_b ? 1 : n,
          op.transpose_b ? k : 1,
          matrices_read(batch, request.node.inputs[0]),
          matrices_read(batch, b),
          count(b) / (k * n)};
}

/// How a product is shared among threads.
struct MatmulChoice {
  /// The parts into which each matrix's rows and its columns are cut.
  Int down, across;
  /// How many such blocks make a task.
  Int blocks_per_task;
};

/// Columns are divided only as far as it takes to give every thread some tasks.
MatmulChoice choose_matmul(const Sizes& s, Int panels, int threads) {
  const Int down = ceil_div(s.m, kMostRows);
  const Int worth = std::max<Int>(s.batch * s.m * s.n / ceil_div(cost::kLeastWork, s.k), 1);
  const Int wanted = std::min<Int>(threads > 1 ? cost::kTasksPerThread * threads : 1, worth);
  const Int across = std::min(panels, ceil_div(wanted, s.batch * down));
  return {down, across, std::max<Int>(s.batch * down * across / worth, 1)};
}

template <class T>
Kernel float_matmul(const Request& request, const Sizes& s) {
  const simd::GemmConfig<T> simd = simd::gemm_config<T>();
  const Threads& threads = request.threads;
  const Int padded = round_up(s.n, simd.lanes);
  const Int panels = ceil_div(s.n, simd.panel_width);

  const auto pack = [=](Address from, Address to) {
    threads.for_runs(s.matrices_of_b * panels, s.k * simd.panel_width, [&](Int begin, Int end) {
      for (Int i = begin; i < end; ++i) {
        const Panel panel = panel_at(simd, i % panels * simd.panel_width, s.n);
        fill_panel(panel, from.as<const T>() + i / panels * s.k * s.n, s.k, s.b_step, s.b_column,
                   to.as<T>() + (i / panels * padded + panel.first) * s.k);
      }
    });
  };

  const MatmulChoice choice = choose_matmul(s, panels, threads.count());
  const Int blocks = s.batch * choice.down * choice.across;
  const Int tasks = ceil_div(blocks, choice.blocks_per_task);
  const auto epilogue = std::make_shared<const NodeEpilogue>(request.node);
  const Int each = epilogue->scratch_bytes();
  const auto multiply = [=](const Launch& launch, Int batch, Int row, Int rows, Int first,
                            Int end) {
    const T* a[kMostRows];
    Int c[kMostRows];
    for (Int i = 0; i < rows; ++i) {
      a[i] = launch.in[0].as<const T>() + s.of_a[batch] * s.m * s.k + (row + i) * s.a_row;
      c[i] = (batch * s.m + row + i) * s.n;
    }
    const simd::Output<T> out{launch.out.as<T>(), c, epilogue->in_registers<T>(launch)};
    simd.gemm({.rows = rows,
               .columns = end - first,
               .segments = 1,
               .depth = s.k,
               .a = a,
               .a_step = s.a_step,
               .b = launch.in[1].as<const T>() + (s.of_b[batch] * padded + first) * s.k,
               .c = out.from_column(first)});
    epilogue->finish(launch, launch.scratch, [&](const auto& finish_run) {
      if (end - first == s.n) return finish_run(Run{c[0], c[0] + rows * s.n});
      for (Int i = 0; i < rows; ++i) finish_run(Run{c[i] + first, c[i] + end});
    });
  };
  const auto run = [=](const Launch& launch) {
    threads.for_each(tasks, [&](Int task, int worker) {
      const auto [down, across, length] = choice;
      for (Int block = task * length; block < std::min(blocks, (task + 1) * length); ++block) {
        const Int x = block % across;
        const Int y = block / across % down;
        const Int row = s.m * y / down;
        multiply({launch.in, launch.out, launch.scratch + worker * each}, block / across / down,
                 row, s.m * (y + 1) / down - row, panels * x / across * simd.panel_width,
                 std::min(s.n, panels * (x + 1) / across * simd.panel_width));
      }
    });
  };
  std::optional<RowKernel> by_rows;
  if (s.batch == 1 && s.a_step == 1) {
    by_rows = row_kernel(request, s.n, s.k, [=](const Launch& launch, Int first, Int end) {
      for (Int row = first; row < end; row += kMostRows)
        multiply(launch, 0, row, std::min(kMostRows, end - row), 0, s.n);
    });
    by_rows->scratch_bytes = each;
  }
  const std::string format = text("panels of {} in {}, {}x{}x{} by {}", simd.panel_width,
                                  simd.lanes, s.matrices_of_b, s.k, s.n, s.b_step);
  return {.run = run,
          .algorithm = Algorithm::gemm,
          .detail = text("{}x{} tile", simd.tile_rows, simd.panel_width),
          .scratch_bytes = each * std::min<Int>(tasks, threads.count()),
          .packing = Packing{1, format, s.matrices_of_b * padded * s.k * Int{sizeof(T)}, pack},
          .row_kernel = by_rows,
          .overwrites = epilogue->residual()};
}

/// T is unsigned, so that sums wrap.
template <class T>
Kernel integer_matmul(const Request& request, const Sizes& s) {
  return {[s, threads = request.threads](const Launch& launch) {
    threads.for_runs(s.batch * s.m, s.n * s.k, [&](Int begin, Int end) {
      for (Int row = begin; row < end; ++row) {
        const T* a =
            launch.in[0].as<const T>() + s.of_a[row / s.m] * s.m * s.k + row % s.m * s.a_row;
        const T* b = launch.in[1].as<const T>() + s.of_b[row / s.m] * s.k * s.n;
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
  const Sizes sizes = sizes_of(request, *as<Matmul>(*epilogue_of(request.node).product));
  if (request.dtype() == DType::int32) return integer_matmul<std::uint32_t>(request, sizes);
  if (request.dtype() == DType::int64) return integer_matmul<std::uint64_t>(request, sizes);
  return with_float(request.dtype(), [&]<class T>(T) { return float_matmul<T>(request, sizes); });
}

}  // namespace faltung::cpu
