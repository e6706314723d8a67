#include "cpu/multiplier.h"

#include <cstdlib>

namespace faltung::cpu {
namespace {

using simd::BFloat16Pair;

/// The rows of A that are rounded at a time. They should stay in L2 beside a panel of B, and be
/// enough to pay for fetching that.
Int rows_at_once(Int depth) {
  constexpr Int kFewest = 96, kMost = 384;
  return std::clamp(l2_bytes() / 8 / std::max<Int>(depth, 1), kFewest, kMost);
}

/// An odd number of cache lines, so that neighbouring rows use different sets.
Int pitch_for(Int pairs) { return (ceil_div(pairs, 16) | 1) * 16; }

const float* start_of(const simd::Gemm<float>& g, Int row, Int segment) {
  return g.a_offset +
         (g.shifts != nullptr ? g.a[row] + g.shifts[segment] : g.a[segment * g.rows + row]);
}

/// For terms that lie side by side. Each row becomes one run of pairs.
void round_rows(const simd::BFloat16GemmConfig& config, const simd::Gemm<float>& g, Int first,
                std::span<const BFloat16Pair*> rows, BFloat16Pair* to) {
  const Int pairs = ceil_div(g.segments * g.depth, 2);
  for (Int i = 0; i < std::ssize(rows); ++i, to += pitch_for(pairs)) {
    rows[i] = to;
    to[pairs - 1] = {};
    for (Int s = 0; s < g.segments; ++s)
      config.round(start_of(g, first + i, s), reinterpret_cast<BFloat16*>(to) + s * g.depth,
                   g.depth);
  }
}

/// For terms that lie apart, as in a transposed matrix, where it is the rows that lie side by side.
/// The copy is transposed too.
void round_columns(const simd::BFloat16GemmConfig& config, const simd::Gemm<float>& g, Int first,
                   std::span<const BFloat16Pair*> rows, BFloat16Pair* to) {
  const Int count = std::ssize(rows);
  for (Int i = 0; i < count; ++i) rows[i] = to + i;
  for (Int i = 0, run = 0; i < count; i += run) {
    const bool can_follow = g.shifts != nullptr || g.segments == 1;
    for (run = 1; can_follow && i + run < count && g.a[first + i + run] == g.a[first + i] + run;)
      ++run;
    BFloat16Pair* out = to + i;
    const float* waiting = nullptr;
    for (Int s = 0; s < g.segments; ++s) {
      const float* term = start_of(g, first + i, s);
      for (Int k = 0; k < g.depth; ++k, term += g.a_step) {
        if (waiting != nullptr)
          config.pair(waiting, term, std::exchange(out, out + pitch_for(count)), run);
        waiting = waiting != nullptr ? nullptr : term;
      }
    }
    if (waiting != nullptr) config.pair(waiting, nullptr, out, run);
  }
}

}  // namespace

BFloat16Config bfloat16_config(const Request& request) {
  if (request.math != Math::bfloat16 || request.dtype() != DType::float32) return {};
  const std::vector<simd::BFloat16GemmConfig> all = simd::bfloat16_gemm_configs();
  const char* given = std::getenv("FALTUNG_BFLOAT16");
  const std::string_view wanted = given != nullptr ? given : "";
  if (wanted == "plain") return all.front();
  if (!wanted.empty()) fail("FALTUNG_BFLOAT16 is \"{}\", but must be \"plain\" or unset", wanted);
  return all.size() > 1 ? BFloat16Config(all.back()) : std::nullopt;
}

BFloat16Config if_faster(const BFloat16Config& config, Int columns, Int depth) {
  const auto cycles = [&](const BFloat16Config& rounding) {
    return Multiplier<float>(rounding).cycles(cost::kDirectPixels, columns, depth, 1, 0);
  };
  return cycles(config) < cycles({}) ? config : std::nullopt;
}

Int rounding_scratch_bytes(Int rows, Int depth) {
  rows = std::min(rows, rows_at_once(depth));
  const Int pairs = ceil_div(depth, 2);
  return bytes_for<const BFloat16Pair*>(rows) + bytes_for<BFloat16Pair>((rows + 32) * (pairs + 32));
}

void round_panel(const simd::BFloat16GemmConfig& config, const float* from, float* to, Int depth,
                 Int width) {
  for (Int k = 0; k < depth; k += 2, to += width) {
    config.pair(from + k * width, k + 1 < depth ? from + (k + 1) * width : nullptr,
                reinterpret_cast<BFloat16Pair*>(to), width);
  }
}

void multiply_rounded(const simd::BFloat16GemmConfig& config, const simd::Gemm<float>& g,
                      Scratch scratch) {
  const Int depth = g.segments * g.depth;
  const Int most = ceil_div(g.rows, ceil_div(g.rows, rows_at_once(depth)));
  auto** rows = scratch.take<const BFloat16Pair*>(most);
  auto* copy = scratch.take<BFloat16Pair>(0);
  for (Int first = 0; first < g.rows; first += most) {
    const Int count = std::min(most, g.rows - first);
    (g.a_step == 1 ? round_rows : round_columns)(config, g, first, {rows, rows + count}, copy);
    config.gemm({.rows = count,
                 .columns = g.columns,
                 .segments = 1,
                 .depth = ceil_div(depth, 2),
                 .a = rows,
                 .a_step = g.a_step == 1 ? 1 : pitch_for(count),
                 .b = reinterpret_cast<const BFloat16Pair*>(g.b),
                 .c = {g.c.data, g.c.rows + first, g.c.epilogue}});
  }
}

}  // namespace faltung::cpu
