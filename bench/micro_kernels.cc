// Prints the GFLOP/s of each GEMM micro-kernel on one thread, with its operands in L1: a line for
// each instruction set, config and tile width, and in it a figure for each number of rows.
#include <fmt/core.h>
#include <hwy/targets.h>

#include <chrono>
#include <vector>

#include "cpu/simd/kernels.h"

namespace {

using namespace faltung;

constexpr Int kDepth = 96;

template <class A, class B, class C>
double gflops(const simd::GemmConfig<A, B, C>& config, Int rows, Int columns) {
  constexpr int kRounds = 20;
  constexpr int kCalls = 1000;
  const std::vector<A> a(rows * kDepth);
  const std::vector<B> b(kDepth * config.panel_width);
  const std::vector<C> scales(config.panel_width);
  std::vector<C> c(rows * columns);
  std::vector<const A*> a_rows;
  std::vector<Int> c_rows;
  for (Int i = 0; i < rows; ++i) {
    a_rows.push_back(&a[i * kDepth]);
    c_rows.push_back(i * columns);
  }
  const simd::Gemm<A, B, C> product{.rows = rows,
                                    .columns = columns,
                                    .segments = 1,
                                    .depth = kDepth,
                                    .a = a_rows.data(),
                                    .b = b.data(),
                                    .c = {c.data(), c_rows.data()},
                                    .scales = scales.data()};
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) config.gemm(product);
    const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    best =
        std::max(best, static_cast<double>(2 * rows * columns * kDepth * kCalls) / taken.count());
  }
  return best;
}

template <class Config>
void measure(const Config& config) {
  std::vector<Int> widths = {config.lanes - 1};
  for (Int width = config.lanes; width <= config.panel_width; width += config.lanes)
    widths.push_back(width);
  for (const Int columns : widths) {
    if (columns == 0) continue;
    fmt::print("{}\t{}\t{}", simd::target_name(), config.name, columns);
    for (Int rows = 1; rows <= config.tile_rows; ++rows)
      fmt::print("\t{}", gflops(config, rows, columns));
    fmt::print("\n");
  }
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::apply([](const auto&... configs) { (measure(configs), ...); }, simd::gemm_configs());
  }
}
