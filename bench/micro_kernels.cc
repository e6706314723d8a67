// Prints the GFLOP/s of each GEMM micro-kernel on one thread, with its operands in L1: a line for
// each instruction set, config and tile width, and in it a figure for each number of rows.
#include <fmt/core.h>
#include <hwy/targets.h>

#include <chrono>
#include <vector>

#include "cpu/simd/integer_gemm.h"
#include "cpu/simd/kernels.h"

namespace {

using namespace faltung;

constexpr Int kDepth = 96;

/// In billions of operations a second.
template <class Work>
double best_rate(Int operations, const Work& work) {
  constexpr int kRounds = 20;
  constexpr int kCalls = 1000;
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) work();
    const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(operations * kCalls) / taken.count());
  }
  return best;
}

template <class A, class B, class C>
double gflops(const simd::GemmConfig<A, B, C>& config, Int rows, Int columns) {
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
  return best_rate(2 * rows * columns * kDepth, [&] { config.gemm(product); });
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

/// For integers, the figure counts a multiplication and an addition as two operations too.
void measure(const simd::IntegerGemmConfig& config) {
  const std::vector<std::byte> a(config.tile_rows * kDepth * 4);
  const std::vector<std::byte> b(kDepth * config.panel_width * 4);
  std::vector<std::int32_t> sums(config.tile_rows * config.panel_width);
  std::vector<Int> starts;
  for (Int i = 0; i < config.tile_rows; ++i) starts.push_back(i * kDepth * 4);
  fmt::print("{}\t{}\t{}", simd::target_name(), config.name, config.panel_width);
  for (Int rows = 1; rows <= config.tile_rows; ++rows) {
    const simd::IntegerGemm product{
        rows,          config.panel_width, 1,       kDepth,      a.data(),          starts.data(),
        starts.data(), b.data(),           nullptr, sums.data(), config.panel_width};
    fmt::print("\t{}", best_rate(2 * rows * config.panel_width * kDepth * config.group(),
                                 [&] { config.gemm(product); }));
  }
  fmt::print("\n");
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::apply([](const auto&... configs) { (measure(configs), ...); }, simd::gemm_configs());
    for (const simd::IntegerGemmConfig& config : simd::integer_gemm_configs()) {
      if (!std::string_view(config.name).ends_with("plain")) measure(config);
    }
  }
}
